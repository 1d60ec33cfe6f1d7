"""Several models, on everyone and on subgroups, and the differences between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import combinations, pairwise

import numpy as np

from lungevaty.core.estimate import Estimate
from lungevaty.core.options import Convention
from lungevaty.core.outcome import DAYS_PER_YEAR
from lungevaty.metrics import measures
from lungevaty.metrics.follow_up import FollowUp, Forecast, Mask
from lungevaty.metrics.horizon import ALL_YEARS
from lungevaty.metrics.lung_rads import ACCEPTED_RISKS
from lungevaty.metrics.measures import RANKING_METRICS, Cuts, Key, Measure, Part, Plan, Settings, run_plans
from lungevaty.metrics.operating_points import Cut

EVERYONE = "all"
WITHOUT_FIRST_YEAR = "without_first_year_cancers"
WORKLOAD = "workload="  # begins the rule that flags as many scans as a Lung-RADS category and those above it

_GROUP_PERCENTILES = (0.5, 0.8, 0.95)
_COMPARED_BETWEEN_GROUPS = (*RANKING_METRICS, "observed_expected", "sensitivity", "specificity")


class Section(Enum):
    """What kind of group a finding is about."""

    EVERYONE = auto()
    LATER = auto()  # without the first year's cancers
    SUBGROUP = auto()
    CATEGORY = auto()  # of Lung-RADS
    RISK_GROUP = auto()
    CALIBRATION_BIN = auto()


@dataclass(frozen=True, eq=False)
class EvaluatedModel:
    """A model, with a row of `forecast` for every scan of the cohort. Only the `scored` rows mean anything."""

    name: str
    forecast: Forecast
    scored: Mask
    thresholds: tuple[float, ...] = ()
    categories: Mapping[str, float] = field(default_factory=dict)  # for Lung-RADS, the score of each that occurs

    @property
    def calibrated(self) -> bool:
        return self.forecast.where(self.scored).calibrated


@dataclass(frozen=True)
class Finding:
    model: str
    group: str
    key: Key
    estimate: Estimate
    section: Section = Section.EVERYONE
    minus: str = ""  # for a paired difference, the model that is subtracted
    minus_group: str = ""  # for a difference between subgroups, the one that is subtracted


def analyse(
    follow_up: FollowUp, models: Sequence[EvaluatedModel], subgroups: Sequence[Mapping[str, Mask]], settings: Settings
) -> list[Finding]:
    """`subgroups` holds one or more divisions of the scans. Each subgroup is compared with its division's largest."""
    analysis = _Analysis(follow_up, models, settings)
    findings = list(analysis.of_everyone())
    for division in subgroups:
        findings += analysis.of_division(division)
    if lung_rads := analysis.lung_rads:
        others = [model for model in models if model is not lung_rads]
        for category, members in analysis.categories.items():
            findings += analysis.of_group(f"lung_rads={category}", members, Section.CATEGORY, others)[0]
    return findings


@dataclass(frozen=True, eq=False)
class _Job:
    model: EvaluatedModel
    group: str
    section: Section
    plans: list[Plan]
    reported: bool = True  # false if it serves only a difference


class _Analysis:
    def __init__(self, follow_up: FollowUp, models: Sequence[EvaluatedModel], settings: Settings) -> None:
        self._follow_up, self._models, self._settings = follow_up, models, settings
        self._parts: dict[bytes, Part] = {}
        self.lung_rads = lung_rads = next((model for model in models if model.categories), None)
        self.categories: dict[str, Mask] = {}
        self._workloads: dict[EvaluatedModel, Cuts] = {}
        self._common = np.all([model.scored for model in models], axis=0)
        if lung_rads:
            ranks = np.fmax.reduce(lung_rads.forecast.scores, axis=1)
            self.categories = {name: lung_rads.scored & (ranks == rank) for name, rank in lung_rads.categories.items()}
            positive = {name: rank for name, rank in lung_rads.categories.items() if name in ACCEPTED_RISKS}
            loads = {name: int((ranks[self._common] >= rank).sum()) for name, rank in positive.items()}
            self._workloads = {model: self._at_workloads(model, loads) for model in models if any(loads.values())}

    def _at_workloads(self, model: EvaluatedModel, loads: Mapping[str, int]) -> Cuts:
        forecast = model.forecast.where(self._common)
        return {
            year: [Cut.flagging(WORKLOAD + name, values, n, ACCEPTED_RISKS[name]) for name, n in loads.items() if n]
            for year in ALL_YEARS
            if (values := forecast.shown_in(year)) is not None
        }

    def _part(self, scans: Mask) -> Part:
        if scans.tobytes() not in self._parts:
            self._parts[scans.tobytes()] = Part(self._follow_up, scans)
        return self._parts[scans.tobytes()]

    def of_everyone(self) -> Iterator[Finding]:
        follow_up, everyone = self._follow_up, np.ones(len(self._follow_up), dtype=bool)
        if self._settings.convention is Convention.SYBIL:
            first_year = follow_up.cancer & (follow_up.year == 0)
        else:
            first_year = follow_up.event & (follow_up.days <= DAYS_PER_YEAR)
        jobs, pairs = self._jobs(EVERYONE, everyone, Section.EVERYONE, self._models)
        later_jobs, later_pairs = self._jobs(WITHOUT_FIRST_YEAR, ~first_year, Section.LATER, self._models)
        further = [job for model in self._models for job in self._further_jobs(model)]
        yield from self._run([*jobs, *later_jobs, *further], [*pairs, *later_pairs])[0]

    def of_group(
        self, group: str, members: Mask, section: Section, models: Sequence[EvaluatedModel]
    ) -> tuple[list[Finding], dict[str, dict[Key, Measure]]]:
        return self._run(*self._jobs(group, members, section, models))

    def of_division(self, division: Mapping[str, Mask]) -> Iterator[Finding]:
        largest = max(division, key=lambda group: division[group].sum())
        of_largest, baselines = self.of_group(largest, division[largest], Section.SUBGROUP, self._models)
        for group, members in division.items():
            if group == largest:
                yield from of_largest
                continue
            findings, measured = self.of_group(group, members, Section.SUBGROUP, self._models)
            yield from findings
            for name, found in measured.items():
                for key, value in found.items():
                    if key.metric in _COMPARED_BETWEEN_GROUPS and (baseline := baselines.get(name, {}).get(key)):
                        yield Finding(name, group, key, _difference(value, baseline), Section.SUBGROUP, "", largest)

    def _jobs(
        self, group: str, members: Mask, section: Section, models: Sequence[EvaluatedModel]
    ) -> tuple[list[_Job], list[tuple[_Job, _Job]]]:
        """Return what to measure in one group, and the pairs of those jobs that are subtracted."""
        jobs: dict[tuple[EvaluatedModel, bytes], _Job] = {}

        def on(model: EvaluatedModel, scored: Mask, *, reported: bool) -> _Job:
            if (model, scored.tobytes()) not in jobs:
                part, forecast = self._part(scored & members), model.forecast
                plans = list(measures.ranking_plans(part, forecast, self._settings.convention))
                # Risks include the first year's cancers, so without those only the ranking can be judged.
                if section is not Section.LATER:
                    if reported:
                        plans += [*measures.incidence_plans(part, forecast), *measures.slope_plans(part, forecast)]
                    # A flag rate becomes a threshold on all of the scans, and subgroups keep that threshold.
                    cuts = replace(self._settings, thresholds=model.thresholds).thresholds_of(forecast.where(scored))
                    plans += measures.cut_plans(part, forecast, cuts)
                jobs[model, scored.tobytes()] = _Job(model, group, section, plans, reported)
            return jobs[model, scored.tobytes()]

        present = [model for model in models if (model.scored & members).any()]
        for model in present:
            on(model, model.scored, reported=True)
        pairs = [
            (on(first, shared, reported=False), on(second, shared, reported=False))
            for first, second in combinations(present, 2)
            if ((shared := first.scored & second.scored) & members).any()
        ]
        at_workloads = []
        if self._workloads and section is not Section.LATER and (self._common & members).any():
            part = self._part(self._common & members)
            for model in sorted(present, key=lambda model: model is self.lung_rads):  # last, so that it is subtracted
                plans = list(measures.cut_plans(part, model.forecast, self._workloads[model]))
                at_workloads.append(_Job(model, group, section, plans))
        return [*jobs.values(), *at_workloads], [*pairs, *combinations(at_workloads, 2)]

    def _further_jobs(self, model: EvaluatedModel) -> Iterator[_Job]:
        part, forecast = self._part(model.scored), model.forecast
        yield _Job(model, EVERYONE, Section.EVERYONE, list(measures.skipping_plans(part, forecast)))
        yield _Job(model, EVERYONE, Section.CALIBRATION_BIN, list(measures.bin_plans(part, forecast)))
        groups = {f"lung_rads={name}": scans for name, scans in self.categories.items()}
        for group, members in (groups if model is self.lung_rads else self._risk_groups(model)).items():
            yield _Job(model, group, Section.RISK_GROUP, list(measures.incidence_plans(self._part(members), forecast)))

    def _risk_groups(self, model: EvaluatedModel) -> dict[str, Mask]:
        """Band the scans by the model's last risk or, without one, its last score."""
        kind, outputs = ("risk", model.forecast.risks) if model.calibrated else ("score", model.forecast.scores)
        index = np.flatnonzero(~np.isnan(outputs[model.scored]).any(axis=0))[-1]
        name, values = f"{kind}_{index + 1}", np.where(model.scored, outputs[:, index], np.nan)
        cuts = list(self._settings.risk_cuts if model.calibrated else ())
        cuts = cuts or _rounded(np.nanquantile(values, _GROUP_PERCENTILES).tolist())
        groups = {
            f"{low:.12g}<=" * (low > -np.inf) + name + f"<{high:.12g}" * (high < np.inf): (values >= low)
            & (values < high)
            for low, high in pairwise([-np.inf, *sorted(set(cuts)), np.inf])
        }
        return {group: members for group, members in groups.items() if members.any()}

    def _run(
        self, jobs: Sequence[_Job], pairs: Sequence[tuple[_Job, _Job]]
    ) -> tuple[list[Finding], dict[str, dict[Key, Measure]]]:
        """Return the findings, and what was measured of each model."""
        found = dict(zip(jobs, run_plans(self._follow_up, [job.plans for job in jobs], self._settings), strict=True))
        self._parts.clear()
        findings: list[Finding] = []
        by_model: dict[str, dict[Key, Measure]] = {}
        for job in filter(lambda job: job.reported, jobs):
            name = job.model.name
            findings += [
                Finding(name, job.group, key, each.estimate(), job.section) for key, each in found[job].items()
            ]
            by_model.setdefault(name, {}).update(found[job])
        for first, second in pairs:
            theirs = {key._replace(threshold=None): value for key, value in found[second].items()}
            for key, value in found[first].items():
                if _comparable(key, first.model, second.model) and (key := key._replace(threshold=None)) in theirs:
                    estimate = _difference(value, theirs[key])
                    findings.append(
                        Finding(first.model.name, first.group, key, estimate, first.section, second.model.name)
                    )
        return findings, by_model


def _rounded(cuts: list[float]) -> list[float]:
    """Keep as few digits as tell the cuts apart, so that a short name says exactly who is in a group."""
    versions = ([float(f"{cut:.{digits}g}") for cut in cuts] for digits in range(3, 13))
    return max(versions, key=lambda version: len(set(version)))


def _comparable(key: Key, first: EvaluatedModel, second: EvaluatedModel) -> bool:
    """Sensitivities compare at one workload or one risk. Net benefits compare only if a false flag costs the same."""
    same_risk = key.rule.startswith("threshold=") and first.calibrated and second.calibrated
    if key.metric == "sensitivity":
        return same_risk or not key.rule.startswith("threshold=")
    return key.metric in RANKING_METRICS or (
        key.metric == "net_benefit" and (same_risk or key.rule.startswith(WORKLOAD))
    )


def _difference(first: Measure, second: Measure) -> Estimate:
    why_undefined = first.why_undefined or second.why_undefined
    return Measure(first.values - second.values, first.counts, why_undefined).estimate()
