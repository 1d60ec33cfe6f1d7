"""What a results folder leaves to be done."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lungevaty.batch.tasks import Task
from lungevaty.core.errors import LungEvatyError
from lungevaty.inference.outputs import kept_embedding, recall, write_embedding, write_outputs
from lungevaty.inference.steps import ModelFacts, prepare
from lungevaty.models.recipe import BaseRecipe
from lungevaty.segmentation.interface import SegmenterSettings
from lungevaty.store.journal import Record
from lungevaty.store.results import PredictionsFolder
from lungevaty.store.scan_outputs import Output
from lungevaty.tables.prediction_rows import Row


@dataclass(frozen=True, kw_only=True)
class Redraw(Task):
    """A scan that has its scores, and must be read again for files that it lacks."""

    row: Row


@dataclass
class Plan:
    standing: dict[str, Record | None] = field(default_factory=dict)  # the result that holds for each scan id
    to_score: list[Task] = field(default_factory=list)
    to_redraw: list[Redraw] = field(default_factory=list)


def plan_run(folder: PredictionsFolder, tasks: Sequence[Task], outputs: Collection[Output]) -> Plan:
    """Sort the tasks by what they still need. An embedding needs only the folder, so it is written here."""
    plan = Plan()
    for task in tasks:
        scan_id = task.scan.scan_id
        result = folder.result(scan_id, task.fingerprint)
        if not (result and _settles(result, task)):
            plan.standing[scan_id] = None
            plan.to_score.append(task)
            continue
        plan.standing[scan_id], row = result, result["row"]
        if row["status"] != "scored" or not (missing := folder.missing_outputs(scan_id, result, outputs)):
            continue
        embedding = kept_embedding(folder.path, row) if folder.is_current(scan_id, result) else None
        if embedding is not None and Output.EMBEDDING in missing:
            write_embedding(folder.path, row, embedding)
            missing.remove(Output.EMBEDDING)
        if missing and result["fingerprint"] == task.fingerprint:  # or else its files are gone
            if embedding is None:
                plan.to_score.append(task)
            else:
                plan.to_redraw.append(Redraw(task.scan, task.fingerprint, task.text, task.fallback_state, row=row))
    return plan


def _settles(result: Record, task: Task) -> bool:
    reason, version = result["row"].get("reason"), result.get("version", "")
    return task.is_settled_by(result["fingerprint"], reason, version, result.get("fallback_state", ""))


def redraw(
    recipe: BaseRecipe,
    segmenter: SegmenterSettings,
    folder: Path,
    outputs: Collection[Output],
    facts: ModelFacts,
    task: Redraw,
) -> tuple[Row, ModelFacts]:
    """Write a scan's files from what the network gave for it earlier."""
    scored = recall(folder, task.row, facts, prepare(recipe, segmenter, Output.REPORT in outputs, task))
    if scored is None:
        raise LungEvatyError(f"The files in {folder} changed during the run. Run it again.")
    write_outputs(folder, outputs, scored)
    return task.row, facts
