"""What became of each scan's patient, and what a model said of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungevaty.core.outcome import DAYS_PER_YEAR, six_year_label

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_JUST_AFTER_DAYS = 0.5


@dataclass(frozen=True, eq=False)
class FollowUp:
    """One entry a scan."""

    patient: Integers  # 0 to patients - 1
    event: Mask
    days: Floats
    died: Mask  # on that day, without lung cancer
    cancer: Mask  # Sybil's y: within six years
    year: Integers  # Sybil's t, 0 to 5

    @classmethod
    def from_days(cls, patient_ids: ArrayLike, event: ArrayLike, days: ArrayLike, died: ArrayLike = False) -> Self:
        event, days = np.asarray(event, dtype=bool), np.asarray(days, dtype=np.float64)
        died = np.asarray(died, dtype=bool) & ~event
        cancer, year = six_year_label(event, days)
        # Follow-up that was cut at a whole number of years reaches that horizon, although it does not pass it.
        censored = ~event & ~died
        last = days[censored].max(initial=0)
        cut = censored & (days == last) & (last % DAYS_PER_YEAR == 0)
        return cls(_numbered(patient_ids), event, days + cut * _JUST_AFTER_DAYS, died, cancer, year)

    @classmethod
    def from_whole_years(cls, patient_ids: ArrayLike, cancer: Mask, year: Integers) -> Self:
        """As Sybil reads them: a scan without cancer counts as followed through year t + 1."""
        days = np.where(cancer, (year + 0.5) * DAYS_PER_YEAR, (year + 1) * DAYS_PER_YEAR + _JUST_AFTER_DAYS)
        return cls(_numbered(patient_ids), cancer, days, np.zeros_like(cancer), cancer, year)

    def __len__(self) -> int:
        return len(self.days)

    @cached_property
    def patients(self) -> int:
        return int(self.patient.max(initial=-1)) + 1

    def patients_among(self, scans: Mask | Integers) -> int:
        return len(np.unique(self.patient[scans]))

    def where(self, keep: Mask) -> "FollowUp":
        patient = _numbered(self.patient[keep])
        return FollowUp(patient, self.event[keep], self.days[keep], self.died[keep], self.cancer[keep], self.year[keep])


@dataclass(frozen=True, eq=False)
class Forecast:
    """A model's (scans, 6) outputs. The column of a year that it does not predict is NaN."""

    scores: Floats  # any scale on which higher is worse
    risks: Floats

    def where(self, keep: Mask) -> "Forecast":
        return Forecast(self.scores[keep], self.risks[keep])

    def scores_in(self, year: int) -> Floats | None:
        return _given(self.scores[:, year - 1])

    def risks_in(self, year: int) -> Floats | None:
        return _given(self.risks[:, year - 1])

    def shown_in(self, year: int) -> Floats | None:
        """Return what a reader would act on, and so what scans are flagged by."""
        risks = self.risks_in(year)
        return self.scores_in(year) if risks is None else risks

    @property
    def calibrated(self) -> bool:
        return not np.isnan(self.risks).all()


def _given(column: Floats) -> Floats | None:
    return None if np.isnan(column).any() else column


def _numbered(ids: ArrayLike) -> Integers:
    return np.unique(np.asarray(ids), return_inverse=True)[1]
