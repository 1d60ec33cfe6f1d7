"""From what the user names to a list of scans."""

import os
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from lungevaty.batch.worker_pool import WorkerPool
from lungevaty.core.errors import InputError
from lungevaty.core.file_names import TABLE_SUFFIXES
from lungevaty.core.options import MaskScheme
from lungevaty.core.prediction import Refusal
from lungevaty.core.scan import Scan
from lungevaty.hardware.capacity import default_workers

PathLike = str | os.PathLike[str]
Inputs = PathLike | Scan | Iterable[PathLike | Scan]

_MOST_SEARCH_WORKERS = 16  # one process sorts what they find, and cannot keep up with more
_SEARCH_TIME_LIMIT_S = 600.0


def gather_scans(
    inputs: Inputs, mask_scheme: MaskScheme, workers: Executor | None = None
) -> tuple[list[Scan], list[Refusal]]:
    """Return every scan, with absolute paths, and the refusals of those that their headers rule out.

    Headers are read on the `workers`. Without any, some are started for that alone.
    """
    scans: list[Scan] = []
    to_search: list[Path] = []
    for item in [inputs] if isinstance(inputs, str | os.PathLike | Scan) else inputs:
        if isinstance(item, Scan):
            scans.append(item)
        elif not os.path.exists(path := Path(item)):  # noqa: PTH110 (Path's raises)
            raise InputError(f"{path} does not exist, or lies in a folder that is closed to you.")
        elif is_manifest(path):
            scans += _listed(path, mask_scheme)
        else:
            to_search.append(path.absolute())
    found, refusals = _search(to_search, workers) if to_search else ([], [])
    scans += found
    if not scans:
        raise InputError("There are no scans among the inputs.")
    if repeated := [scan_id for scan_id, count in Counter(scan.scan_id for scan in scans).items() if count > 1]:
        raise InputError(f"These scan ids occur more than once among the inputs: {', '.join(repeated[:8])}.")
    return [_anchored(scan) for scan in scans], refusals


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and os.path.isfile(path)  # noqa: PTH113 (Path's raises)


def search_pool() -> WorkerPool:
    return WorkerPool(min(default_workers(), _MOST_SEARCH_WORKERS), _SEARCH_TIME_LIMIT_S)


# Both import late: pandas and the readers take a good part of a second, and most runs need only one of them here.
def _listed(manifest: Path, mask_scheme: MaskScheme) -> list[Scan]:
    from lungevaty.tables.manifest import read_manifest

    scans = read_manifest(manifest, mask_scheme)
    if not any(scan.path for scan in scans):
        raise InputError(f"{manifest} has no `path` column, or nothing in it.")
    return scans


def _search(paths: list[Path], workers: Executor | None) -> tuple[list[Scan], list[Refusal]]:
    from lungevaty.imaging.discovery import find_scans

    with nullcontext(workers) if workers else search_pool() as pool:
        found = find_scans(paths, pool)
    return [*found.scans, *(refusal.scan for refusal in found.refusals)], list(found.refusals)


def _anchored(scan: Scan) -> Scan:
    """Workers on a cluster have other working directories."""
    path, mask, nodules = (Path(file).absolute() if file else None for file in (scan.path, scan.mask, scan.nodules))
    return replace(scan, path=path, mask=mask, nodules=nodules)
