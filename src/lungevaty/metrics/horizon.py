"""Who is a case and who a control after some years, and how much each weighs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from lungevaty.core.options import Convention
from lungevaty.core.outcome import DAYS_PER_YEAR, YEARS
from lungevaty.metrics.follow_up import Floats, FollowUp, Integers
from lungevaty.metrics.tally import just_above, summing_matrix

T = TypeVar("T")

ALL_YEARS = range(1, YEARS + 1)
LEAST_SHARE_FOLLOWED = 0.05


class Censoring:
    """The Kaplan-Meier chance of still being followed when a day begins.

    On one day, diagnoses and deaths come before losses to follow-up. Weighting by the inverse of this chance then
    gives exactly the Kaplan-Meier or, with deaths, the Aalen-Johansen incidence, also where times are tied.
    """

    def __init__(self, follow_up: FollowUp) -> None:
        self.follow_up = follow_up
        horizons = DAYS_PER_YEAR * np.array(ALL_YEARS, dtype=np.float64)
        within = follow_up.days <= horizons[-1]
        days, ended = follow_up.days[within], (follow_up.event | follow_up.died)[within]
        # Losses between two diagnoses or deaths multiply out to one factor, so the curve needs only these steps.
        self._days = np.union1d(days[ended], just_above(horizons))
        self.scans_by_patient = np.bincount(follow_up.patient).astype(np.float64)
        rows = np.where(ended, 2 * self.step_of(days) + 1, 2 * self.step_of(just_above(days)))
        self._matrix = summing_matrix(rows, follow_up.patient[within], (2 * len(self._days), follow_up.patients))

    def step_of(self, days: Floats | float) -> Integers:
        return np.searchsorted(self._days, days)

    def inverse_chances(self, counts: Floats) -> Floats:
        """Return (steps, resamples) weights, which are 0 once nobody is followed."""
        leaving = self._matrix @ counts  # for each step, those lost before it, then those diagnosed or dead on it
        left = (self.scans_by_patient @ counts - leaving.cumsum(axis=0))[::2]
        return np.cumprod(np.divide(left + leaving[::2], left, out=np.zeros_like(left), where=left > 0), axis=0)


@dataclass(frozen=True, eq=False)
class Resamples:
    counts: Floats  # (patients, resamples)
    censoring: Censoring
    _kept: dict[object, Any] = field(default_factory=dict)

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """Keep what several statistics need. (Before Python 3.12, cached_property makes all threads share a lock.)"""
        if key not in self._kept:
            self._kept[key] = compute()
        kept: T = self._kept[key]
        return kept

    @property
    def inverse_chances(self) -> Floats:
        return self.once(self.censoring, lambda: self.censoring.inverse_chances(self.counts))

    @property
    def scans(self) -> Floats:
        return self.once("scans", lambda: self.censoring.scans_by_patient @ self.counts)

    def weights_of(self, patients: Integers, steps: Integers) -> Floats:
        """Return the (scans, resamples) weights of scans whose follow-up ended in diagnosis or death."""
        return self.counts[patients] * self.inverse_chances[steps]


class Horizon:
    """`standard`: cases are diagnosed by day 365 x year and controls followed past it, weighted for censoring.

    Those who died by then without lung cancer are known non-cases too. They are `dead`, not among the `controls`,
    because each has a weight of its own.

    `sybil`: cases have y = 1 and t < year, controls are all others with t >= year - 1, and all weigh the same.
    """

    def __init__(self, censoring: Censoring, year: int, convention: Convention = Convention.STANDARD) -> None:
        self.follow_up = follow_up = censoring.follow_up
        self.year, self.days = year, year * DAYS_PER_YEAR
        self._weighted = convention is Convention.STANDARD
        if self._weighted:
            case, control = follow_up.event & (follow_up.days <= self.days), follow_up.days > self.days
        else:
            case = follow_up.cancer & (follow_up.year < year)
            control = ~case & (follow_up.year >= year - 1)
        dead = follow_up.died & (follow_up.days <= self.days) & self._weighted
        self.cases, self.controls, self.dead = np.flatnonzero(case), np.flatnonzero(control), np.flatnonzero(dead)
        self._case_steps, self._dead_steps = (censoring.step_of(follow_up.days[scans]) for scans in (case, dead))
        self._step = censoring.step_of(just_above(np.array(float(self.days))))

    @property
    def informing(self) -> Integers:
        """The scans that inform an estimate. Through the weights, censored ones do too."""
        return np.arange(len(self.follow_up)) if self._weighted else np.append(self.cases, self.controls)

    @property
    def too_short(self) -> bool:
        least = LEAST_SHARE_FOLLOWED * len(self.follow_up) if self._weighted else 0
        return len(self.controls) < max(least, 1)

    @property
    def why_too_short(self) -> str:
        why = f"only {len(self.controls)} of {len(self.follow_up)} scans are cancer-free through year {self.year}"
        return why if self.too_short else ""

    @property
    def why_undefined(self) -> str:
        return self.why_too_short or ("" if len(self.cases) else f"no cancer by year {self.year}")

    def case_weights(self, resamples: Resamples) -> Floats:
        """Return (cases, resamples) weights."""
        patients = self.follow_up.patient[self.cases]
        if not self._weighted:
            return resamples.counts[patients]
        return resamples.once((self, "cases"), lambda: resamples.weights_of(patients, self._case_steps))

    def dead_weights(self, resamples: Resamples) -> Floats:
        """Return (dead, resamples) weights."""
        if not len(self.dead):
            return resamples.counts[:0]
        patients = self.follow_up.patient[self.dead]
        return resamples.once((self, "dead"), lambda: resamples.weights_of(patients, self._dead_steps))

    def control_weight(self, resamples: Resamples) -> Floats | float:
        """Return what one drawn control weighs in each resample."""
        return resamples.inverse_chances[self._step] if self._weighted else 1.0

    def scan_weights(self, cohort: Resamples) -> Floats:
        """Return each scan's weight in the cohort itself. It is 0 where the status at the horizon is unknown."""
        weights = np.zeros(len(self.follow_up))
        weights[self.cases] = self.case_weights(cohort)[:, 0]
        weights[self.dead] = self.dead_weights(cohort)[:, 0]
        weights[self.controls] = self.control_weight(cohort)
        return weights


class WeightedSums:
    """(k, resamples) sums of (scans, k) values over a horizon's weighted cases or non-cases, or over all scans."""

    def __init__(self, horizon: Horizon, values: Floats) -> None:
        self._horizon, follow_up = horizon, horizon.follow_up
        self._cases, self._dead = values[horizon.cases].T, values[horizon.dead].T
        self._controls, self._all = (
            (summing_matrix(follow_up.patient[scans], scans, (follow_up.patients, len(follow_up))) @ values).T.copy()
            for scans in (horizon.controls, np.arange(len(follow_up)))
        )

    def cases(self, resamples: Resamples) -> Floats:
        return self._cases @ self._horizon.case_weights(resamples)

    def controls(self, resamples: Resamples) -> Floats:
        return np.asarray(self._controls @ resamples.counts * self._horizon.control_weight(resamples))

    def non_cases(self, resamples: Resamples) -> Floats:
        return self.controls(resamples) + self._dead @ self._horizon.dead_weights(resamples)

    def all(self, resamples: Resamples) -> Floats:
        return np.asarray(self._all @ resamples.counts)


def as_observed(follow_up: FollowUp) -> Resamples:
    """Return the one "resample" that is the cohort itself."""
    return Resamples(np.ones((follow_up.patients, 1)), Censoring(follow_up))
