"""A calibration that also reads earlier scans, clinical factors or the embedding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungevaty.core.calibration import Calibration
from lungevaty.core.risk_inputs import EMBEDDING, PRIORS, SCORE, Floats, RiskInput


@dataclass(frozen=True)
class Fit:
    """The yearly hazard model for one set of inputs."""

    inputs: tuple[str, ...]
    score: Calibration
    effects: tuple[tuple[float, ...], ...] = ()  # (the inputs' terms, years), in log-odds

    def risks(self, scores: Floats, terms: Mapping[str, Floats]) -> Floats:
        shifts = np.zeros((len(scores), len(self.score.slopes)))
        # Term by term, because a matrix product's rounding would let one scan's risk depend on the other scans.
        for term, effect in zip([term for name in self.inputs for term in terms[name].T], self.effects, strict=True):
            shifts += np.nan_to_num(term)[:, None] * effect
        return self.score.risks(scores, shifts)


@dataclass(frozen=True)
class Adaptation:
    """A scan gets the first of `fits` for which it has every input. A first scan needs no fit of its own."""

    inputs: tuple[RiskInput, ...]
    fits: tuple[Fit, ...]
    kind: Literal["adapted"] = "adapted"

    def __post_init__(self) -> None:
        widths = {each.name: each.width for each in self.inputs}
        if not self.fits or not set(self.fits[-1].inputs) <= {PRIORS}:
            raise ValueError("an adaptation's last fit must need nothing but scores")
        for fit in self.fits:
            shape = [len(self.fits[0].score.slopes)] * sum(widths.get(name, 0) for name in fit.inputs)
            if not set(fit.inputs) <= set(widths) or list(map(len, fit.effects)) != shape:
                raise ValueError("a fit needs an effect for each term of its inputs and each year")
            if not np.isfinite(fit.effects).all():
                raise ValueError("a fit's effects must be finite")

    @property
    def patients(self) -> int:
        return self.fits[0].score.patients

    @property
    def cancer_patients(self) -> int:
        return self.fits[0].score.cancer_patients

    @property
    def uses_priors(self) -> bool:
        return any(each.name == PRIORS for each in self.inputs)

    @property
    def uses_columns(self) -> bool:
        return any(each.name not in (PRIORS, EMBEDDING) for each in self.inputs)

    @property
    def uses_embedding(self) -> bool:
        return any(each.name == EMBEDDING for each in self.inputs)

    def risks(self, scores: ArrayLike) -> Floats:
        """Return the (..., 6) risks of first scans of which only the scores are known."""
        return self.fits[-1].score.risks(scores)

    def risks_given(self, scores: Floats, terms: Mapping[str, Floats]) -> tuple[Floats, NDArray[np.object_]]:
        """Return (scans, 6) risks, and the names of the inputs behind each scan's, joined by semicolons."""
        has = {name: ~np.isnan(values).any(axis=1) for name, values in terms.items()}
        risks, used = np.full(scores.shape, np.nan), np.full(len(scores), "", dtype=object)
        waiting = np.ones(len(scores), dtype=bool)
        for fit in self.fits:
            chosen = np.all([waiting, *(has[name] for name in fit.inputs if name != PRIORS)], axis=0)
            waiting &= ~chosen
            risks[chosen] = fit.risks(scores[chosen], {name: terms[name][chosen] for name in fit.inputs})
            used[chosen] = SCORE
            for name in fit.inputs:
                used[chosen & has[name]] += f";{name}"
        return risks, used
