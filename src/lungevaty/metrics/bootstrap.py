"""Resampling patients, and percentile intervals."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lungevaty.hardware.capacity import usable_cores
from lungevaty.metrics.follow_up import Floats
from lungevaty.metrics.horizon import Resamples

DEFAULT_RESAMPLES = 5000
MAX_RESAMPLES = 100_000
LEAST_SHARE_DEFINED = 0.9

_COUNTS_PER_BATCH = 500_000  # 4 MB, so that a batch stays in the processor's cache
_BATCH_SIZES = (8, 250)
_MOST_THREADS = 8


Statistic = Callable[[Resamples], list[Floats]]  # each metric's value in each resample, NaN where it is undefined


def draw_counts(patients: int, resamples: int, generator: np.random.Generator) -> Floats:
    """Return (patients, resamples): how often each patient is drawn, when as many are drawn as there are."""
    cells = generator.integers(0, patients, (patients, resamples)) * resamples + np.arange(resamples)
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)


def bootstrap(statistics: Sequence[Statistic], cohort: Resamples, resamples: int, seed: int) -> Floats:
    """Return (metrics, 1 + resamples) values: the cohort's own, then each resample's.

    The resamples depend only on the seed and the number of patients, so models on one cohort share them.
    """
    if not statistics:
        return np.empty((0, 1 + resamples))
    patients = len(cohort.counts)
    size = int(np.clip(_COUNTS_PER_BATCH // patients, *_BATCH_SIZES))

    def values_in(batch: Resamples) -> Floats:
        with np.errstate(all="ignore"):  # a resample may hold no case
            return np.array([values for statistic in statistics for values in statistic(batch)])

    def resampled(start: int) -> Floats:
        counts = draw_counts(patients, min(size, resamples - start), np.random.default_rng([seed, start]))
        return values_in(Resamples(counts, cohort.censoring))

    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
        return np.hstack([values_in(cohort), *threads.map(resampled, range(0, resamples, size))])


def interval(resampled: Floats) -> tuple[float, float] | None:
    """Return the 95% percentile interval, or None if too many resamples are undefined."""
    defined = resampled[np.isfinite(resampled)]
    if len(defined) < max(LEAST_SHARE_DEFINED * len(resampled), 1):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
