"""Fitting the map from scores to risks, and the yearly AUC by which training picks a checkpoint."""

import numpy as np
from numpy.typing import ArrayLike

from lungevaty.core.calibration import Calibration
from lungevaty.core.errors import InputError
from lungevaty.core.outcome import YEARS
from lungevaty.metrics.discrimination import Discrimination
from lungevaty.metrics.follow_up import Floats, FollowUp, Integers
from lungevaty.metrics.horizon import ALL_YEARS, Horizon, as_observed
from lungevaty.metrics.yearly_hazard import HazardFit, RiskSets

LEAST_CANCER_PATIENTS = 30
FOLDS = 5


def fit_calibration(
    scores: ArrayLike, event: ArrayLike, days: ArrayLike, patient_ids: ArrayLike, died: ArrayLike = False
) -> Calibration:
    """Fit a calibration to held-out (scans, 6) scores, for as many years as the follow-up allows."""
    scores, follow_up = np.asarray(scores, dtype=np.float64), FollowUp.from_days(patient_ids, event, days, died)
    return HazardFit(scores, usable_risk_sets(scores, follow_up)).score


def usable_risk_sets(scores: Floats, follow_up: FollowUp) -> RiskSets:
    """Return the risk sets of the years that the follow-up reaches, having checked that they can be fitted."""
    if not np.isfinite(scores).all():
        raise InputError("Calibration needs a finite score for every scan and year.")
    censoring = as_observed(follow_up).censoring
    horizons = [horizon for year in ALL_YEARS if not (horizon := Horizon(censoring, year)).too_short]
    if len(follow_up) and not horizons:
        raise InputError("Calibration needs at least 5% of the scans to be followed, cancer-free, for a year.")
    cases = horizons[-1].cases if horizons else np.empty(0, dtype=np.int64)
    if (patients := follow_up.patients_among(cases)) < LEAST_CANCER_PATIENTS:
        raise InputError(
            f"Calibration needs at least {LEAST_CANCER_PATIENTS} patients with cancer, and there are {patients} "
            f"({len(cases)} scans)."
        )
    return RiskSets.of(follow_up, len(horizons))


def patient_folds(follow_up: FollowUp) -> Integers:
    """Return each scan's fold. A patient's scans share one, and every fold gets its share of early and late cancers."""
    years_to_cancer = np.full(follow_up.patients, -1)
    np.maximum.at(years_to_cancer, follow_up.patient[follow_up.event], follow_up.year[follow_up.event])
    order = np.lexsort((np.random.default_rng(0).random(follow_up.patients), years_to_cancer))
    return (np.argsort(order) % FOLDS)[follow_up.patient]


def yearly_auc(scores: ArrayLike, event: ArrayLike, days: ArrayLike, died: ArrayLike = False) -> Floats:
    """Return the six ROC-AUCs of the standard convention, NaN where undefined."""
    scores = np.asarray(scores, dtype=np.float64)
    cohort = as_observed(FollowUp.from_days(np.arange(len(scores)), event, days, died))
    aucs = np.full(YEARS, np.nan)
    for year in ALL_YEARS:
        if not (horizon := Horizon(cohort.censoring, year)).why_undefined and np.isfinite(scores).all():
            aucs[year - 1] = Discrimination(horizon, scores[:, year - 1])(cohort)[0].item()
    return aucs


def cross_validated_risks(scores: Floats, follow_up: FollowUp, folds: Integers | None = None) -> Floats:
    """Return each scan's risks from a calibration that was fitted without its fold."""
    folds, years = patient_folds(follow_up) if folds is None else folds, usable_risk_sets(scores, follow_up).years
    risks = np.empty_like(scores)
    for held in folds == np.arange(FOLDS)[:, None]:
        risks[held] = HazardFit(scores[~held], RiskSets.of(follow_up.where(~held), years)).score.risks(scores[held])
    return risks
