"""Scoring a batch of scans into a folder."""

import importlib
import logging
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from lungevaty.batch.inputs import Inputs, PathLike, gather_scans
from lungevaty.batch.pipeline import Step
from lungevaty.batch.progress import Summary, with_progress
from lungevaty.batch.runner import open_runner
from lungevaty.batch.tasks import make_tasks
from lungevaty.core.errors import InputError
from lungevaty.core.options import DateOrder, MaskScheme, Precision, SegmenterName
from lungevaty.core.prediction import Refusal
from lungevaty.core.reasons import Reason
from lungevaty.core.sample import PatientText
from lungevaty.core.scan import Scan
from lungevaty.inference.outputs import write_outputs, write_pages
from lungevaty.inference.patient_inputs import PatientInputs, check_used
from lungevaty.inference.recording import Recorder
from lungevaty.inference.resuming import plan_run, redraw
from lungevaty.inference.scorer import Scorer
from lungevaty.inference.steps import prepare
from lungevaty.models.sources import ModelSource
from lungevaty.segmentation.segmenter import ensure_weights, segmenter_identity
from lungevaty.store.locks import exclusive_use
from lungevaty.store.results import PredictionsFolder
from lungevaty.store.scan_outputs import Output, check_distinct_names
from lungevaty.store.seen_patients import patients_seen_by
from lungevaty.tables.prediction_rows import Row, result_row

if TYPE_CHECKING:
    import pandas as pd

    from lungevaty.tables.table import TableSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictionSummary(Summary):
    table: "pd.DataFrame" = field(repr=False, compare=False)  # as predictions.csv


def predict(
    inputs: Inputs,
    model: ModelSource,
    out: PathLike,
    *,
    mask: PathLike | None = None,
    mask_scheme: MaskScheme | str = MaskScheme.BINARY,
    segmenter: SegmenterName | str | None = None,
    segmenter_weights: PathLike | None = None,
    clinical: "TableSource | None" = None,
    priors: Sequence["TableSource"] = (),
    date_order: DateOrder | str | None = None,
    device: str = "auto",
    precision: Precision | str = Precision.AUTO,
    report: bool = False,
    attention: bool = False,
    embeddings: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> PredictionSummary:
    """Score DICOM trees, zips, volume files and manifests into `out`/predictions.csv, with one row for each study.

    Several models make an ensemble. Run again, it skips what is finished. `clinical` is for M3FM and for
    adapted models, and `priors` are tables of earlier predictions for a model that was adapted with them.
    """
    out = Path(out).absolute()
    scorer = Scorer.of(model, device, precision)
    recipe, settings = scorer.outline.recipe, scorer.segmenter(segmenter, segmenter_weights)
    adaptation = scorer.outline.adaptation if len(scorer.paths) == 1 else None
    check_used(scorer.outline.family, adaptation, clinical=clinical is not None, priors=bool(priors))
    patients = PatientInputs.read(clinical, priors, DateOrder(date_order) if date_order else None)
    embeddings = embeddings or bool(adaptation and adaptation.uses_embedding)
    wanted = {Output.REPORT: report, Output.ATTENTION: attention, Output.EMBEDDING: embeddings}
    outputs = [output for output in wanted if wanted[output]]
    steps = [
        Step(partial(prepare, recipe, settings, report)),
        Step(scorer.score, isolated=False),
        Step(partial(write_outputs, out, outputs), isolated=report or attention),
    ]
    if not scheduler:
        threading.Thread(target=_import_libraries).start()

    with open_runner(None, workers, scheduler, device) as runner:
        scans, ruled_out = _scans_to_score(inputs, out, mask, MaskScheme(mask_scheme), runner.pool)
        if outputs:
            check_distinct_names(scan.scan_id for scan in scans)
        patients.check_cells(adaptation, scans)
        tasks = make_tasks(scans, recipe, settings, out, _texts(patients, scorer, scans), runner.pool)
        with exclusive_use(out):
            folder = PredictionsFolder(out, patients_seen_by(scorer.paths), scorer.outline.segmenter)
            plan = plan_run(folder, tasks, outputs)
            pending = [task for task in plan.to_score if task.scan.scan_id not in ruled_out]
            if not scheduler and not all(task.scan.mask for task in [*pending, *plan.to_redraw]):
                ensure_weights(settings)
            results = runner.start(steps, pending)  # the first scans are read while the model loads
            facts = runner.call(partial(scorer.load, 1 if scheduler else len(pending)))
            folder.claim({**asdict(facts), "segmenter": segmenter_identity(settings)})
            for scan_id, result in plan.standing.items():
                folder.make_current(scan_id, result)
            for task in plan.to_score:
                if refusal := ruled_out.get(task.scan.scan_id):
                    folder.record(task.fingerprint, result_row(refusal))
            recorder = Recorder(folder, scans, facts, runner.call(scorer.calibration), patients)
            try:
                recorder.record(with_progress(results, len(pending)))
                step = Step(partial(redraw, recipe, settings, out, outputs, facts))
                recorder.record(with_progress(runner.start([step], plan.to_redraw), len(plan.to_redraw)))
            finally:
                table = recorder.write_tables()
            for note in recorder.notes:
                log.warning(note)
            rows = cast(list[Row], table.astype(object).where(table.notna(), None).to_dict("records"))
            write_pages(out, rows, report)
    refusals = tuple(
        Refusal(scan, Reason(row["reason"]), row["message"])
        for scan, row in zip(scans, rows, strict=True)
        if row["status"] == "refused"
    )
    return PredictionSummary(len(scans) - len(refusals), refusals, len(tasks) - len(plan.to_score), table)


def _import_libraries() -> None:
    """They take over a second, for which the process would otherwise only wait on its first worker."""
    for library in "torch", "pandas":
        importlib.import_module(library)


def _scans_to_score(
    inputs: Inputs, out: Path, mask: PathLike | None, mask_scheme: MaskScheme, workers: Executor | None
) -> tuple[list[Scan], dict[str, Refusal]]:
    """Return the scans, and by id the refusals that need no reading."""
    found, refusals = gather_scans(inputs, mask_scheme, workers)
    own_files = (out / Output.ATTENTION).resolve()  # `out` may lie inside an input
    mask_file = None if mask is None else Path(mask).resolve()
    if mask_file and not mask_file.is_file():
        raise InputError(f"The mask {mask} is not a file.")

    def is_input(scan: Scan) -> bool:
        path = scan.path and Path(os.path.realpath(scan.path))
        return not path or not (path.parent == own_files or path == mask_file)

    scans = [replace(scan, nodules=None) for scan in found if is_input(scan)]  # annotations concern training alone
    if mask_file:
        if len(scans) != 1:
            raise InputError(f"--mask is for one scan, and there are {len(scans)}. Use a manifest's `mask` column.")
        scans = [replace(scans[0], mask=mask_file, mask_scheme=mask_scheme)]
    return scans, {refusal.scan.scan_id: refusal for refusal in refusals}


def _texts(patients: PatientInputs, scorer: Scorer, scans: Sequence[Scan]) -> dict[str, PatientText]:
    family = scorer.outline.family
    texts = patients.texts(family, scorer.paths[0], scans)
    if patients.clinical is not None and family.texts and len(texts) < len(scans):
        if not texts:
            raise InputError(f"{patients.clinical.path} says nothing of these scans that {family.name} can read.")
        log.warning(
            "%s says nothing of %d of the %d scans.", patients.clinical.path, len(scans) - len(texts), len(scans)
        )
    return texts
