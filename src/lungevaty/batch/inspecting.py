"""From an export to a manifest, without scoring anything."""

import os
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from pathlib import Path

import pandas as pd

from lungevaty.batch.inputs import PathLike
from lungevaty.core.errors import InputError
from lungevaty.core.prediction import Refusal
from lungevaty.core.scan import Scan
from lungevaty.imaging.discovery import Discovery, Rejection, find_scans
from lungevaty.store.manifest import write_manifest
from lungevaty.store.tables import write_table


def inspect(inputs: PathLike | Iterable[PathLike], out: PathLike) -> Discovery:
    """Write a manifest with a row for each study and volume file, and beside it a table of what was passed over.

    A study with no usable series keeps its row, so that `predict` accounts for it too.
    """
    out = Path(out)
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name the manifest to write, such as {out / 'manifest.csv'}.")
    out.parent.mkdir(parents=True, exist_ok=True)  # fail now, not after a long walk
    found = find_scans(map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    rejected = pd.DataFrame(map(asdict, found.rejected), columns=[field.name for field in fields(Rejection)])
    rejected["path"] = [str(path).encode(errors="backslashreplace").decode() for path in rejected["path"]]
    write_table(rejected_path(out), rejected)
    write_manifest(out, [*found.scans, *map(_with_reason, found.refusals)])
    return found


def rejected_path(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.stem}.rejected{manifest.suffix}")


def _with_reason(refusal: Refusal) -> Scan:
    notes = {"inspect_reason": refusal.reason.value, "inspect_message": refusal.message}
    return replace(refusal.scan, extra={**refusal.scan.extra, **notes})
