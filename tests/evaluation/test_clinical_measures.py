"""Thresholds, workloads, risk groups and skipped rounds, on a cohort that is followed to the end and can be counted."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter

from lungevaty.core.errors import InputError
from tests.support.cohorts import COHORT, OUTCOMES, PREDICTIONS, RISKS, SCORES, lung_rads_of, values

FOLLOWED = OUTCOMES.assign(days=OUTCOMES["days"].where(OUTCOMES["event"] == 1, 3000))
CALIBRATED = COHORT[["scan_id", *SCORES, *RISKS]]
RADS = COHORT[["scan_id"]].assign(lung_rads=lung_rads_of(COHORT))


def case_by(year):
    return (COHORT["event"] == 1) & (COHORT["days"] <= 365 * year)


def rules(found):
    rows = found.metrics[found.metrics["metric"] == "ppv"]
    return rows[~rows["rule"].str.startswith("workload")].groupby("model")["rule"].agg(set).to_dict()


def test_a_threshold_without_a_name_is_only_for_risks(quickly):
    found = quickly(CALIBRATED, PREDICTIONS, RADS, thresholds=[0.05])
    assert rules(found) == {"m0": {"threshold=0.05"}, "m1": {"flag_rate=0.1"}, "m2": {"flag_rate=0.1"}}
    assert "No threshold applies to m1, m2" in found.notes[-1]
    found = quickly(CALIBRATED, PREDICTIONS, RADS, thresholds=["m1=0.6", "m2=4a"])
    assert rules(found) == {"m0": {"flag_rate=0.1"}, "m1": {"threshold=0.6"}, "m2": {"threshold=4"}}
    assert values(found.metrics, "flag_rate", model="m2", rule="threshold=4")[0] == pytest.approx(0.12, abs=0.001)
    assert rules(quickly(PREDICTIONS, thresholds=[0.6])) == {"m0": {"threshold=0.6"}}


@pytest.mark.parametrize(
    ("models", "threshold", "message"),
    [
        ((PREDICTIONS, RADS), 0.5, "must name its model"),
        ((PREDICTIONS,), "other=0.5", "The models are: m0"),
        ((CALIBRATED,), 5, "0.05 for 5%"),
        ((RADS,), 0.05, "not a Lung-RADS category"),
    ],
)
def test_a_threshold_on_the_wrong_scale_is_an_error(quickly, models, threshold, message):
    with pytest.raises(InputError, match=message):
        quickly(*models, thresholds=[threshold])


def test_a_flag_rate_holds_with_ties_at_the_top(quickly):
    top = COHORT["score_1"] >= COHORT["score_1"].quantile(0.74)
    found = quickly(COHORT[["scan_id"]].assign(score=top * 1), outcomes=FOLLOWED).metrics
    assert values(found, "flag_rate") == pytest.approx([0.1] * 6)
    assert values(found, "sensitivity")[-1] == pytest.approx(top[case_by(6)].mean() * 0.1 / top.mean())
    assert "at the threshold" in values(found, "sensitivity", column="note")[-1]


@pytest.mark.parametrize("convention", ["standard", "sybil"])
def test_table_2_does_not_flatter_an_ordinal_score(quickly, convention):
    ordinal = COHORT[["scan_id"]].assign(score=(COHORT["score_1"] > 0.6) * 1)
    found = quickly(ordinal, convention=convention)
    trapezoid, fair = (values(found.metrics, metric)[0] for metric in ("pr_auc", "average_precision"))
    assert trapezoid > 5 * fair
    assert (f"{fair:.3f}" in found.table_2, f"{trapezoid:.3f}" in found.table_2) == (True, False)
    assert "ties inflate" in values(found.metrics, "pr_auc", column="note")[0]
    assert "PR-AUC by year" in quickly(COHORT.drop(columns=SCORES), convention=convention).table_2


def test_each_model_is_measured_at_the_workload_of_each_category(quickly):
    found = quickly(RADS, CALIBRATED, outcomes=FOLLOWED, resamples=50)
    for category, price in {"3": 0.01, "4A": 0.05, "4B": 0.15}.items():
        theirs, rule = RADS["lung_rads"] >= category, f"workload={category}"
        ours = COHORT["risk_1"].rank(ascending=False) <= theirs.sum()
        sensitivity = [flags[case_by(1)].mean() for flags in (ours, theirs)]
        benefit = [(flags * np.where(case_by(1), 1, -price / (1 - price))).mean() for flags in (ours, theirs)]
        for metric, expected in {"sensitivity": sensitivity, "net_benefit": benefit}.items():
            assert [values(found.metrics, metric, model=m, rule=rule)[0] for m in ("m1", "m0")] == pytest.approx(
                expected
            )
            assert values(found.differences, metric, model="m1", rule=rule)[0] == pytest.approx(
                expected[0] - expected[1]
            )
    within = values(found.metrics, group="lung_rads=2", model="m1")
    np.testing.assert_array_equal(
        within, values(quickly(CALIBRATED[RADS["lung_rads"] == "2"], outcomes=FOLLOWED).metrics)
    )
    assert not found.metrics.duplicated(["model", "group", "metric", "year", "rule"]).any()


def test_net_benefits_are_subtracted_only_at_one_risk_and_flag_rates_hold_on_the_shared_scans(quickly):
    other = CALIBRATED.assign(**{name: CALIBRATED[name][::-1].to_numpy() for name in RISKS})[300:]
    options = {"thresholds": [0.05], "flag_rates": [0.2]}
    found, shared = (
        quickly(CALIBRATED, other, **options).differences,
        quickly(CALIBRATED[300:], other, **options).metrics,
    )
    assert set(found["rule"][found["metric"] == "net_benefit"]) == {"threshold=0.05"}
    for metric, rule in (("net_benefit", "threshold=0.05"), ("sensitivity", "flag_rate=0.2")):
        expected = np.subtract(*(values(shared, metric, model=model, rule=rule) for model in ("m0", "m1")))
        assert values(found, metric, rule=rule) == pytest.approx(expected)


def test_each_risk_group_has_its_own_kaplan_meier_incidence(quickly):
    found, risk = quickly(CALIBRATED, risk_cuts=[0.03, 0.1]).metrics, COHORT["risk_6"]
    groups = {"risk_6<0.03": risk < 0.03, "0.03<=risk_6<0.1": risk.between(0.03, 0.1), "0.1<=risk_6": risk >= 0.1}
    for group, members in groups.items():
        curve = KaplanMeierFitter().fit(COHORT["days"][members], COHORT["event"][members])
        assert values(found, "observed", group) == pytest.approx([1 - curve.predict(365 * n) for n in range(1, 7)])
        assert values(found, "expected", group)[-1] == pytest.approx(risk[members].mean())


def test_scans_saved_and_cancers_delayed_by_skipping_a_year(quickly):
    found = quickly(CALIBRATED, outcomes=FOLLOWED).metrics
    low, second_year = COHORT["risk_2"].rank() <= 0.7 * len(COHORT) + 1e-6, case_by(2) & ~case_by(1)
    expected = {
        "scans_saved": (low & ~case_by(1)).mean(),
        "cancers_delayed": (low & second_year).mean(),
        "share_delayed": low[second_year].mean(),
        "cancers_before_skip": (low & case_by(1)).mean(),
    }
    assert min(expected.values()) > 0
    assert {metric: values(found, metric, rule="skip=0.7")[0] for metric in expected} == pytest.approx(expected)


def test_subgroups_are_subtracted_on_the_same_resamples(quickly):
    """Each patient has the same scan in both groups, so only paired resamples give an interval of nothing."""
    twice = pd.concat([COHORT.assign(site="a"), COHORT.assign(site="b", scan_id="b" + COHORT["scan_id"])])
    same = quickly(twice, outcomes=None, by=["site"], resamples=30).subgroup_differences
    assert values(same, group="site=b", column="high") == pytest.approx([0] * 6)
    found = quickly(PREDICTIONS, by=["sex"])
    (group,), (largest,) = (set(found.subgroup_differences[name]) for name in ("group", "minus_group"))
    expected = np.subtract(values(found.metrics, group=group), values(found.metrics, group=largest))
    assert values(found.subgroup_differences, group=group) == pytest.approx(expected)


def test_every_curves_points_are_written_and_calibration_points_have_intervals(quickly, tmp_path):
    found = quickly(CALIBRATED, outcomes=FOLLOWED, resamples=200)
    points = pd.read_csv(tmp_path / "out" / "curves.csv")
    assert set(points["curve"]) == {"roc", "precision_recall", "calibration", "decision", "cumulative_incidence"}
    roc = points.query("curve == 'roc' and year == 6")
    assert np.trapezoid(roc["y"], roc["x"]) == pytest.approx(values(found.metrics)[-1])
    assert roc["y"].iloc[9] == pytest.approx((COHORT["score_6"] >= roc["threshold"].iloc[9])[case_by(6)].mean())
    bins = points.query("curve == 'calibration' and year == 6")
    assert len(bins) == 10
    assert ((bins["low"] < bins["y"]) & (bins["y"] < bins["high"])).all()
    ordered = COHORT.sort_values("risk_6")
    lowest = ordered[: (ordered["risk_6"].cumsum() < ordered["risk_6"].sum() / 10).sum() + 1]
    assert bins[["x", "y"]].iloc[0].tolist() == pytest.approx(
        [lowest["risk_6"].mean(), case_by(6)[lowest.index].mean()]
    )
