"""Metrics of several models, on parts of a cohort, all from the same resamples of its patients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lungevaty.core.errors import InputError
from lungevaty.core.estimate import Estimate
from lungevaty.core.options import Convention
from lungevaty.core.outcome import YEARS
from lungevaty.metrics.absolute_risk import Agreement, BinnedIncidence, CalibrationSlope, Incidence
from lungevaty.metrics.bootstrap import DEFAULT_RESAMPLES, MAX_RESAMPLES, Statistic, bootstrap, interval
from lungevaty.metrics.concordance import SybilConcordance, UnoConcordance
from lungevaty.metrics.discrimination import Discrimination
from lungevaty.metrics.follow_up import Floats, FollowUp, Forecast, Mask
from lungevaty.metrics.horizon import ALL_YEARS, Horizon, Resamples, as_observed
from lungevaty.metrics.operating_points import Cut, OperatingPoints, SkippedRounds, whole_scans

Cuts = Mapping[int, Sequence[Cut]]  # by year

FEW_CANCER_PATIENTS = 30
DEFAULT_FLAG_RATE = 0.1
SKIPPING_SHARES = (0.1, 0.3, 0.5, 0.7)
RANKING_METRICS = (*Discrimination.metrics, *UnoConcordance.metrics)

_WHY_NOT_FINITE = {
    "ppv": "no scan with a known outcome is flagged",
    "npv": "every scan with a known outcome is flagged",
    "calibration_slope": "the risks are all equal, or separate the cases from the controls",
    "c_index": "no pair of scans can be compared",
    "observed_expected": "every risk is 0",
    "share_delayed": "no cancer in year 2",
}


@dataclass(frozen=True)
class Settings:
    convention: Convention = Convention.STANDARD
    resamples: int = DEFAULT_RESAMPLES
    seed: int = 0
    thresholds: tuple[float, ...] = ()  # on a model's risks or, if it has none, on its scores
    flag_rates: tuple[float, ...] = ()  # with no thresholds either, DEFAULT_FLAG_RATE
    risk_cuts: tuple[float, ...] = ()  # between the risk groups; by default, percentiles

    def __post_init__(self) -> None:
        if not 0 <= self.resamples <= MAX_RESAMPLES or self.seed < 0:
            raise InputError(f"Resamples must number 0 to {MAX_RESAMPLES:,}, and the seed cannot be negative.")
        if not all(0 < share < 1 for share in (*self.flag_rates, *self.risk_cuts)):
            raise InputError("A flag rate or a risk must lie between 0 and 1 (0.1 for 10%).")
        if not np.isfinite(self.thresholds).all():
            raise InputError("A threshold must be finite.")

    def thresholds_of(self, forecast: Forecast) -> Cuts:
        """Return, for each year that the model predicts, the cut that each rule comes to."""
        cuts = {}
        for year in ALL_YEARS:
            if (values := forecast.shown_in(year)) is None:
                continue
            is_risk = forecast.risks_in(year) is not None
            fixed = self.thresholds if is_risk or not forecast.calibrated else ()
            found = [Cut(f"threshold={value:g}", value) for value in dict.fromkeys(fixed)]
            for rate in dict.fromkeys(self.flag_rates or (() if self.thresholds else (DEFAULT_FLAG_RATE,))):
                found.append(Cut.flagging(f"flag_rate={rate:g}", values, whole_scans(rate, len(values))))
            cuts[year] = [cut.priced() if is_risk else cut for cut in found]
        return cuts


class Key(NamedTuple):
    metric: str
    year: int | None
    rule: str = ""  # how an operating point was chosen
    threshold: float | None = None


class Counts(NamedTuple):
    scans: int
    events: int
    patients: int
    event_patients: int


@dataclass(frozen=True, eq=False)
class Measure:
    values: Floats  # in the cohort itself, then in each resample
    counts: Counts
    why_undefined: str
    remark: str = ""
    bounded: bool = False  # a share, which at 0 or 1 is the same in every resample, however few the scans

    def estimate(self) -> Estimate:
        if self.why_undefined or not np.isfinite(self.values[0]):
            return Estimate(None, None, None, *self.counts, self.why_undefined)
        doubts, bounds = [], interval(self.values[1:])
        if self.counts.event_patients < FEW_CANCER_PATIENTS:
            doubts.append(f"too few events to trust: {self.counts.event_patients} patient(s) with cancer")
        if not bounds and len(self.values) > 1:
            doubts.append("no interval: undefined in over a tenth of the resamples")
        elif bounds and self.bounded and bounds[1] - bounds[0] < 1e-12:
            doubts, bounds = [*doubts, "no interval: the resamples all agree"], None
        low, high = bounds or (None, None)
        note = "; ".join(filter(None, [*doubts, self.remark]))
        return Estimate(float(self.values[0]), low, high, *self.counts, note, bool(doubts))


class Part:
    """Some of a cohort's scans, with censoring weights of their own."""

    def __init__(self, whole: FollowUp, scans: Mask) -> None:
        self.scans, self.follow_up = scans, whole.where(scans)
        self.cohort = as_observed(self.follow_up)
        self._patients = slice(None) if self.follow_up.patients == whole.patients else np.unique(whole.patient[scans])
        self._horizons: dict[tuple[int, Convention], Horizon] = {}

    def horizon(self, year: int, convention: Convention = Convention.STANDARD) -> Horizon:
        if (year, convention) not in self._horizons:
            self._horizons[year, convention] = Horizon(self.cohort.censoring, year, convention)
        return self._horizons[year, convention]

    def apply(self, statistic: Statistic, whole: Resamples) -> list[Floats]:
        return statistic(whole.once(self, lambda: Resamples(whole.counts[self._patients], self.cohort.censoring)))


class Plan(NamedTuple):
    """One statistic, and the keys of the values that it gives."""

    part: Part
    keys: list[Key]
    horizon: Horizon
    why_undefined: str
    make: Callable[[], Statistic]
    remarks: Mapping[str, str] = {}  # by rule


def measure(follow_up: FollowUp, forecast: Forecast, settings: Settings, cuts: Cuts | None) -> dict[Key, Measure]:
    """Measure one model's discrimination and, unless `cuts` is None, its calibration and operating points."""
    part = Part(follow_up, np.ones(len(follow_up), dtype=bool))
    plans = list(ranking_plans(part, forecast, settings.convention))
    if cuts is not None:
        plans += [*incidence_plans(part, forecast), *slope_plans(part, forecast), *cut_plans(part, forecast, cuts)]
    return run_plans(follow_up, [plans], settings)[0]


def run_plans(follow_up: FollowUp, jobs: Sequence[Sequence[Plan]], settings: Settings) -> list[dict[Key, Measure]]:
    """Run every job on the same resamples. Those depend only on the cohort and the seed, so calls are paired too."""
    statistics = [partial(plan.part.apply, plan.make()) for job in jobs for plan in job if not plan.why_undefined]
    rows = iter(bootstrap(statistics, as_observed(follow_up), settings.resamples, settings.seed))
    return [dict(found for plan in job for found in _measures_of(plan, rows)) for job in jobs]


def _measures_of(plan: Plan, rows: Iterator[Floats]) -> Iterator[tuple[Key, Measure]]:
    follow_up, cases = plan.part.follow_up, plan.horizon.cases
    scans = np.arange(len(follow_up)) if plan.keys[0].metric == "c_index" else plan.horizon.informing
    counts = Counts(len(scans), len(cases), follow_up.patients_among(scans), follow_up.patients_among(cases))
    for key in plan.keys:
        values = np.array([np.nan]) if plan.why_undefined else next(rows)
        why = plan.why_undefined or ("" if np.isfinite(values[0]) else _WHY_NOT_FINITE.get(key.metric, "too few scans"))
        yield key, Measure(values, counts, why, plan.remarks.get(key.rule, ""), key.metric not in RANKING_METRICS)


def ranking_plans(part: Part, forecast: Forecast, convention: Convention) -> Iterator[Plan]:
    scores, horizons = forecast.scores[part.scans], [part.horizon(year, convention) for year in ALL_YEARS]
    given = [horizon for horizon in horizons if not np.isnan(scores[:, horizon.year - 1]).any()]
    for horizon in horizons:
        keys = [Key(metric, horizon.year) for metric in Discrimination.metrics]
        why = horizon.why_undefined if horizon in given else f"the model gives nothing for year {horizon.year}"
        yield Plan(part, keys, horizon, why, partial(Discrimination, horizon, scores[:, horizon.year - 1]))
    if convention is Convention.SYBIL:
        why = "" if len(horizons[-1].cases) else f"no cancer by year {YEARS}"
        why = why if given == horizons else "it needs a score for every year"
        yield Plan(part, [Key("c_index", None)], horizons[-1], why, partial(SybilConcordance, part.follow_up, scores))
    else:
        last = max(given, key=lambda horizon: (not horizon.too_short, horizon.year))
        make = partial(UnoConcordance, last, scores[:, last.year - 1], part.cohort)
        yield Plan(part, [Key("c_index", last.year)], last, last.why_undefined, make)


def _with_risks(part: Part, forecast: Forecast) -> Iterator[tuple[Horizon, Floats]]:
    own = forecast.where(part.scans)
    return ((part.horizon(year), risks) for year in ALL_YEARS if (risks := own.risks_in(year)) is not None)


def incidence_plans(part: Part, forecast: Forecast) -> Iterator[Plan]:
    """An incidence of 0 is a result, so these need no case."""
    for horizon in map(part.horizon, ALL_YEARS):
        yield Plan(part, [Key("observed", horizon.year)], horizon, horizon.why_too_short, partial(Incidence, horizon))
    for horizon, risks in _with_risks(part, forecast):
        keys = [Key(metric, horizon.year) for metric in Agreement.metrics]
        yield Plan(part, keys, horizon, horizon.why_too_short, partial(Agreement, horizon, risks))


def slope_plans(part: Part, forecast: Forecast) -> Iterator[Plan]:
    for horizon, risks in _with_risks(part, forecast):
        keys = [Key("calibration_slope", horizon.year)]
        yield Plan(part, keys, horizon, horizon.why_undefined, partial(CalibrationSlope, horizon, risks))


def bin_plans(part: Part, forecast: Forecast) -> Iterator[Plan]:
    """The points of the calibration curve. A key's rule is the bin's number."""
    for horizon, risks in _with_risks(part, forecast):
        if not horizon.why_undefined:
            bins = BinnedIncidence.bins_of(horizon, risks)
            keys = [Key(metric, horizon.year, str(n)) for n in np.unique(bins) for metric in BinnedIncidence.metrics]
            yield Plan(part, keys, horizon, "", partial(BinnedIncidence, horizon, risks, bins))


def cut_plans(part: Part, forecast: Forecast, cuts: Cuts) -> Iterator[Plan]:
    own = forecast.where(part.scans)
    for year, chosen in cuts.items():
        if chosen and (values := own.shown_in(year)) is not None:
            horizon = part.horizon(year)
            keys = [Key(metric, year, cut.rule, cut.threshold) for cut in chosen for metric in cut.metrics]
            make = partial(OperatingPoints, horizon, values, chosen)
            yield Plan(part, keys, horizon, horizon.why_undefined, make, _on_ties(chosen))


def skipping_plans(part: Part, forecast: Forecast) -> Iterator[Plan]:
    """Scans are ranked by their value for year 2, within which the delayed diagnoses fall."""
    values, horizon = forecast.where(part.scans).shown_in(2), part.horizon(2)
    if values is not None and not horizon.why_undefined:
        kept = {share: len(values) - whole_scans(share, len(values)) for share in SKIPPING_SHARES}
        cuts = [Cut.flagging(f"skip={share:g}", values, count) for share, count in kept.items()]
        keys = [Key(metric, 2, cut.rule, cut.threshold) for cut in cuts for metric in SkippedRounds.metrics]
        yield Plan(
            part, keys, horizon, "", partial(SkippedRounds, part.horizon(1), horizon, values, cuts), _on_ties(cuts)
        )


def _on_ties(cuts: Sequence[Cut]) -> dict[str, str]:
    return {
        cut.rule: f"{cut.tie_share:.1%} of the scans at the threshold count as above it"
        for cut in cuts
        if cut.tie_share < 1
    }
