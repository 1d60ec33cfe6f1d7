"""Which series of a study is scored."""

from itertools import product
from math import inf
from typing import NamedTuple

import numpy as np

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.coverage import LungCoverage, lung_coverage
from lungevaty.imaging.dicom.stack import Stack, stack_of
from lungevaty.imaging.dicom.studies import Series

_SAME_EXTENT_MM = 10.0
_NEVER_A_CHEST = (Reason.NOT_CT, Reason.LOCALIZER, Reason.NOT_AXIAL)


class PassedOver(NamedTuple):
    series: Series
    reason: Reason
    message: str


class Choice(NamedTuple):
    stack: Stack | None
    passed_over: list[PassedOver]  # without a stack, the first is the one that came nearest


def choose(all_series: list[Series]) -> Choice:
    """Choose among axial stacks: the whole chest, then original before derived, the thinnest, and a tie-break."""
    stacks, passed_over = [], []
    for series in all_series:
        try:
            stacks.append(stack_of(series))
        except ScanRefusedError as refusal:
            passed_over.append(PassedOver(series, refusal.reason, refusal.message))
    passed_over.sort(key=lambda one: (one.reason in _NEVER_A_CHEST, -_image_count(one.series)))
    if not stacks:
        return Choice(None, passed_over)
    stacks.sort(key=lambda stack: [rank for rank, _ in _preferences(stack)])
    chosen = _first_whole_chest(stacks)
    for stack in stacks[: stacks.index(chosen)]:
        passed_over.append(PassedOver(stack.series, Reason.NOT_CHOSEN, "The chosen series holds more of the lungs."))
    for stack in stacks[stacks.index(chosen) + 1 :]:
        pairs = zip(_preferences(chosen), _preferences(stack), strict=True)
        why = next((why for (best, why), (other, _) in pairs if best != other), "comes first")
        passed_over.append(PassedOver(stack.series, Reason.NOT_CHOSEN, f"The chosen series {why}."))
    return Choice(chosen, passed_over)


def _image_count(series: Series) -> int:
    return sum(len(header.frames) for header in series.headers)


def _preferences(stack: Stack) -> list[tuple[float | str, str]]:
    """Return ranks, of which lower is better, each with the words for winning on it."""
    number = stack.series.headers[0].series_number
    return [
        (not stack.original, "is original, and this one is derived"),
        (round(stack.slice_mm, 2), "has thinner slices"),
        (stack.contrast, "has no contrast"),
        (-len(stack.slices), "has more slices"),
        (inf if number is None else number, "is as good, and has a lower SeriesNumber"),
        (stack.series.uid, "is as good, and has a lower SeriesInstanceUID"),
    ]


def _first_whole_chest(stacks: list[Stack]) -> Stack:
    """Headers do not say where the lungs are, so look at a few slices if the favourite leaves out what others show."""
    if all(_covers(stacks[0], other) for other in stacks[1:]):
        return stacks[0]
    lung_ml = []
    for stack in stacks:
        try:
            coverage = lung_coverage(stack)
        except ScanRefusedError:
            coverage = LungCoverage(0.0, whole=False)
        if coverage.whole:
            return stack
        lung_ml.append(coverage.volume_ml)
    return stacks[int(np.argmax(lung_ml))]


def _covers(stack: Stack, other: Stack) -> bool:
    outer, inner = (
        one.grid.to_patient(list(product(*((0, size - 1) for size in one.grid.shape)))) for one in (stack, other)
    )
    overhang_mm = np.maximum(outer.min(axis=0) - inner.min(axis=0), inner.max(axis=0) - outer.max(axis=0))
    return bool(overhang_mm.max() <= _SAME_EXTENT_MM)
