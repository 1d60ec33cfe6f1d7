"""What workers do before and after the network. Nothing here imports torch."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lungevaty.batch.prepare import read_with_lungs
from lungevaty.batch.tasks import Task
from lungevaty.core.geometry import Grid
from lungevaty.core.prediction import Prediction
from lungevaty.core.reasons import Caution
from lungevaty.core.recipe import AnyRecipe
from lungevaty.core.sample import Sample
from lungevaty.core.scan import Scan
from lungevaty.imaging.regrid import regrid
from lungevaty.imaging.segmentation.segmenter import SegmenterSettings
from lungevaty.imaging.volume_files import write_nifti
from lungevaty.preprocessing.prepare import prepare_sample
from lungevaty.reports.overview import Overview, make_overview
from lungevaty.store.atomic import atomic_path, write_text
from lungevaty.store.prediction_rows import Row, result_row
from lungevaty.store.scan_outputs import Output, thumbnail_path

if TYPE_CHECKING:
    from lungevaty.inference.scorer import ModelFacts


@dataclass(frozen=True, eq=False)
class Prepared:
    scan: Scan
    sample: Sample
    segmenter: str
    overview: Overview | None  # for the report, which comes after the volume is gone


@dataclass(frozen=True, eq=False)
class Scored:
    prediction: Prediction
    model: "ModelFacts"
    scan_grid: Grid
    overview: Overview | None


def prepare(recipe: AnyRecipe, segmenter: SegmenterSettings, for_report: bool, task: Task) -> Prepared:
    volume, lungs = read_with_lungs(task.scan, segmenter)
    sample = prepare_sample(volume, lungs, recipe)
    overview = make_overview(volume, lungs, sample) if for_report else None
    return Prepared(task.scan, sample, "mask" if task.scan.mask else segmenter.name.value, overview)


def write_outputs(folder: Path, outputs: Collection[Output], scored: Scored) -> tuple[Row, "ModelFacts"]:
    prediction, scan_id = scored.prediction, scored.prediction.scan.scan_id
    notice = Caution.SYNTHETIC_MODEL.explanation if scored.model.synthetic else ""
    if Output.ATTENTION in outputs:
        with atomic_path(Output.ATTENTION.path(folder, scan_id)) as draft:
            weights = regrid(prediction.attention, prediction.attention_grid, scored.scan_grid, order=0)
            write_nifti(draft, weights, scored.scan_grid, description=notice)
    if Output.EMBEDDING in outputs:
        if notice:
            write_text(folder / Output.EMBEDDING / "SYNTHETIC.txt", notice)
        with atomic_path(Output.EMBEDDING.path(folder, scan_id)) as draft:
            np.save(draft, prediction.embedding)
    if scored.overview:
        from lungevaty.reports.pictures import thumbnail  # here, as most runs draw nothing
        from lungevaty.reports.scan_page import scan_page

        with atomic_path(thumbnail_path(folder, scan_id)) as draft:
            draft.write_bytes(thumbnail(scored.overview))
        write_text(Output.REPORT.path(folder, scan_id), scan_page(prediction, scored.overview))
    return result_row(prediction), scored.model
