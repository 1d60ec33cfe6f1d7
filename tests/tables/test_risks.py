import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lungevaty.core.errors import InputError
from lungevaty.tables.clinical import read_clinical
from lungevaty.tables.prediction_rows import RISKS, SCORES
from lungevaty.tables.risks import risks_for, risks_of_scan
from lungevaty.tables.table import read_table
from tests.support.adaptations import PLAIN, small_adaptation

ADAPTED = small_adaptation()


def scan(scan_id, date="2020-01-01", score=0.3, **cells):
    return {"scan_id": scan_id, "patient_id": scan_id[0], "scan_date": date, **dict.fromkeys(SCORES, score), **cells}


def applied(*rows, **options):
    rows = pd.DataFrame(rows)
    return risks_for(ADAPTED, rows, **options).added_to(rows).set_index("scan_id")


def test_a_plain_calibration_replaces_earlier_risks_and_skips_refused_rows():
    rows = pd.DataFrame([scan("a1", risk_1=0.5, risk_inputs="score"), scan("b1", score=None, status="refused")])
    table = risks_for(PLAIN, rows).added_to(rows)
    assert list(table.columns) == ["scan_id", "patient_id", "scan_date", *SCORES, *RISKS, "status"]
    np.testing.assert_allclose(table[RISKS], [PLAIN.risks([0.3] * 6), [np.nan] * 6], rtol=1e-6)


def test_each_row_says_which_inputs_it_used():
    clinical = read_clinical(
        pd.DataFrame({"MRN": ["a", "b"], "Age": ["70", "unknown"], "Smoking": ["Current ", "\uff43urrent."]})
    )
    rows = scan("a2", "2021-01-01"), scan("a1"), scan("b1"), scan("c1"), scan("d1", age=60)
    table = applied(*rows, clinical=clinical, embedding_of={"a2": np.ones(4, dtype=np.float32)}.get)
    assert table["risk_inputs"].tolist() == [
        *("score;priors;age;smoking;embedding", "score;age;smoking", "score;smoking", "score", "score;age"),
    ]
    np.testing.assert_allclose(table.loc["c1", RISKS].astype(float), ADAPTED.risks([0.3] * 6), rtol=1e-6)


@pytest.mark.parametrize(
    "other",
    [
        scan("a2", score=0.9),
        scan("a2", "2020-01-02", 0.9),
        scan("a2", "", 0.9),
        scan("a2", "", 0.9, screen_timepoint=0),
        scan("a2", "2019-01-01", None, status="refused"),
        scan("b1", "2019-01-01", 0.9),
    ],
    ids=["same day", "later", "undated", "on another clock", "refused", "another patient"],
)
def test_only_the_patients_strictly_earlier_scored_scans_are_priors(other):
    columns = [*RISKS, "risk_inputs"]
    assert applied(scan("a1"), other).loc["a1", columns].equals(applied(scan("a1")).loc["a1", columns])


def test_scans_without_a_patient_are_not_each_others_priors_and_a_note_says_so():
    risks = risks_for(ADAPTED, pd.DataFrame([scan("a1", patient_id=""), scan("a2", "2021-01-01", patient_id="")]))
    assert risks.inputs.tolist() == ["score", "score"]
    assert "2 of 2 scans get a risk without priors" in risks.notes[0]


@pytest.mark.parametrize(
    ("first", "second", "is_one_person"),
    [
        ({"sex": "F", "age": 60}, {"sex": "female", "age": 70}, True),
        ({"sex": "F", "age": 60}, {"sex": "O", "age": 60}, True),  # the age at enrolment, on every row
        ({"sex": "", "age": ""}, {"sex": "M", "age": 70}, True),
        ({"sex": "F", "age": 60}, {"sex": "M", "age": 70}, False),
        ({"sex": "F", "age": 55}, {"sex": "F", "age": 75}, False),
    ],
)
def test_people_who_share_an_id_are_not_each_others_priors(first, second, is_one_person):
    table = applied(scan("a1", "2010-01-01", **first), scan("a2", "2020-01-01", **second))
    assert ("priors" in table.loc["a2", "risk_inputs"]) == is_one_person


def test_a_later_screen_whose_earlier_scores_are_absent_is_reported():
    rows = pd.DataFrame([scan("a1", screen_timepoint=0), scan("b2", screen_timepoint=1)])
    assert "1 of 2 scans get a risk without priors" in risks_for(ADAPTED, rows).notes[0]


def test_screens_serve_as_well_as_dates_a_year_apart():
    dated = applied(scan("a1", "2021-01-01", 0.1), scan("a2", "2022-01-01", 0.6))
    counted = applied(scan("a1", "", 0.1, screen_timepoint=0), scan("a2", "", 0.6, screen_timepoint=1))
    assert counted[[*RISKS, "risk_inputs"]].equals(dated[[*RISKS, "risk_inputs"]])


VISITS = st.lists(st.tuples(st.sampled_from("ab"), st.integers(2010, 2018), st.floats(0, 1)), min_size=1, max_size=9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(VISITS, VISITS, st.randoms())
def test_later_scans_and_the_order_of_rows_never_change_a_risk(visits, later, random):
    rows = [scan(f"{who}{n}", f"{year}-06-01", score, age=66) for n, (who, year, score) in enumerate(visits)]
    more = rows + [scan(f"{who}x{n}", f"{year + 9}-06-01", score) for n, (who, year, score) in enumerate(later)]
    random.shuffle(more)
    before = applied(*rows)[RISKS]
    assert applied(*more).loc[before.index, RISKS].equals(before)


def test_risks_rise_and_are_never_certain_whatever_the_scores():
    scores = np.random.default_rng(0).choice([0, 1e-9, 0.3, 1], (400, 6))
    rows = [scan(f"a{n}", f"{1950 + n % 70}-01-01", patient_id=n // 3, age=50 + n % 40) for n in range(len(scores))]
    risks = applied(*(row | dict(zip(SCORES, own, strict=True)) for row, own in zip(rows, scores, strict=True)))[RISKS]
    assert (np.diff(risks, axis=1) >= 0).all()
    assert 0 < risks.min(axis=None) < risks.max(axis=None) < 1


def test_one_scan_with_its_earlier_rows_gets_the_batchs_risks():
    rows = [scan("a1", score=0.1), scan("a2", "2021-03-01", 0.2), scan("a3", "2022-01-01", 0.7, age="61")]
    expected = applied(*rows).loc["a3", [*RISKS, "risk_inputs"]].to_dict()
    assert risks_of_scan(ADAPTED, rows[2], earlier=rows) == expected
    assert risks_of_scan(ADAPTED, rows[2], earlier=rows[:2]) == expected
    assert risks_of_scan(ADAPTED, rows[2])["risk_1"] != expected["risk_1"]


def test_priors_that_another_model_scored_are_refused():
    earlier = read_table(pd.DataFrame([scan("a1", "2019-01-01", model_hash="old")]))
    with pytest.raises(InputError, match="another model"):
        applied(scan("a2", model_hash="new"), earlier=[earlier])


def test_a_value_in_another_unit_or_of_an_unknown_level_is_not_used_and_is_reported():
    risks = risks_for(
        ADAPTED, pd.DataFrame([scan("a1", age=780, smoking="pipe"), scan("b1", age=85, smoking="former")])
    )
    assert risks.inputs.tolist() == ["score", "score;age;smoking"]
    assert "1 of 2 scans get a risk without age: the model knows only the values 35 to 95." in risks.notes
    assert "1 of 2 scans get a risk without smoking: the model knows only the values former, current." in risks.notes


def test_a_bad_cell_is_found_before_any_scan_is_scored():
    with pytest.raises(InputError, match="age is not a number"):
        risks_for(ADAPTED, pd.DataFrame([{"scan_id": "a1", "status": "", "age": "6o"}]))


def test_another_models_embedding_is_refused():
    with pytest.raises(InputError, match="has 3 values"):
        risks_of_scan(ADAPTED, scan("a1"), embedding=np.ones(3, dtype=np.float32))
