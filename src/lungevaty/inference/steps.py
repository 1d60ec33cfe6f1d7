"""What workers hand to the network, and what they get back. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from lungevaty.batch.loading import read_with_lungs
from lungevaty.batch.tasks import Task
from lungevaty.core.geometry import Grid, spanning
from lungevaty.core.prediction import OWN_MASK, Prediction
from lungevaty.core.sample import NetworkInput, Sample
from lungevaty.core.scan import Scan
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import upright
from lungevaty.imaging.volume_files import VolumeFile
from lungevaty.models.recipe import BaseRecipe
from lungevaty.reports.overview import Overview, make_overview
from lungevaty.segmentation.interface import SegmenterSettings
from lungevaty.tables.prediction_rows import CLINICAL_TEXT


@dataclass(frozen=True)
class ModelFacts:
    """What a loaded model says of itself. The workers of one run must agree on all of it."""

    family: str
    model_hash: str
    calibration: str | None  # a hash of it
    synthetic: bool
    precision: str
    version: str


@dataclass(frozen=True, eq=False)
class Prepared:
    scan: Scan  # with the series that was really read
    input: NetworkInput  # with all the warnings so far
    segmenter: str
    scan_grid: Grid  # the source's own geometry, in which attention is written
    message: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    overview: Overview | None = None  # for the report, which comes after the volume is gone

    @classmethod
    def of_sample(cls, sample: Sample, scan: Scan, segmenter: str) -> Self:
        return cls(scan, NetworkInput((sample.image,), (sample.grid,), sample.warnings), segmenter, sample.scan_grid)


@dataclass(frozen=True, eq=False)
class Scored:
    prediction: Prediction
    model: ModelFacts
    scan_grid: Grid
    overview: Overview | None


def prepare(
    recipe: BaseRecipe, segmenter: SegmenterSettings, for_report: bool, task: Task, image: VolumeFile | None = None
) -> Prepared:
    """Read a scan, find as much of its lungs as the recipe needs, and apply that. Raises ScanRefusedError."""
    volume, lungs = read_with_lungs(task.scan, replace(segmenter, detail=recipe.MASK_DETAIL), image)
    prepared = prepare_volume(recipe, task, volume, lungs, OWN_MASK if task.scan.mask else segmenter.name.value)
    if for_report:
        return replace(prepared, overview=make_overview(volume, lungs, upright(spanning(prepared.input.grids))))
    return prepared


def prepare_volume(recipe: BaseRecipe, task: Task, volume: Volume, lungs: LungMask, segmenter: str) -> Prepared:
    seen = recipe.apply(volume, lungs)
    warnings = tuple(dict.fromkeys((*volume.warnings, *lungs.warnings, *seen.warnings)))
    return Prepared(
        replace(task.scan, series_uid=volume.series_uid or task.scan.series_uid),
        replace(seen, warnings=warnings, text=task.text),
        segmenter,
        volume.stored_grid or volume.grid,
        volume.message,
        {**volume.columns, **({CLINICAL_TEXT: task.text.words} if task.text else {})},
    )
