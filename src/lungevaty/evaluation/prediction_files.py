"""Reading any model's predictions: ours, the formats of LungEvaty's authors, or a table with named columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lungevaty.core.errors import InputError
from lungevaty.core.outcome import YEARS
from lungevaty.core.reasons import Caution
from lungevaty.metrics.follow_up import Forecast, Mask
from lungevaty.metrics.horizon import ALL_YEARS
from lungevaty.metrics.lung_rads import RANKS
from lungevaty.tables import lung_rads
from lungevaty.tables.column_names import KEY_SPELLINGS, Renames, pairs_of, with_our_names
from lungevaty.tables.files import cells_of, read_utf8
from lungevaty.tables.matching import KEY_COLUMNS, require_key
from lungevaty.tables.prediction_rows import PROVENANCE, RISK_INPUTS, RISKS, SCORES
from lungevaty.tables.table import NO_VALUE, YES_OR_NO, Table, TableSource, read_table

Predictions = TableSource | Sequence[TableSource] | Mapping[str, TableSource]  # a mapping names the models

OUTPUTS = ("score", *SCORES, *RISKS)
MADE_WITH = (*PROVENANCE, RISK_INPUTS)
NAMEABLE = (*KEY_COLUMNS, *OUTPUTS, "lung_rads", "event", "days", "died", "y", "time_at_event", "split")

_SPELLINGS = KEY_SPELLINGS | {"y": "label", "lung_rads": lung_rads.SPELLING}
_SPELLINGS |= {f"score_{year}": f"probyr?{year}" for year in ALL_YEARS}
_HEADER_NAMES = ("pid", "mrn", "series", "accession_number", "exam_date", "study_date", "lungrads")


@dataclass(frozen=True, eq=False)
class PredictionFile:
    table: Table
    id_column: str  # patient_id if the table names no scan
    scored: Mask  # false for a refused scan
    reasons: "pd.Series[str]"  # why it was refused
    forecast: Forecast
    model_hash: str
    categories: "pd.Series[str] | None" = None  # if the score is Lung-RADS


def named_sources(predictions: Predictions) -> dict[str, TableSource]:
    """Name each file by its stem or, where stems repeat, by as much of its path as tells it apart."""
    if isinstance(predictions, Mapping):
        return {str(name): source for name, source in predictions.items()}
    sources = [predictions] if isinstance(predictions, Path | str | pd.DataFrame) else list(predictions)
    paths = [Path(f"model_{n}" if isinstance(each, pd.DataFrame) else each) for n, each in enumerate(sources, start=1)]
    parts = [path.resolve().with_suffix("").parts for path in paths]
    if len(set(parts)) < len(parts):
        raise InputError("Each predictions file needs a name of its own, apart from its suffix.")
    names = []
    for path, own in zip(paths, parts, strict=True):
        depth = next(n for n in range(1, len(own) + 1) if [other[-n:] for other in parts].count(own[-n:]) == 1)
        names.append("/".join([*own[-depth:-1], path.stem]))
    return dict(zip(names, sources, strict=True))


def open_table(source: TableSource, renames: Renames, name: str) -> Table:
    """Read predictions or outcomes, with every column under our name except the outputs that `renames` names."""
    pairs = pairs_of(renames)
    if isinstance(source, Path | str) and Path(source).suffix.lower() == ".json":
        table = _read_records(Path(source))
    else:
        table = read_table(source, {*NAMEABLE, *_HEADER_NAMES, *(theirs for _, theirs in pairs)}, name=name)
    if not len(table):
        raise InputError(f"{table.path} has no rows.")
    if "cancer_risk" in table and not any(column in table for column in OUTPUTS):
        table = _with_yearly_scores(table)
    return with_our_names(table, [pair for pair in pairs if pair[0] not in OUTPUTS], _SPELLINGS)


def with_named_outputs(tables: Mapping[str, Table], renames: Renames) -> tuple[list[Table], list[str]]:
    """Apply the names of score and risk columns, and return notes on the models whose own scores that replaces.

    Predictions pass a manifest's columns through, so several files may hold the named column. It is then meant for
    those that have no scores otherwise, or else for those that are not ours.
    """

    def standing(table: Table) -> int:
        return ("model_hash" in table) + any(_filled(table, column) for column in OUTPUTS)

    meant: dict[str, dict[str, str]] = {name: {} for name in tables}
    for ours, theirs in pairs_of(renames):
        holders = {name: standing(table) for name, table in tables.items() if theirs in table and ours in OUTPUTS}
        lowest = min(holders.values(), default=0)
        chosen = [name for name, rank in holders.items() if rank == lowest]
        if ours in OUTPUTS and not chosen:
            raise InputError(f"--column {ours}={theirs}: no predictions file has a column named {theirs}.")
        if len(chosen) > 1 and lowest and theirs not in OUTPUTS:
            raise InputError(
                f"--column {ours}={theirs} could replace the scores of {' or '.join(chosen)}. "
                "Save that column and the ids as a file of their own."
            )
        for name in chosen:
            meant[name][ours] = theirs

    named, notes = [], []
    for name, table in tables.items():
        own = [column for column in OUTPUTS if _filled(table, column)]
        years = {column.partition("_")[2] for column in meant[name]}
        replaced = any("" in years or column.partition("_")[2] in ("", *years) for column in own)
        table = with_our_names(table, meant[name], {})
        if replaced and not set(meant[name].values()) <= set(OUTPUTS):
            stale = [column for column in (*OUTPUTS, *MADE_WITH) if column not in meant[name]]
            table = replace(table, cells=table.cells.drop(columns=stale, errors="ignore"))
            notes.append(f"{name} is scored by {', '.join(meant[name].values())}, in place of its own scores.")
        elif replaced and "score" in meant[name]:
            table = replace(table, cells=table.cells.drop(columns=SCORES, errors="ignore"))
        named.append(table)
    return named, notes


def is_synthetic(table: Table) -> bool:
    warned = warned_of(table, Caution.SYNTHETIC_MODEL).any()
    return bool(warned) or any(YES_OR_NO.get(value.lower()) for value in table.text("synthetic").unique())


def warned_of(table: Table, code: str) -> Mask:
    return table.text("warnings").str.contains(rf"\b{code}\b").to_numpy()


def predictions_in(table: Table) -> PredictionFile:
    id_column = require_key(table)
    scored, reasons = np.asarray(table.text("status").str.lower() != "refused"), table.text("reason")
    rows = table.where(scored)
    if not len(rows):
        raise InputError(f"Every scan in {table.path} was refused.")
    given = [column for column in OUTPUTS if _filled(rows, column)]
    if not given and not _filled(rows, "lung_rads"):
        raise InputError(
            f"{table.path} has no values under score_1..6, risk_1..6, score or lung_rads. Name its columns, as in "
            f"--column score_1=NAME. They are: {', '.join(table.columns[:30])}."
        )
    hashes = rows.text("model_hash")
    rows.reject(hashes != hashes.iloc[0], "model_hash differs from the first row's, so the file mixes models")
    scores, risks = np.full((2, len(table), YEARS), np.nan)
    if not given or _is_lung_rads(rows, given[0]):
        categories = lung_rads.read_categories(rows, given[0] if given else "lung_rads")
        categories = categories.reindex(table.cells.index, fill_value="")
        ranks = categories.map(RANKS).to_numpy(dtype=float)
        years = [not given or "score" in given or column in given for column in SCORES]
        scores[:, years] = ranks[:, None]
        reasons = reasons.mask(scored, "no category").mask(categories == lung_rads.INCOMPLETE, "Lung-RADS 0")
        return PredictionFile(table, id_column, ~np.isnan(ranks), reasons, Forecast(scores, risks), "", categories)
    for index, (score, risk) in enumerate(zip(SCORES, RISKS, strict=True)):
        if risk in given:
            scores[scored, index] = risks[scored, index] = rows.numbers(risk, 0, 1)
        if column := next((column for column in (score, "score") if column in given), None):
            scores[scored, index] = rows.numbers(column)
    return PredictionFile(table, id_column, scored, reasons, Forecast(scores, risks), hashes.iloc[0])


def _filled(table: Table, column: str) -> bool:
    return column in table and not table.text(column).str.lower().isin(NO_VALUE).all()


def _is_lung_rads(table: Table, column: str) -> bool:
    values = table.text(column)
    already_ranked = values.isin(["5", "6"]).any()
    return lung_rads.has_letters(table, column) or (values.equals(table.text("lung_rads")) and not already_ranked)


def _read_records(path: Path) -> Table:
    """Read the authors' JSON. Errors count its records, from 1, as rows."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    try:
        records = json.loads(read_utf8(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold a list of records with pid, series, cancer_risk, y and time_at_event.")
    rows = [{name: "" if value is None else str(value) for name, value in record.items()} for record in records]
    return Table(path, cells_of(pd.DataFrame(rows, dtype=str), path))


def _with_yearly_scores(table: Table) -> Table:
    """Split the authors' list of six numbers. A column of single numbers is left for `--column` to name."""
    lists = table.text("cancer_risk")
    if not lists.str.startswith("[").any():
        return table
    parts = lists.str.strip("[] ").str.split(r"[,\s]+", regex=True)
    table.reject(parts.map(len) != YEARS, f"cancer_risk must be a list of {YEARS} numbers", "cancer_risk")
    scores = pd.DataFrame(parts.tolist(), index=parts.index, columns=SCORES)
    return replace(table, cells=pd.concat([table.cells, scores], axis="columns"))
