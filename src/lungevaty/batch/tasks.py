"""Scans with fingerprints of their files and settings, which say whether an earlier result still stands."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from lungevaty.core.reasons import Caution, Reason
from lungevaty.core.sample import PatientText
from lungevaty.core.scan import Scan
from lungevaty.core.version import __version__
from lungevaty.imaging.files import fallback_files_on_disk, files_on_disk
from lungevaty.models.recipe import BaseRecipe
from lungevaty.segmentation.segmenter import SegmenterSettings, segmenter_identity, segmenter_revision

TRIED_AGAIN = (Reason.CRASHED, Reason.UNREADABLE, Reason.NOT_FOUND)  # the machine may have been at fault, not the scan
READING_REVISION = 1  # raise it when the same series would give other voxels or another geometry
_ABSENT = "none"
_FIRST_RELEASE = "0.1.0"  # part of every fingerprint that users have stored


@dataclass(frozen=True)
class Task:
    scan: Scan
    # Digests of the names and settings, and of the state of the scan, mask and annotation. Then any later revisions.
    fingerprint: str
    text: PatientText | None = None
    fallback_state: str = _ABSENT  # of the other series' files; no part of the fingerprint, as few results rest on them

    def fallback_state_for(self, reason: str | None, warnings: Collection[str] = ()) -> str:
        """Return what to store with a result: nothing, unless other series were tried for it."""
        return self.fallback_state if reason or Caution.LESSER_SERIES in warnings else ""

    def is_settled_by(self, fingerprint: str, reason: str | None, version: str, fallback_state: str = "") -> bool:
        """Say whether an earlier result stands. It outlives its files, which may be archived or just unmounted.

        An upgrade redoes a result only if it changes the preprocessing, and a refusal in case it now reads the scan.
        """
        ours, theirs = self.fingerprint.split("-"), fingerprint.split("-")
        changed = {now for now, then in zip(ours[:4], theirs, strict=False) if now != then}
        if fallback_state not in ("", self.fallback_state):
            changed.add(self.fallback_state)
        is_current = ours[4:] == theirs[4:] and (not reason or version == __version__)
        return reason not in TRIED_AGAIN and (changed == {_ABSENT} or (not changed and is_current))


def make_tasks(
    scans: Sequence[Scan],
    recipe: BaseRecipe,
    segmenter: SegmenterSettings,
    out: Path,
    texts: Mapping[str, PatientText] | None = None,
    workers: Executor | None = None,
) -> list[Task]:
    """`out` is where the run writes: if that lies inside a source, its files are no part of the source."""
    state = cache(partial(_state, os.path.realpath(out) + os.sep, workers))  # scans may share a folder or a zip
    settings = ", ".join(f"{name}={value!r}" for name, value in recipe.identity().items())
    recipe_text, finds_lungs = f"{type(recipe).__name__}({settings})", segmenter_identity(segmenter)
    lungs_revision = segmenter_revision(segmenter)

    def task(scan: Scan) -> Task:
        text = (texts or {}).get(scan.scan_id)
        paths = [path and os.path.realpath(path) for path in (scan.path, scan.mask, scan.nodules)]
        lungs = scan.mask_scheme if scan.mask else finds_lungs
        names = [_FIRST_RELEASE, recipe_text, lungs, scan.scan_id, scan.series_uid, paths, sorted(scan.files)]
        if scan.nodules and (chosen := scan.extra.get("nodule_names")):
            names.append(chosen)
        revisions = READING_REVISION, recipe.REVISION, 1 if scan.mask else lungs_revision
        later = [".".join(map(str, revisions))] if max(revisions) > 1 else []
        states = state(scan.path, scan.files), state(scan.mask), state(scan.nodules)
        fingerprint = "-".join([digest([*names, text] if text else names), *states, *later])
        return Task(scan, fingerprint, text, _state_of(fallback_files_on_disk(scan)))

    return list(map(task, scans))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _state(out: str, workers: Executor | None, path: Path | None, members: tuple[str, ...] = ()) -> str:
    if path is None:
        return _ABSENT
    source = os.path.realpath(path)
    holds_out = out.startswith(source + os.sep) and out != source + os.sep
    files = files_on_disk(Scan("", Path(source), files=members), workers)
    return _state_of(file for file in files if not (holds_out and str(file).startswith(out)))


def _state_of(files: Iterable[Path]) -> str:
    """Digest names, sizes and times. Reading the content would take as long as preparing the scan again."""
    states = []
    for file in files:
        try:
            status = file.stat()
        except OSError:
            continue
        states.append((file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))  # cp -p keeps only mtime
    return digest(sorted(states)) if states else _ABSENT
