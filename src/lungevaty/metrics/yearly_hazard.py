"""The model behind every risk: a logistic regression for each year, on the scans not diagnosed before it.

It is Fine and Gray's subdistribution hazard in discrete time. The dead stay among those at risk, as known non-cases,
so the accumulated risk is the chance of a diagnosis where death competes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, special

from lungevaty.core.calibration import Calibration, log_odds
from lungevaty.core.outcome import DAYS_PER_YEAR
from lungevaty.metrics.follow_up import Floats, FollowUp, Mask

# Normal priors, in log-odds per standard deviation. They keep a year finite that has no new cancer, or whose cancers
# all outscore everyone else, and they let a year with few cancers borrow its slopes from its neighbours.
_INTERCEPT_SD = 10.0
_SLOPE_SD, _SLOPE_DRIFT = 2.0, 0.6
_CENSORING_SD = 3.0
_LEAST_SLOPE = 0.01  # a higher score always raises the risk

_SETTLED = 1e-9
_MOST_STEPS = 100


@dataclass(frozen=True, eq=False)
class RiskSets:
    follow_up: FollowUp
    diagnosed: Mask  # (years, scans)
    weights: Floats  # (years, scans); 0 once a scan's patient is diagnosed or lost

    @classmethod
    def of(cls, follow_up: FollowUp, years: int) -> Self:
        """A scan without a diagnosis weighs as much as the share of the year's hazard that it was followed through.

        The dead count for as long as they would have been followed, by the Kaplan-Meier chance of that.
        """
        ends = DAYS_PER_YEAR * np.arange(1, years + 1)
        days = np.union1d(follow_up.days, ends)
        step = np.searchsorted(days, follow_up.days)
        cancers, deaths, leaving = (
            np.bincount(step, scans, len(days)) for scans in (follow_up.event, follow_up.died, None)
        )
        alive = np.cumsum(leaving[::-1])[::-1]
        lost = (leaving - cancers - deaths) / np.maximum(alive - cancers - deaths, 1)
        followed = np.cumprod(np.r_[1, 1 - lost[:-1]]).clip(min=1e-12)  # when each day begins
        dead = followed * np.r_[0, np.cumsum(deaths / followed)[:-1]]
        hazard = cancers / np.maximum(alive + dead, 1) + 1e-12 * np.isin(days, ends)  # a year may have no cancer

        in_year = np.searchsorted(ends, days) == np.arange(years)[:, None]
        shares = hazard * in_year / (in_year @ hazard)[:, None]
        after_death = np.cumsum(shares * followed, axis=1)
        after_death = (after_death[:, -1:] - after_death) / followed
        weights = np.cumsum(shares, axis=1)[:, step] + follow_up.died * after_death[:, step]
        diagnosed = follow_up.event & in_year[:, step]
        return cls(follow_up, diagnosed, np.where(diagnosed, 1, weights))

    @property
    def years(self) -> int:
        return len(self.weights)

    def cancer_patients(self, among: Mask | bool = True) -> int:
        return self.follow_up.patients_among(np.flatnonzero(self.diagnosed.any(axis=0) & among))

    def sum_by_patient(self, values: Floats) -> Floats:
        """Turn (k, scans) into (k, patients)."""
        return np.array([np.bincount(self.follow_up.patient, row) for row in values])


@dataclass(frozen=True, eq=False)
class Terms:
    """Predictors beside the score, each with a coefficient for each year, and the prior SDs of those."""

    values: Floats  # (scans, terms)
    sizes: Floats  # (terms,): of the coefficient
    drifts: Floats  # (terms,): of its change from the first year to the second; later changes are smaller


class HazardFit:
    """The most probable coefficients. Vectors and matrices run over (intercept, slope, *terms), each by year."""

    def __init__(self, scores: Floats, sets: RiskSets, terms: Terms | None = None) -> None:
        terms = terms or Terms(np.empty((len(scores), 0)), np.empty(0), np.empty(0))
        logits = log_odds(scores)[:, : sets.years].T
        centre, spread = logits.mean(axis=1), logits.std(axis=1).clip(min=1e-3)
        self._sets = sets
        self._design = np.empty((sets.years, 2 + len(terms.sizes), len(scores)))
        self._design[:, 0], self._design[:, 2:] = 1, terms.values.T
        self._design[:, 1] = (logits - centre[:, None]) / spread[:, None]
        self.prior_precision = _prior_precision(sets.years, [_SLOPE_SD, *terms.sizes], [_SLOPE_DRIFT, *terms.drifts])
        self.coefficients = self._solve()

        intercepts, slopes, *effects = self.coefficients.reshape(-1, sets.years)
        self.effects = np.reshape(effects, (-1, sets.years))
        self.score = Calibration(
            tuple((intercepts - slopes * centre / spread).tolist()),
            tuple((slopes / spread).tolist()),
            sets.follow_up.patients,
            sets.cancer_patients(),
        )

    def hazards(self) -> Floats:
        """Return the (years, scans) hazards, which add up over the years."""
        return np.logaddexp(0, self._log_odds(self.coefficients))

    def residuals(self, coefficients: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the weighted (years, scans) residuals, and their variances."""
        chances = special.expit(self._log_odds(self.coefficients if coefficients is None else coefficients))
        return self._sets.weights * (self._sets.diagnosed - chances), self._sets.weights * chances * (1 - chances)

    def information(self, variances: Floats) -> Floats:
        years, terms, _ = self._design.shape
        by_year = self._design * variances[:, None] @ self._design.swapaxes(1, 2)
        return np.einsum("yab,yz->aybz", by_year, np.eye(years)).reshape(terms * years, terms * years)

    def gradients(self, residuals: Floats) -> Floats:
        """Return each scan's (coefficients, scans) share of the log-likelihood's gradient."""
        return (self._design * residuals[:, None]).swapaxes(0, 1).reshape(-1, residuals.shape[1])

    def _log_odds(self, coefficients: Floats) -> Floats:
        return np.einsum("ty,yts->ys", coefficients.reshape(-1, self._sets.years), self._design)

    def _loss(self, coefficients: Floats) -> float:
        fitted = self._log_odds(coefficients)
        losses = -special.log_expit(np.where(self._sets.diagnosed, fitted, -fitted))
        return float(np.vdot(self._sets.weights, losses) + coefficients @ self.prior_precision @ coefficients / 2)

    def _solve(self) -> Floats:
        """Use Newton's method, in which a slope that presses against its bound stays there."""
        sets, floor = self._sets, np.full(len(self.prior_precision), -np.inf)
        floor[sets.years : 2 * sets.years] = _LEAST_SLOPE
        best = floor.clip(min=0)
        best[: sets.years] = special.logit((sets.diagnosed.sum(axis=1) + 0.5) / (sets.weights.sum(axis=1) + 1))
        least = self._loss(best)
        for _ in range(_MOST_STEPS):
            residuals, variances = self.residuals(best)
            uphill = np.einsum("yts,ys->ty", self._design, residuals).ravel() - self.prior_precision @ best
            free, step = (best > floor) | (uphill > 0), np.zeros_like(best)
            curvature = self.information(variances) + self.prior_precision
            step[free] = np.linalg.solve(curvature[np.ix_(free, free)], uphill[free])
            while uphill @ step > _SETTLED and (loss := self._loss(np.maximum(best + step, floor))) > least:
                step /= 2
            if uphill @ step <= _SETTLED:
                break
            best, least = np.maximum(best + step, floor), loss
        return best


def with_conditional_censoring(sets: RiskSets, values: Floats) -> RiskSets:
    """Weigh the dead by the chance of being followed that scans with their (scans, terms) values have.

    Otherwise a group whose follow-up is short, such as a new scanner's, would have only its dead left in the later
    years, and would seem free of cancer. The same model, with loss to follow-up as its event, gives that chance.
    """
    follow_up, dead = sets.follow_up, sets.follow_up.died
    if not dead.any() or not values.size:
        return sets
    losses = RiskSets.of(replace(follow_up, event=~follow_up.event & ~dead, died=np.zeros_like(dead)), sets.years)
    loose = np.full(values.shape[1], _CENSORING_SD)
    no_scores = np.full((len(values), sets.years), 0.5)
    own = HazardFit(no_scores, losses, Terms(values, loose, loose)).hazards()[:, dead]
    usual = HazardFit(no_scores, losses).hazards()[:, dead]
    since_death = np.arange(sets.years)[:, None] >= follow_up.year[dead]
    ratio = np.cumsum(own * since_death, axis=0) / np.cumsum(usual * since_death, axis=0).clip(min=1e-12)
    weights = sets.weights.copy()
    weights[:, dead] **= ratio
    return replace(sets, weights=weights)


def _prior_precision(years: int, sizes: list[float], drifts: list[float]) -> Floats:
    """Intercepts are independent. Any other coefficient is a random walk over the years, in steps that shrink."""
    walked = np.r_[0, np.cumsum(1 / np.arange(1, years))]
    walk = np.minimum.outer(walked, walked)
    blocks = [np.linalg.inv(size**2 + drift**2 * walk) for size, drift in zip(sizes, drifts, strict=True)]
    return linalg.block_diag(np.eye(years) / _INTERCEPT_SD**2, *blocks)
