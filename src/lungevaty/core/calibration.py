"""The map from a network's scores to risks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungevaty.core.outcome import YEARS

_NEAREST_TO_CERTAIN = 1e-7  # a float32 sigmoid saturates here


def log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    clipped = np.clip(np.asarray(probabilities, dtype=np.float64), _NEAREST_TO_CERTAIN, 1 - _NEAREST_TO_CERTAIN)
    return np.log(clipped) - np.log1p(-clipped)


@dataclass(frozen=True)
class Calibration:
    """For someone cancer-free so far, year k's chance of a diagnosis is sigmoid(intercept + slope x logit(score k)).

    Risk accumulates those chances, so it rises from year to year even where the scores are flat.
    """

    intercepts: tuple[float, ...]  # fewer than six where the follow-up was shorter
    slopes: tuple[float, ...]
    patients: int = 0  # that it was fitted on
    cancer_patients: int = 0
    kind: Literal["logistic"] = "logistic"

    def __post_init__(self) -> None:
        if not 1 <= len(self.intercepts) == len(self.slopes) <= YEARS:
            raise ValueError(f"a calibration needs an intercept and a slope for each of 1 to {YEARS} years")
        if not np.isfinite([self.intercepts, self.slopes]).all():
            raise ValueError("a calibration's intercepts and slopes must be finite")

    def risks(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Map (..., 6) scores to (..., 6) risks, which are NaN for the years that were not calibrated."""
        logits = log_odds(scores)
        years = len(self.slopes)
        hazards = np.logaddexp(0, logits[..., :years] * self.slopes + self.intercepts)
        risks = np.full(logits.shape, np.nan)
        risks[..., :years] = -np.expm1(-hazards.cumsum(axis=-1))
        return risks
