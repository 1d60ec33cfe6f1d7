"""The table of scans, with what is known about each."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.atomic import write_text
from lungevaty.core.errors import InputError
from lungevaty.core.options import MaskScheme
from lungevaty.core.outcome import DAYS_PER_YEAR, Outcome
from lungevaty.core.scan import Scan
from lungevaty.tables.prediction_rows import label_cells
from lungevaty.tables.table import YES_OR_NO, Table, TableSource, read_table, write_table

COLUMNS = (
    *("scan_id", "patient_id", "path", "series_uid", "split", "event", "days", "died"),
    *("lobe", "side", "mask", "mask_scheme", "nodules", "files", "fallbacks", "series_note"),
)
SPLITS = ("train", "dev", "test")
SPLIT_SPELLINGS = {"training": "train", "val": "dev", "valid": "dev", "validation": "dev"}
MAX_DAYS = 100 * DAYS_PER_YEAR
DEATH_SPELLING = "(?!.*cause).*(death|(?<!stu)died|deceased|mortality|vitalstatus).*|(is)?dead|dod"  # a column name

SIDES = {name: side for side in Side for name in (side.name.lower(), side.name[0].lower(), str(side.value))}
LOBES = {
    name: lobe
    for lobe, short in zip(Lobe, ("lul", "lll", "rul", "rml", "rll"), strict=True)
    for name in (lobe.name.lower(), short, str(lobe.value))
}


def read_manifest(path: TableSource, mask_scheme: MaskScheme = MaskScheme.BINARY) -> list[Scan]:
    """Read one Scan a row. Relative paths start at the manifest. `mask_scheme` is for the rows that declare none."""
    return scans_in(read_table(path, COLUMNS, name="manifest"), mask_scheme)


def scans_in(table: Table, mask_scheme: MaskScheme = MaskScheme.BINARY) -> list[Scan]:
    if not len(table):
        raise InputError(f"{table.path} lists no scans.")
    name = next((column for column in ("scan_id", "series_uid", "path") if column in table), "scan_id")
    scan_ids = table.ids(name, unique=True).tolist()
    patient_ids, series_uids = table.text("patient_id").tolist(), table.text("series_uid").tolist()
    splits = read_splits(table).tolist()
    events, days, deaths = (column.tolist() for column in read_outcomes(table))
    lobes, sides = table.choices("lobe", LOBES, optional=True), table.choices("side", SIDES, optional=True)
    crossed = [bool(lobe and side and lobe.side != side) for lobe, side in zip(lobes, sides, strict=True)]
    table.reject(crossed, "the lobe is not on the side given", "lobe")
    schemes = table.choices("mask_scheme", {scheme.value: scheme for scheme in MaskScheme}, optional=True)
    paths, masks, nodules = (_paths(table, column) for column in ("path", "mask", "nodules"))
    lists, fallbacks, notes = _paths(table, "files"), _paths(table, "fallbacks"), table.text("series_note").tolist()
    table.reject([bool(file and not _is_file(file)) for file in lists], "the list of files is missing", "files")
    extras = {column: table.text(column).tolist() for column in table.columns if column not in COLUMNS}
    return [
        Scan(
            scan_id,
            paths[row],
            patient_ids[row],
            series_uids[row],
            files=_read_file_list(file) if (file := lists[row]) else (),
            mask=masks[row],
            mask_scheme=schemes[row] or mask_scheme,
            nodules=nodules[row],
            split=splits[row],
            outcome=Outcome(events[row], days[row], deaths[row]) if days[row] >= 0 else None,
            lobe=lobes[row],
            side=sides[row] or (lobe.side if (lobe := lobes[row]) else None),
            extra={column: values[row] for column, values in extras.items()},
            fallbacks=_read_file_list(file) if (file := fallbacks[row]) and _is_file(file) else (),
            series_note=notes[row],
        )
        for row, scan_id in enumerate(scan_ids)
    ]


def read_outcomes(table: Table) -> tuple[NDArray[np.bool_], NDArray[np.float64], NDArray[np.bool_]]:
    """Return `event`, `days` and `died`. Days are NaN in the rows that have no outcome.

    A death after the diagnosis did not end the follow-up, so it does not count as `died`.
    """
    if "event" in table or "days" in table:
        table.require("event", "days")
    events = np.array(table.choices("event", YES_OR_NO, optional=True), dtype=float)
    days = table.numbers("days", 0, MAX_DAYS, optional=True)
    table.reject(np.isnan(events) != np.isnan(days), "only one of event and days is given")
    died = np.array(table.choices("died", YES_OR_NO, optional=True), dtype=float)
    return events == 1, days, (died == 1) & (events == 0)


def read_splits(table: Table, patient_column: str = "patient_id") -> "pd.Series[str]":
    """Return `split`, having checked that no patient is in two."""
    splits, patients = split_names(table.text("split")), table.text(patient_column)
    pairs = pd.DataFrame({"patient": patients, "split": splits})[(patients != "") & (splits != "")].drop_duplicates()
    torn = pairs["patient"][pairs["patient"].duplicated()]
    table.reject(patients.isin(torn), "a patient is in more than one split", patient_column)
    return splits


def split_names(cells: "pd.Series[str]") -> "pd.Series[str]":
    return cells.str.lower().replace(SPLIT_SPELLINGS)


def _paths(table: Table, column: str) -> list[Path | None]:
    folder, cells = table.path.absolute().parent, table.text(column).tolist()
    paths = {cell: folder / os.path.expanduser(cell) for cell in set(cells) if cell}  # noqa: PTH111 (Path's raises)
    return [paths.get(cell) for cell in cells]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path's raises for an overlong name or a closed folder)


def _read_file_list(path: Path) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(path.read_bytes())))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not the list of files that `lungevaty inspect` writes.") from error


def write_manifest(path: Path, scans: Iterable[Scan]) -> None:
    """Write the columns that some scan fills. Paths under the manifest's folder are relative, so it can be moved."""
    prefix = f"{path.absolute().parent}{os.sep}"

    def shown(file: Path | None) -> str:
        return str(file.absolute()).removeprefix(prefix) if file else ""

    scans = list(scans)
    deaths_known = any(scan.outcome and scan.outcome.died for scan in scans)
    rows = [
        {
            **scan.extra,
            "scan_id": scan.scan_id,
            "patient_id": scan.patient_id,
            "path": shown(scan.path),
            "series_uid": scan.series_uid,
            **label_cells(scan),
            "died": str(int(scan.outcome.died)) if scan.outcome and deaths_known else "",
            "mask": shown(scan.mask),
            "mask_scheme": scan.mask_scheme.value if scan.mask else "",
            "nodules": shown(scan.nodules),
            "files": shown(_write_file_list(path, scan.files)) if scan.files else "",
            "fallbacks": shown(_write_file_list(path, scan.fallbacks)) if scan.fallbacks else "",
            "series_note": scan.series_note,
        }
        for scan in scans
    ]
    frame = pd.DataFrame(rows, columns=None if rows else COLUMNS, dtype=str).fillna("")
    filled = [column for column in COLUMNS if column in COLUMNS[:4] or (frame[column] != "").any()]
    write_table(path, frame[filled + [column for column in frame.columns if column not in COLUMNS]])


def _write_file_list(manifest: Path, files: tuple[str, ...]) -> Path:
    """Keep a series' file names beside the manifest, since hundreds of them do not fit in a cell."""
    content = json.dumps(files, indent=0)
    target = manifest.with_suffix(".files") / f"{hashlib.sha256(content.encode()).hexdigest()[:16]}.json"
    write_text(target, content)
    return target
