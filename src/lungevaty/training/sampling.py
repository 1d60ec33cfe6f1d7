"""Every random choice is a function of the seed, the step and a scan's place in the whole batch.

So resuming needs only the step, and it does not matter how a batch is split over processes and passes.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_SHUFFLE, _BALANCE, _SCAN = range(3)


def scan_random(seed: int, step: int, place: int) -> np.random.Generator:
    """Return the source of one scan's augmentation, masking and dropout."""
    return np.random.default_rng([seed, _SCAN, step, place])


def steps_per_epoch(scans: int, batch: int) -> int:
    return -(-scans // batch)


def shuffled_batch(seed: int, step: int, scans: int, batch: int) -> NDArray[np.int64]:
    """Return a step's rows. An epoch sees every row once, and fills its last batch from its first."""
    epoch, within = divmod(step, steps_per_epoch(scans, batch))
    return _shuffled(seed, epoch, scans).take(range(within * batch, (within + 1) * batch), mode="wrap")


def balanced_batch(seed: int, step: int, cancer: NDArray[np.bool_], batch: int) -> NDArray[np.int64]:
    """Return a step's rows, drawn with replacement so that each is a cancer with probability one half.

    Exactly half would let batch normalisation tell a scan's label from its neighbours'.
    """
    chance = np.where(cancer, 0.5 / cancer.sum(), 0.5 / (~cancer).sum())
    return np.random.default_rng([seed, _BALANCE, step]).choice(len(cancer), batch, p=chance)


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, scans: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _SHUFFLE, epoch]).permutation(scans)
