"""Yearly targets, derived from an outcome each time and never stored."""

from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungevaty.core.outcome import DAYS_PER_YEAR, YEARS, six_year_label


class LabelRule(StrEnum):
    CUMULATIVE = "cumulative"
    SYBIL = "sybil"


def yearly_labels(event: ArrayLike, days: ArrayLike, rule: LabelRule) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return each scan's target in each year, and whether that year counts, both as (scans, years).

    `cumulative`: a cancer is 1 from the year of its diagnosis on. Other scans count in the years followed to their end.
    `sybil`: years count up to the one in which follow-up ended, so a cancer is 1 in that year alone.
    """
    cancers, last_years = six_year_label(event, days)
    cancer, last, year = cancers[:, None], last_years[:, None], np.arange(YEARS)
    target = cancer & (year >= last)
    if rule == LabelRule.SYBIL:
        return target, year <= last
    return target, cancer | (np.asarray(days)[:, None] >= DAYS_PER_YEAR * (year + 1))
