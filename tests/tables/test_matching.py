import numpy as np
import pandas as pd
import pytest

from lungevaty.core.errors import InputError
from lungevaty.core.scan import Scan
from lungevaty.tables.matching import match_rows, table_of_scans
from lungevaty.tables.table import read_table

SCANS = table_of_scans(
    [
        Scan(
            "a1", patient_id="a", series_uid="1.1", extra={"accession": "01", "scan_date": "2019-04-03", "round": "1"}
        ),
        Scan(
            "a2", patient_id="a", series_uid="1.2", extra={"accession": "02", "scan_date": "2020-04-25", "round": "2"}
        ),
        Scan("b1", patient_id="b", series_uid="1.3", extra={"scan_date": "2019-05-06", "round": "1"}),
    ]
)


def matched(text, **options):
    header, *rows = (line.split(",") for line in text.split())
    return match_rows(read_table(pd.DataFrame(rows, columns=header)), SCANS, **options)


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("scan_id b1 a1", [1, -1, 0]),
        ("scan_id 1.2", [-1, 0, -1]),
        ("Accession_Number 02 09", [-1, 0, -1]),
        ("patient_id,scan_date a,2019-04-03 b,20190506", [0, -1, 1]),
        ("MRN,Exam_Date a,25/04/2020 b,06/05/2019", [-1, 0, 1]),
        ("patient_id,round a,2.0 b,1", [-1, 0, 1]),
        ("patient_id b a", [1, 1, 0]),
        # b1 has no accession, so its date serves. Row 09 is another exam of a1's day.
        ("accession,patient_id,scan_date 09,a,2019-04-03 ,a,2020-04-25 02,a,2020-04-25 03,b,2019-05-06", [-1, 2, 3]),
        ("patient_id,scan_date a,2019-04-03 a, b,", [0, -1, 2]),
        ("accession,value 01,x 01,x 09,x 09,y", [0, -1, -1]),
    ],
)
def test_a_row_goes_to_the_scan_that_it_names(table, rows):
    assert matched(table).rows.tolist() == rows


def test_it_is_known_which_rows_were_spread():
    assert matched("patient_id,scan_date a,2019-04-03 b,").by_patient.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("accession,value 01,x 01,y", "rows 1 .*, 2 .*accession is repeated, in rows that differ"),
        ("patient_id,value a,x a,y", "patient_id is repeated"),
        ("accession 1 2", "leading zeros"),
        ("accession 1.23E+11", "rounded accession"),
        ("accession,patient_id 01,b", "another patient"),
        ("patient_id,scan_date a,03/04/2019", "--date-order"),
        ("patient_id,scan_date a,2018-01-01", "No scan_date of .*remove the column scan_date"),
        ("patient_id,round a,0 a,1", "counts from 0"),
        ("patient_id,round a,1 a,2 b,1 b,2", "row 4.*fewer rounds in the scans"),
        ("patient_id,study_yr a,0", "No screen of .*which has no screen"),
        ("name x", "has no scan_id, series_uid, accession or patient_id"),
    ],
)
def test_a_doubtful_match_is_an_error(table, message):
    with pytest.raises(InputError, match=message):
        matched(table)


def test_rounds_that_were_counted_in_an_incomplete_export_match_nothing():
    """The export holds only the third round, which `inspect` calls the first."""
    export = pd.DataFrame({"patient_id": ["a"], "scan_date": ["2021-05-01"], "round": [1]})
    programme = read_table(pd.DataFrame({"patient_id": "a", "round": [1, 2, 3]}))
    for pair in (programme, read_table(export)), (read_table(export), programme):
        with pytest.raises(InputError, match="fewer rounds"):
            match_rows(*pair, partial=True)
    assert match_rows(programme, read_table(export.assign(round=3))).rows.tolist() == [2]
    assert match_rows(programme, read_table(export.drop(columns="scan_date"))).rows.tolist() == [0]


def test_a_round_that_was_refused_is_not_missing_from_the_export():
    rounds = pd.DataFrame({"patient_id": "a", "round": [1, 2]})
    predictions = read_table(rounds.assign(scan_date=["2020-05-01", "2021-05-01"]))
    assert match_rows(predictions, read_table(rounds), among=np.array([True, False])).rows.tolist() == [0, -1]


def test_a_partial_match_may_be_empty_and_may_use_another_series_of_the_exam():
    assert matched("patient_id z", partial=True).rows.tolist() == [-1, -1, -1]
    table = "scan_id,accession a1,01 other,02"
    assert matched(table).rows.tolist() == [0, -1, -1]
    assert matched(table, partial=True).rows.tolist() == [0, 1, -1]


def test_a_data_frame_keeps_its_named_index_and_its_types():
    frame = pd.DataFrame({"MRN": ["a", "b"], "scan_date": pd.to_datetime(["2020-04-25 10:30", "2019-05-06 00:00"])})
    assert match_rows(read_table(frame.set_index("MRN")), SCANS).rows.tolist() == [-1, 0, 1]


def test_an_accession_that_several_patients_share_counts_only_with_the_patient():
    scans = table_of_scans([Scan(name, patient_id=name, extra={"accession": "77"}) for name in "abc"])
    table = pd.DataFrame({"accession": ["77", "77"], "patient_id": ["c", "a"], "lung_rads": ["2", "4A"]})
    assert match_rows(read_table(table), scans).rows.tolist() == [1, -1, 0]
    with pytest.raises(InputError, match="accession to several patients"):
        match_rows(read_table(table[["accession", "lung_rads"]].head(1)), scans)
