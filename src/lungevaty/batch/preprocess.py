"""Filling the sample cache."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lungevaty.batch.inputs import Inputs, PathLike, gather_scans
from lungevaty.batch.loading import load_sample
from lungevaty.batch.pipeline import Step
from lungevaty.batch.progress import Summary, with_progress
from lungevaty.batch.runner import open_runner
from lungevaty.batch.tasks import Task, make_tasks
from lungevaty.core.options import MaskScheme, Precision, SegmenterName
from lungevaty.core.prediction import Refusal
from lungevaty.core.sample import Sample
from lungevaty.models.lungevaty.recipe import Recipe
from lungevaty.models.recipe import BaseRecipe
from lungevaty.segmentation.segmenter import SegmenterSettings, ensure_weights, segmenter_settings
from lungevaty.store.cache import CacheEntry, SampleCache, file_state, sample_path
from lungevaty.store.cache_file import DamagedSampleError, read_sample, write_sample


def preprocess(
    manifest: Inputs,
    cache: PathLike,
    *,
    recipe: BaseRecipe = Recipe(),  # noqa: B008 (frozen)
    mask_scheme: MaskScheme | str = MaskScheme.BINARY,
    segmenter: SegmenterName | str = SegmenterName.BUILTIN,
    segmenter_weights: PathLike | None = None,
    device: str = "auto",
    precision: Precision | str = Precision.AUTO,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Put each scan's sample, or its refusal, in the cache. What is already there and up to date is skipped.

    `device` and `precision` concern lungmask alone. The cache also gets refused.csv, which says why scans were refused.
    """
    settings = segmenter_settings(segmenter, segmenter_weights, device, precision)
    with open_runner(None, workers, scheduler, device) as runner:
        scans, ruled_out = gather_scans(manifest, MaskScheme(mask_scheme), runner.pool)
        samples = SampleCache.create(Path(cache).absolute(), recipe)
        tasks = make_tasks(scans, recipe, settings, samples.folder, workers=runner.pool)
        standing = {task.scan.scan_id: _standing_entry(samples, task, settings.name) for task in tasks}
        pending = {task.scan.scan_id: task for task in tasks if not standing[task.scan.scan_id]}
        skipped = len(tasks) - len(pending)
        if not scheduler and not all(task.scan.mask for task in pending.values()):
            ensure_weights(settings)
        for scan_id, entry in standing.items():
            if entry:
                samples.record(scan_id, entry)
            else:
                pending[scan_id] = _retire(samples, pending[scan_id])
        for refusal in ruled_out:
            if task := pending.pop(refusal.scan.scan_id, None):
                samples.record(task.scan.scan_id, _entry(task, refusal))

        step = Step(partial(_cache_sample, samples.folder, recipe, settings))
        for task, result in with_progress(runner.start([step], list(pending.values())), len(pending)):
            samples.record(task.scan.scan_id, _entry(task, result) if isinstance(result, Refusal) else result)

    entries = [(scan, samples.entry(scan.scan_id)) for scan in scans]
    refusals = tuple(Refusal(scan, entry.reason, entry.message) for scan, entry in entries if entry and entry.reason)
    _list_refusals(samples.folder / "refused.csv", refusals)
    return Summary(len(scans) - len(refusals), refusals, skipped)


def _standing_entry(samples: SampleCache, task: Task, segmenter: SegmenterName) -> CacheEntry | None:
    """Return the sample or the refusal that still holds for a task, if the cache has one."""

    def holds(entry: CacheEntry) -> bool:
        return _settles(entry, task) and entry.describes(task.scan)

    latest = samples.entry(task.scan.scan_id)
    if latest and latest.reason and holds(latest):
        return replace(latest, outdated=False)
    sample = latest and latest.last_sample
    whole = samples.checked(task.scan.scan_id, sample) if sample and holds(sample) else None
    return whole and replace(whole, outdated=False, segmenter=None if task.scan.mask else segmenter)


def _settles(entry: CacheEntry, task: Task) -> bool:
    # Release 0.1.0, which noted no version, took every label in a mask for a nodule, whole organs included.
    may_hold_organs = not entry.version and entry.has_nodules and not entry.paths[2].lower().endswith(".json")
    if may_hold_organs and entry.fingerprint == task.fingerprint:  # so its files are still there
        return False
    return task.is_settled_by(entry.fingerprint, entry.reason, entry.version, entry.fallback_state)


@dataclass(frozen=True)
class _Replacement(Task):
    """Its scan has a sample under the very same fingerprint, which no longer holds."""


def _retire(samples: SampleCache, task: Task) -> Task:
    """Mark a stale entry before it is replaced, so that a run that is cut short leaves none to train on."""
    if stale := samples.entry(task.scan.scan_id):
        samples.record(task.scan.scan_id, replace(stale, outdated=True))
    old = stale and stale.last_sample
    return _Replacement(**vars(task)) if old and old.fingerprint == task.fingerprint else task


def _entry(task: Task, result: Sample | Refusal) -> CacheEntry:
    entry = CacheEntry.of(task.scan, task.fingerprint, result)
    warnings = result.warnings if isinstance(result, Sample) else ()
    return replace(entry, fallback_state=task.fallback_state_for(entry.reason, warnings))


def _cache_sample(folder: Path, recipe: BaseRecipe, segmenter: SegmenterSettings, task: Task) -> CacheEntry:
    path, sample = sample_path(folder, task.scan.scan_id, task.fingerprint), None
    if not isinstance(task, _Replacement):
        with suppress(DamagedSampleError):
            sample = read_sample(path)  # a run that was killed may have made it, and not indexed it
    if sample is None:
        sample = load_sample(task.scan, recipe, segmenter)
        write_sample(path, sample)
    return replace(
        _entry(task, sample), segmenter=None if task.scan.mask else segmenter.name, checked_as=file_state(path)
    )


def _list_refusals(path: Path, refusals: tuple[Refusal, ...]) -> None:
    if not refusals:
        path.unlink(missing_ok=True)
        return
    from lungevaty.tables.prediction_rows import result_row  # here, because workers import this module
    from lungevaty.tables.table import write_table

    write_table(path, map(result_row, refusals))
