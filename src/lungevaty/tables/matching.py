"""Finding each scan's row in another table, such as another model's scores or clinical answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungevaty.core.errors import InputError
from lungevaty.core.options import DateOrder
from lungevaty.core.scan import Scan
from lungevaty.tables.column_names import with_our_names
from lungevaty.tables.dates import iso_dates, read_dates
from lungevaty.tables.table import NO_VALUE, Table

_IDS = ("scan_id", "series_uid")
_OCCASIONS = ("scan_date", "screen", "round")  # each names a scan together with patient_id
KEY_COLUMNS = (*_IDS, "accession", "patient_id", *_OCCASIONS)


class Matches(NamedTuple):
    rows: NDArray[np.int64]  # for each scan, the position of its row in the table, or -1
    by_patient: NDArray[np.bool_]  # for each scan, whether that row names only the patient


class _Key(NamedTuple):
    column: str
    of_rows: "pd.Series[str]"
    of_scans: "pd.Series[str]"


def table_of_scans(scans: Sequence[Scan], name: str = "the scans") -> Table:
    """Return what `match_rows` needs to know of these scans."""
    rows = [
        {column: scan.extra.get(column, "") for column in ("accession", *_OCCASIONS)}
        | {"scan_id": scan.scan_id, "series_uid": scan.series_uid, "patient_id": scan.patient_id}
        for scan in scans
    ]
    return Table(Path(name), pd.DataFrame(rows, index=range(1, len(rows) + 1), columns=KEY_COLUMNS, dtype=str))


def match_rows(
    table: Table,
    scans: Table,
    *,
    date_order: DateOrder | None = None,
    compared: Sequence[str] | None = None,
    partial: bool = False,
    among: NDArray[np.bool_] | None = None,
) -> Matches:
    """Match by scan id or series, else by accession, else by patient and date, else by patient and round.

    A weaker key never joins a row and a scan that a stronger one tells apart. A row is spread over a patient's scans
    only if it has none of these and is that patient's only row. Rows that claim one scan must agree in the `compared`
    columns, by default all.

    `partial` is for a table about exams, of which `scans` may be any few. Then nothing need match, a row may serve
    another series of its exam, and a scan's row does not depend on the other scans. Only the rows `among` can match.
    """
    whole, scans = with_our_names(table), with_our_names(scans)
    among = np.ones(len(whole), dtype=bool) if among is None else among
    table = whole.where(among)
    require_key(table)
    rows = np.full(len(scans), -1)
    used: list[_Key] = []
    for key in _keys(table, scans, date_order):
        # Which of the stronger keys each row and each scan has, as bits.
        row_has, scan_has = np.zeros(len(table), dtype=int), np.zeros(len(scans), dtype=int)
        for bit, stronger in enumerate(used):
            row_has |= (stronger.of_rows != "").to_numpy() << bit
            scan_has |= (stronger.of_scans != "").to_numpy() << bit
        unmatched = rows < 0
        for has in np.unique(scan_has[unmatched]):
            open_scans = (rows < 0) & (scan_has == has)
            candidates = key.of_rows.where(row_has & has == 0, "")
            rows[open_scans] = _look_up(table, key.column, candidates, key.of_scans[open_scans], compared)
        if key.column == "round":
            for pair in (scans, whole), (whole, scans):
                _check_counted_rounds(*pair, scans.text("patient_id")[unmatched & (rows >= 0)])
        # Ids of which none match belong to another system, and tell nothing apart.
        if key.column == "accession" if partial else key.of_rows[key.of_rows != ""].isin(key.of_scans).any():
            used.append(key)
        if (rows >= 0).all():
            break
    _check_patients(table, rows, scans)
    by_patient = np.zeros(len(scans), dtype=bool)
    if (rows < 0).any():
        spread = _rows_of_patients(table, scans, compared)
        by_patient = (rows < 0) & (spread >= 0)
        rows = np.where(by_patient, spread, rows)
    if not partial and (rows < 0).all():
        raise InputError(_why_nothing_matches(table, scans))
    return Matches(np.append(np.flatnonzero(among), -1)[rows], by_patient)


def require_key(table: Table) -> str:
    """Return the column that best names the table's rows."""
    for column in (*_IDS, "accession", "patient_id"):
        if column in table:
            table.reject_rounded(column)
            return column
    raise InputError(
        f"{table.path} has no scan_id, series_uid, accession or patient_id. Name one, as in --column scan_id=NAME. "
        f"Its columns are: {', '.join(table.columns[:30])}."
    )


def row_names(table: Table) -> "pd.Series[str]":
    """Return what each row calls its scan: an id or, without one, the patient and the date or round."""
    column = require_key(table)
    names = table.text(column)
    for occasion in _OCCASIONS if column == "patient_id" else ():
        names = (names + " " + table.text(occasion)).str.strip()
    return names


def _keys(table: Table, scans: Table, date_order: DateOrder | None) -> Iterator[_Key]:
    """Yield the keys that both tables have, strongest first. A weaker one is read only if it is needed."""
    pairs = [(theirs, ours) for theirs in _IDS for ours in _IDS if theirs in table and ours in scans]

    def matching(pair: tuple[str, str]) -> int:
        ids = table.text(pair[0])
        return int((ids.isin(scans.text(pair[1])) & (ids != "")).sum())

    pairs.sort(key=matching, reverse=True)
    for theirs, ours in [*pairs[:1], *filter(matching, pairs[1:]), ("accession", "accession")]:
        if theirs in table and ours in scans:
            table.reject_rounded(theirs)
            reject_near_matches(table, theirs, scans.text(ours), scans.path)
            yield (
                _accessions(table, scans)
                if theirs == "accession"
                else _Key(theirs, table.text(theirs), scans.text(ours))
            )
    for column in _OCCASIONS:
        if all((_filled(each, name) != "").any() for each in (table, scans) for name in (column, "patient_id")):
            reject_near_matches(table, "patient_id", scans.text("patient_id"), scans.path)
            theirs_at, ours_at = (_occasions(each, column, date_order) for each in (table, scans))
            if column == "round" and (theirs_at == "0").any() and not (ours_at == "0").any():
                table.reject(theirs_at == "0", f"round counts from 0 here, but from 1 in {scans.path}")
            yield _Key(column, _with_patient(table, theirs_at), _with_patient(scans, ours_at))


def _check_counted_rounds(dated: Table, other: Table, patients: "pd.Series[str]") -> None:
    """`inspect` counts a patient's dates from 1, so its round 1 is a later one if the export lacks some rounds."""
    ours, theirs = (pd.to_numeric(_occasions(each, "round", None), errors="coerce") for each in (dated, other))
    rounds = ours[_filled(dated, "scan_date") != ""].groupby(dated.text("patient_id")).agg(["min", "max", "nunique"])
    is_counted = (rounds["min"] == 1) & (rounds["max"] == rounds["nunique"]) & rounds.index.isin(patients)
    other.reject(
        theirs > other.text("patient_id").map(rounds["max"][is_counted]),
        f"this patient has fewer rounds in {dated.path}, so the numbers may not agree. Add a scan_date or accession "
        "column, or remove the later rounds if those are the ones that are missing",
        "round",
    )


def _accessions(table: Table, scans: Table) -> _Key:
    """De-identification may give several patients one accession, which then counts only together with the patient."""
    theirs, ours = _filled(table, "accession"), _filled(scans, "accession")
    patients = scans.text("patient_id")
    counts = patients[(ours != "") & (patients != "")].groupby(ours).nunique()
    shared = counts.index[counts > 1]
    unnamed = np.all([table.text(column) == "" for column in (*_IDS, "patient_id")], axis=0)
    problem = f"{scans.path} gives this accession to several patients. Add a patient_id column"
    table.reject(np.asarray(theirs.isin(shared) & unnamed), problem, "accession")
    theirs, ours = (
        each.mask(each.isin(shared), _with_patient(of, each)) for each, of in ((theirs, table), (ours, scans))
    )
    return _Key("accession", theirs, ours)


def _filled(table: Table, column: str) -> "pd.Series[str]":
    values = table.text(column)
    return values.mask(values.str.lower().isin(NO_VALUE), "")


def _occasions(table: Table, column: str, date_order: DateOrder | None) -> "pd.Series[str]":
    if column == "scan_date":
        return iso_dates(read_dates(table, [column], date_order)[0])
    return _filled(table, column).str.lower().str.replace(r"^t?0*([0-9]+)(?:\.0+)?$", r"\1", regex=True)


def _with_patient(table: Table, occasions: "pd.Series[str]") -> "pd.Series[str]":
    patients = table.text("patient_id")
    return (patients + "\n" + occasions).where((patients != "") & (occasions != ""), "")


def _look_up(
    table: Table, column: str, keys: "pd.Series[str]", wanted: "pd.Series[str]", compared: Sequence[str] | None
) -> NDArray[np.int64]:
    """Return the position of the first row with each wanted key, or -1."""
    keys = keys.where(keys.isin(wanted), "")
    repeated = keys.duplicated(keep=False) & (keys != "")
    if repeated.any():
        rows = table.where(repeated)
        values = pd.DataFrame({name: rows.text(name) for name in compared or table.columns} | {"": keys[repeated]})
        versions = values.drop_duplicates()[""]
        problem = f"{'patient_id with ' * (column in _OCCASIONS)}{column} is repeated, in rows that differ"
        table.reject(keys.isin(versions[versions.duplicated()]), problem, column)
    positions = np.flatnonzero(~keys.duplicated() & (keys != ""))
    return np.append(positions, -1)[pd.Index(keys.iloc[positions]).get_indexer(pd.Index(wanted))]


def _rows_of_patients(table: Table, scans: Table, compared: Sequence[str] | None) -> NDArray[np.int64]:
    patients = table.text("patient_id")
    specific = np.any([_filled(table, column) != "" for column in KEY_COLUMNS if column != "patient_id"], axis=0)
    general = patients.mask(patients.isin(patients[specific]), "")
    if (general != "").any():
        table.reject_rounded("patient_id")
        reject_near_matches(table, "patient_id", scans.text("patient_id"), scans.path)
    return _look_up(table, "patient_id", general, scans.text("patient_id"), compared)


def _check_patients(table: Table, rows: NDArray[np.int64], scans: Table) -> None:
    """A scan that the two tables give to different patients has been matched with someone else's row."""
    own, patients = np.append(loosely(table.text("patient_id")), "")[rows], loosely(scans.text("patient_id"))
    crossed = (own != "") & (patients != "") & (own != patients)
    table.reject(
        np.isin(np.arange(len(table)), rows[crossed]),
        f"{scans.path} gives this scan to another patient. If they use different pseudonyms, drop one table's "
        "patient_id",
        "patient_id",
    )


def _why_nothing_matches(table: Table, scans: Table) -> str:
    given = [name for name in KEY_COLUMNS if (_filled(table, name) != "").any()]
    column = next((name for name in given if name != "patient_id"), "patient_id")
    if column in _OCCASIONS and not table.text("patient_id").isin(scans.text("patient_id")).any():
        column = "patient_id"
    theirs, ours = (next(iter(filter(None, each.text(column))), "") for each in (table, scans))
    if column in _IDS:
        ours = ours or next(iter(scans.text("scan_id")), "")
    found = f"which has {ours!r}" if ours else f"which has no {column}"
    advice = ""
    if column not in (*_IDS, "patient_id") and "patient_id" in given:
        advice = f" To apply each row to all of its patient's scans, remove the column {column}."
    return f"No {column} of {table.path} (such as {theirs!r}) is in {scans.path} ({found}).{advice}"


def reject_near_matches(table: Table, column: str, others: "pd.Series[str]", source: object) -> None:
    """Refuse ids that miss `others` only because a spreadsheet or a typist changed their spelling."""
    ids = table.text(column)
    others = others[others != ""]
    unmatched = ~ids.isin(others) & (ids != "")
    if unmatched.any():
        # 7 and 007 may be two people, as long as each has its own partner.
        near = loosely(ids).isin(loosely(others[~others.isin(ids)]))
        problem = (
            f"{column} matches {source} only if leading zeros, a trailing .0 and letter case are ignored. "
            "Export the ids as text, spelled the same in both"
        )
        table.reject(np.asarray(unmatched & near), problem, column)


def loosely(ids: "pd.Series[str]") -> "pd.Series[str]":
    return ids.str.lower().str.replace(r"^([0-9]+)\.0$", r"\1", regex=True).str.replace(r"^0+(.)", r"\1", regex=True)
