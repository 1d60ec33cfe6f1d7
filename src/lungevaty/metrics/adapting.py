"""Fitting the yearly hazard model with further inputs, and keeping those that the data supports."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.adaptation import Adaptation, Fit
from lungevaty.core.risk_inputs import EMBEDDING, PRIORS, Priors, RiskInput, ScanFacts, score_level
from lungevaty.metrics.calibrating import FOLDS
from lungevaty.metrics.clinical_terms import describe_column
from lungevaty.metrics.embedding_ridge import Singles, fit_embedding
from lungevaty.metrics.follow_up import Floats, Integers, Mask
from lungevaty.metrics.yearly_hazard import HazardFit, RiskSets, Terms, with_conditional_censoring

Words = NDArray[np.object_]

COMMON_PATTERNS = 16  # of missing inputs, that get a fit of their own
_ODDS_PER_INPUT = 5  # the Bayes factor over the score alone that the inputs must reach, for each one tried

# The prior SDs of a term's coefficient and of its drift over the years. What a scan shows fades, unlike age or smoking.
_CLINICAL, _IMAGING, _MODIFIER, _MISSING = (0.5, 0.1), (0.7, 0.3), (0.25, 0.1), (1.0, 0.1)
_LATER_SCAN = (0.7, 0.8)  # a first scan also finds the cancers that were waiting, all in year 1
_PRIOR_SDS = {PRIORS: [_LATER_SCAN] + [_IMAGING] * 2 + [_MODIFIER] * 3, EMBEDDING: [_IMAGING]}


@dataclass(frozen=True, eq=False)
class Cohort:
    """The scans to learn from, with each input that is asked for."""

    names: Sequence[str]
    facts: ScanFacts
    sets: RiskSets
    embeddings: Singles | None = None  # a row of NaN for a scan that has none


class Learner:
    """Makes every choice from the `learning` scans alone: scales, levels, the penalty, and which inputs to keep."""

    def __init__(self, cohort: Cohort, learning: Mask) -> None:
        self._scores = cohort.facts.scores[learning]
        self._sets = RiskSets.of(cohort.sets.follow_up.where(learning), cohort.sets.years)
        self._fits: dict[tuple[str, ...], Fit] = {}
        self.inputs: dict[str, RiskInput] = {}
        self._terms: dict[str, Floats] = {}
        for name in cohort.names:
            if learned := self._learn(name, cohort, learning):
                self.inputs[name], self._terms[name] = learned
        self._evidence = _Evidence(self._hazard_fit(tuple(self.inputs)), self._sets, self._terms)

    def adaptation(self, names: Collection[str], together: Iterable[Collection[str]] = ()) -> Adaptation:
        """Fit those of `names` that the data supports. Each group in `together` gets a fit even if no scan has it."""
        return self._with_fits(self._subsets(names, together))

    def risks(self, names: Collection[str], scores: Floats, terms: Mapping[str, Floats]) -> tuple[Floats, Words]:
        """Return what `adaptation(names)` gives these scans, making only the fits that they need."""
        subsets = self._subsets(names, ())
        used = {next(each for each in subsets if set(each) <= {PRIORS, *has}) for has in _patterns(terms, subsets[0])}
        return self._with_fits([each for each in subsets if each in used or each == subsets[-1]]).risks_given(
            scores, terms
        )

    def _subsets(self, names: Collection[str], together: Iterable[Collection[str]]) -> list[tuple[str, ...]]:
        """Return the sets of inputs that get a fit, from all that are supported down to none but the priors."""
        strengths = self._evidence.supported([name for name in self.inputs if name in names])
        optional = set(strengths) - {PRIORS}
        groups = [set(has) for has, _ in _patterns(self._terms, optional).most_common(COMMON_PATTERNS)]
        groups += [set(), optional, *map(set, together)]
        groups += [group for name in optional for group in ({name}, optional - {name})]
        groups += [group ^ {EMBEDDING} for group in groups]
        subsets = {tuple(name for name in strengths if name in group or name == PRIORS) for group in groups}
        return sorted(subsets, key=lambda subset: (sum(map(strengths.__getitem__, subset)), subset), reverse=True)

    def _with_fits(self, subsets: Sequence[tuple[str, ...]]) -> Adaptation:
        inputs = [each for name, each in self.inputs.items() if any(name in subset for subset in subsets)]
        return Adaptation(tuple(inputs), tuple(map(self._fit, subsets)))

    def _learn(self, name: str, cohort: Cohort, learning: Mask) -> tuple[RiskInput, Floats] | None:
        if name == EMBEDDING and cohort.embeddings is not None:
            return fit_embedding(cohort.embeddings[learning], self._scores, self._sets)
        described: RiskInput | None
        if name == PRIORS:
            level = score_level(self._scores)
            described = Priors(float(level.mean()), float(max(level.std(), 1e-3)))
        else:
            described = describe_column(name, cohort.facts.columns[name][learning], self._sets.follow_up.patient)
        return (described, described.terms(cohort.facts)[learning]) if described else None

    def _fit(self, names: tuple[str, ...]) -> Fit:
        if names not in self._fits:
            fitted = self._hazard_fit(names)
            effects = fitted.effects[: sum(self.inputs[name].width for name in names)]
            self._fits[names] = Fit(names, fitted.score, tuple(map(tuple, effects.tolist())))
        return self._fits[names]

    def _hazard_fit(self, names: Sequence[str]) -> HazardFit:
        """Every scan takes part. One that lacks an input gets its expected value, and a term that says so."""
        terms = [np.nan_to_num(self._terms[name]) if name == PRIORS else self._terms[name] for name in names]
        values = np.hstack([np.empty((len(self._scores), 0)), *terms])
        gaps = {gap.tobytes(): gap for gap in np.isnan(values).T if gap.any()}  # inputs may be missing together
        lacking = np.reshape(list(gaps.values()), (-1, len(values))).T
        sds = [sd for name in names for sd in _PRIOR_SDS.get(name, [_CLINICAL] * self.inputs[name].width)]
        sizes, drifts = np.reshape(sds + [_MISSING] * lacking.shape[1], (-1, 2)).T
        values = np.hstack([_with_expected_values(values, score_level(self._scores)), lacking])
        return HazardFit(self._scores, with_conditional_censoring(self._sets, values), Terms(values, sizes, drifts))


def _patterns(terms: Mapping[str, Floats], names: Collection[str]) -> Counter[tuple[str, ...]]:
    """Count the scans that have each set of these inputs."""
    names = sorted(names)
    known = Counter(zip(*((~np.isnan(terms[name][:, 0])).tolist() for name in names), strict=True))
    return Counter({tuple(compress(names, has)): scans for has, scans in known.items()})


def _with_expected_values(values: Floats, level: Floats) -> Floats:
    """Fill each term's gaps from its regression on the score and on the terms that are there where it is not."""
    filled, gaps = values.copy(), np.isnan(values)
    for term in np.flatnonzero(gaps.any(axis=0)):
        gap = gaps[:, term]
        helps = ~gaps[gap].all(axis=0) & ~gaps[~gap].all(axis=0)
        others = np.column_stack([np.ones(len(level)), level, np.nan_to_num(values[:, helps]), gaps[:, helps]])
        filled[gap, term] = others[gap] @ np.linalg.lstsq(others[~gap], values[~gap, term])[0]
    return filled


class _Evidence:
    """The marginal likelihood of any subset of the inputs, by the normal approximation at the fit with all of them."""

    def __init__(self, fit: HazardFit, sets: RiskSets, terms: Mapping[str, Floats]) -> None:
        residuals, variances = fit.residuals()
        self._information, self._precision = fit.information(variances), fit.prior_precision
        self._pull = (self._information + self._precision) @ fit.coefficients
        owners = ["", "", *(name for name, values in terms.items() for _ in values.T)]
        owners += [""] * (len(fit.coefficients) // sets.years - len(owners))
        self._owner = np.repeat(owners, sets.years)

        # A patient's scans share one outcome, so they say less than as many patients would (Rao and Scott).
        covariance = np.linalg.inv(self._information + self._precision)
        by_patient = np.square(covariance @ sets.sum_by_patient(fit.gradients(residuals))).sum(axis=1)
        by_scan = np.diag(covariance @ self._information @ covariance) + 1e-12
        self._design_effects = {
            name: max(by_patient[self._owner == name].sum() / by_scan[self._owner == name].sum(), 1) for name in terms
        }

    def supported(self, names: Sequence[str]) -> dict[str, float]:
        """Drop the weakest input until the data is more probable with each than without. Return the log odds.

        Chance alone would often pass that test, so what is left must also beat the score alone by a clear margin.
        """
        kept = list(names)
        while kept:
            strengths = {name: self._log_bayes_factor(name, kept) for name in kept}
            if min(strengths.values()) > 0:
                together = sum(self._log_bayes_factor(name, kept[:count]) for count, name in enumerate(kept, start=1))
                return strengths if together > np.log(_ODDS_PER_INPUT * len(names)) else {}
            kept.remove(min(strengths, key=strengths.__getitem__))
        return {}

    def _log_bayes_factor(self, name: str, among: Sequence[str]) -> float:
        kept, design_effect = np.isin(self._owner, ["", *among]), self._design_effects[name]
        return self._log_evidence(kept, design_effect) - self._log_evidence(kept & (self._owner != name), design_effect)

    def _log_evidence(self, kept: Mask, design_effect: float) -> float:
        prior, pull = self._precision[np.ix_(kept, kept)], self._pull[kept] / design_effect
        posterior = self._information[np.ix_(kept, kept)] / design_effect + prior
        volume = np.linalg.slogdet(prior).logabsdet - np.linalg.slogdet(posterior).logabsdet
        return float(pull @ np.linalg.solve(posterior, pull) + volume) / 2


def out_of_fold(cohort: Cohort, folds: Integers, subsets: Sequence[Collection[str]]) -> list[tuple[Floats, Words]]:
    """For each subset of the inputs, return every scan's risks and inputs from a model made without its fold."""
    scores = cohort.facts.scores
    results = [(np.empty_like(scores), np.empty(len(scores), dtype=object)) for _ in subsets]
    facts = cohort.facts if cohort.embeddings is None else replace(cohort.facts, embeddings=cohort.embeddings)
    for held in folds == np.arange(FOLDS)[:, None]:
        learner = Learner(cohort, ~held)
        terms = {name: each.terms(facts)[held] for name, each in learner.inputs.items()}
        for (risks, used), names in zip(results, subsets, strict=True):
            risks[held], used[held] = learner.risks(names, scores[held], terms)
    return results
