"""Which series of a study is scored, and which come after it."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.acquisitions import Run, runs_of
from lungevaty.imaging.dicom.coverage import LungCoverage, lung_coverage
from lungevaty.imaging.dicom.stack import EVERYWHERE, Span, Stack, stack_of
from lungevaty.imaging.dicom.studies import Series
from lungevaty.imaging.limits import MAX_SLICE_MM, MIN_SLICES

SAME_BREATH_SHARE = 0.92  # of the largest lung volume

_NEVER_A_CHEST = (Reason.NOT_CT, Reason.LOCALIZER, Reason.NOT_AXIAL, Reason.PROJECTION)
_AS_IT_WAS_MADE = (Reason.TOO_FEW_SLICES, Reason.TOO_SHORT, Reason.THICK_SLICES)  # any other refusal is damage
_MIN_INTACT_SHARE = 0.9  # of a series' files, for a sample of them to stand for all
_MIN_FALLBACK_ML = 100.0
_TRUNCATED = "It stops short of the whole chest, so some of its files may be missing."


class PassedOver(NamedTuple):
    series: Series
    reason: Reason
    message: str


class Choice(NamedTuple):
    stacks: list[Stack]  # the chosen one, then those to try if it proves unusable
    passed_over: list[PassedOver]  # without a stack, the first is the one that came nearest
    note: str  # names the damage in a series that would otherwise have been chosen


@dataclass(eq=False)
class _Candidate:
    """An acquisition that may be the one to score, or might have been if it were not damaged."""

    series: Series
    run: Run | None
    stack: Stack | None = None
    refusal: ScanRefusedError | None = None
    lungs: LungCoverage | None = None  # unknown, if it has no rival or too much of it is damaged
    whole: bool = True
    fullness: float = 1.0  # its lung volume, as a share of the largest


def choose(all_series: list[Series]) -> Choice:
    candidates, passed_over = [], []
    every = [one for series in all_series for one in _candidates(series)]
    for one in every:
        if one.refusal and not _is_damaged_ct(one):
            passed_over.append(PassedOver(one.series, one.refusal.reason, one.refusal.message))
        else:
            candidates.append(one)
    passed_over.sort(key=lambda one: (_is_never_a_chest(one), -sum(len(h.frames) for h in one.series.headers)))
    for one in candidates:
        if len(candidates) > 1 or (one.stack and one.stack.sources is not None):
            _sample_lungs(one)
    _compare_lung_volumes(candidates)
    candidates.sort(key=lambda one: [rank for rank, _ in _preferences(one)])

    damaged = [PassedOver(one.series, one.refusal.reason, one.refusal.message) for one in candidates if one.refusal]
    usable = [one for one in candidates if not one.refusal]
    if not usable or (not usable[0].whole and candidates[0].whole and candidates[0].lungs):
        beside = [PassedOver(one.series, Reason.NOT_CHOSEN, "It does not hold the whole lungs.") for one in usable]
        return Choice([], damaged + beside + passed_over, "")
    best, *others = usable
    passed_over += (PassedOver(one.series, Reason.NOT_CHOSEN, _why_not(one, best)) for one in others)
    stacks = [best.stack, *(one.stack for one in others if one.lungs and one.lungs.volume_ml() >= _MIN_FALLBACK_ML)]
    truncated = [PassedOver(one.series, Reason.NOT_CHOSEN, _TRUNCATED) for one in every if _is_truncated(one, best)]
    better = truncated if best is candidates[0] else damaged
    note = passed_over_note(better[0]) if better else ""
    return Choice([stack for stack in stacks if stack], damaged + passed_over, note)


def passed_over_note(damaged: PassedOver) -> str:
    number = damaged.series.about.series_number
    return f"The first choice{'' if number is None else f', in series {number},'} could not be used: {damaged.message}"


def standing(stack: Stack) -> list[float]:
    """Return what `outranks` needs to compare a stack with one whose images are gone."""
    lungs = lung_coverage(stack.run)
    one = _Candidate(stack.series, stack.run, stack, lungs=lungs, whole=lungs.whole)
    partial, _, *others, _, _ = (rank for rank, _ in _preferences(one))
    return [float(rank) for rank in (partial, lungs.volume_ml(), *others)]


def outranks(first: list[float], second: list[float]) -> bool:
    """Say whether the first of two standings is better, by more than a tie-break."""
    largest_ml = max(first[1], second[1])
    first, second = ([part, ml < SAME_BREATH_SHARE * largest_ml, *rest] for part, ml, *rest in (first, second))
    return first < second


def _candidates(series: Series) -> list[_Candidate]:
    faults = [header.fault for header in series.headers if header.fault]
    faults += [(stray.reason, stray.message) for stray in series.damaged]
    is_ct = any(header.modality == "CT" for header in series.headers)
    damage = ScanRefusedError(*faults[0]) if faults and is_ct else None
    try:
        runs = runs_of(series)
    except ScanRefusedError as refusal:
        wrecked = len(faults) > sum(bool(header.pixels) for header in series.headers)
        return [_Candidate(series, None, refusal=damage if damage and wrecked else refusal)]
    found = [_Candidate(series, run, refusal=damage) for run in runs]
    for one, run in zip(found, runs, strict=True):
        try:
            one.stack = stack_of(series, run)
        except ScanRefusedError as refusal:
            one.refusal = damage or refusal
    if series.scattered and not _is_one_stack(found):
        message = (
            f"Each of its {len(series.headers)} slices has UIDs of its own, as some anonymisers leave them, and they "
            "do not make one even stack of one patient. Anonymise it again, with one new UID for each old one."
        )
        return [_Candidate(series, runs[0], refusal=ScanRefusedError(Reason.SCATTERED_SLICES, message))]
    return found


def _is_one_stack(found: list[_Candidate]) -> bool:
    """Without UIDs, only a flawless stack shows that no two scans were mixed."""
    stack, headers = found[0].stack, found[0].series.headers
    patients = {(header.about.patient_id, header.about.name_digest) for header in headers}
    return bool(stack and stack.sources is None and len(found) == len(patients) == 1)


def _is_damaged_ct(one: _Candidate) -> bool:
    assert one.refusal
    if one.run:
        return one.refusal.reason not in _AS_IT_WAS_MADE and _file_count(one) >= MIN_SLICES
    many_slices = _file_count(one) >= MIN_SLICES or len(one.series.headers) == 1  # one file may be Enhanced CT
    return many_slices and any(header.fault == one.refusal.args for header in one.series.headers)


def _is_truncated(one: _Candidate, best: _Candidate) -> bool:
    """Say whether a thinner series starts where the chosen one does and stops short, as when an export broke off."""
    if not (one.run and best.run and one.series is not best.series and one.run.slices[0].frame.kind.original):
        return False
    ends_apart_mm = np.abs(one.run.heights_mm[[0, -1]] - best.run.heights_mm[[0, -1]])
    short = one.refusal.reason in (Reason.TOO_FEW_SLICES, Reason.TOO_SHORT) if one.refusal else not one.whole
    thinner = 0 < round(_slice_mm(one), 2) < round(_slice_mm(best), 2)
    return bool(short and thinner and ends_apart_mm.min() <= MAX_SLICE_MM < ends_apart_mm.max())


def _file_count(one: _Candidate) -> int:
    return sum(len(header.frames) or 1 for header in one.series.headers) + len(one.series.damaged)


def _is_never_a_chest(one: PassedOver) -> bool:
    return one.reason in _NEVER_A_CHEST or all(frame.kind.unfit for h in one.series.headers for frame in h.frames or ())


def _sample_lungs(one: _Candidate) -> None:
    """Headers do not say where the lungs are, nor how full. What is amiss in their midst is refused at once."""
    intact = sum(len(header.frames) for header in one.series.headers)
    if not one.run or intact < _MIN_INTACT_SHARE * _file_count(one):
        return
    try:
        one.lungs = lung_coverage(one.run)
        if one.stack:
            one.stack.check(one.lungs.core)
    except ScanRefusedError as refusal:
        one.refusal = one.refusal or refusal


def _compare_lung_volumes(candidates: list[_Candidate]) -> None:
    seen = {one: one.lungs for one in candidates if one.lungs}
    largest_whole_ml = max((lungs.volume_ml() for lungs in seen.values() if lungs.whole), default=inf)
    for one, lungs in seen.items():
        # A scan at inspiration may reach the end of its range, and must not lose to one at expiration for that.
        one.whole = lungs.whole or SAME_BREATH_SHARE * lungs.volume_ml() > largest_whole_ml
    for whole in (True, False):
        rivals = {one: lungs for one, lungs in seen.items() if one.whole == whole}
        span = _common_span(list(rivals.values())) if whole and rivals else EVERYWHERE
        volumes_ml = {one: lungs.volume_ml(span) for one, lungs in rivals.items()}
        for one, volume_ml in volumes_ml.items():
            one.fullness = volume_ml / (max(volumes_ml.values()) or 1.0)


def _common_span(all_lungs: list[LungCoverage]) -> Span:
    """Leave out the bowel gas that only a longer scan shows, unless the patient was moved between the scans."""
    low, high = max(one.heights_mm[0] for one in all_lungs), min(one.heights_mm[-1] for one in all_lungs)
    in_place = all(low <= one.core[0] and one.core[1] <= high for one in all_lungs)
    return (low, high) if in_place else EVERYWHERE


def _preferences(one: _Candidate) -> list[tuple[float | str, str]]:
    """Return ranks, of which lower is better, each with the words for winning on it."""
    slices = one.run.slices if one.run else []
    number = one.series.about.series_number
    less_air = 0 if one.fullness >= SAME_BREATH_SHARE else round(1 - one.fullness, 1)
    more_of_the_lungs = "holds more of the lungs"
    return [
        (not one.whole, more_of_the_lungs),
        (less_air, "has larger lungs, so this one may be at expiration" if one.whole else more_of_the_lungs),
        (bool(slices) and not slices[len(slices) // 2].frame.kind.original, "is original, and this one is derived"),
        (round(_slice_mm(one), 2), "has thinner slices"),
        (any(image.header.contrast for image in slices), "has no contrast"),
        (-_slice_count(one), "has more slices"),
        (inf if number is None else number, "is as good, and has a lower SeriesNumber"),
        (one.series.uid, "is as good, and has a lower SeriesInstanceUID"),
    ]


def _slice_mm(one: _Candidate) -> float:
    if one.stack:
        return one.stack.slice_mm(one.lungs.core if one.lungs and one.whole else EVERYWHERE)
    if not one.run or len(one.run.slices) < 2:
        return 0.0
    return max(float(np.median(np.diff(one.run.heights_mm))), one.run.slices[0].frame.thickness_mm or 0.0)


def _slice_count(one: _Candidate) -> int:
    """Count lost slices too, or a series would lose to its twin for its damage, and nobody would be told."""
    if not one.stack:
        return _file_count(one)
    lost = _file_count(one) - sum(len(header.frames) for header in one.series.headers)
    return max(len(one.stack.slices) + lost, one.stack.grid.shape[0] if one.stack.gaps else 0)


def _why_not(one: _Candidate, best: _Candidate) -> str:
    pairs = zip(_preferences(best), _preferences(one), strict=True)
    why = next((why for (rank, why), (other, _) in pairs if rank != other), "comes first")
    if one.series is best.series:
        return f"The series holds several acquisitions. The chosen one {why}."
    return f"The chosen series {why}."
