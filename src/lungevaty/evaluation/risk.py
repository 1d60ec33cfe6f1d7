"""Risks for scans that are already scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lungevaty.core.adaptation import Adaptation
from lungevaty.core.errors import InputError, ModelError
from lungevaty.core.options import DateOrder
from lungevaty.core.prediction import OWN_MASK
from lungevaty.core.reasons import Caution
from lungevaty.core.risk_inputs import Floats
from lungevaty.evaluation.prediction_files import Predictions, named_sources, open_table, warned_of, with_named_outputs
from lungevaty.models.card import ModelCard
from lungevaty.models.card_file import read_card
from lungevaty.models.sources import ModelSource, locate, outline_of
from lungevaty.store.embeddings import read_embedding
from lungevaty.store.seen_patients import patients_seen_by
from lungevaty.tables.clinical import read_clinical
from lungevaty.tables.column_names import Renames, pairs_of
from lungevaty.tables.prediction_rows import CLINICAL_TEXT, SCORES
from lungevaty.tables.risks import EmbeddingOf, risks_for
from lungevaty.tables.scan_facts import scores_in
from lungevaty.tables.table import Table, TableSource, refuse_overwriting, write_table

Embeddings = Path | str | Mapping[str, ArrayLike]  # the folder that `predict` wrote to, or vectors by scan id


@dataclass(frozen=True, eq=False)
class RiskTable:
    table: pd.DataFrame = field(repr=False)  # the predictions, with risks
    notes: list[str]


def risk(
    predictions: TableSource,
    model: ModelSource,
    out: Path | str | None = None,
    *,
    clinical: TableSource | None = None,
    priors: Predictions = (),
    embeddings: Embeddings | None = None,
    columns: Renames = (),
    date_order: DateOrder | None = None,
) -> RiskTable:
    """Apply a calibrated or adapted model to its network's predictions, and write them to the file `out` if given.

    `priors` are the predictions of earlier runs. Embeddings are looked for beside the predictions.
    """
    if out is not None:
        refuse_overwriting(Path(out), predictions, clinical, *named_sources(priors).values())
    members = locate(model)
    card, model_hash = _card_of(members)
    if card.calibration is None:
        raise ModelError(
            f"{members[0]} is not calibrated. Make a model with `lungevaty calibrate` or `lungevaty adapt`."
        )
    table = open_predictions(predictions, columns)
    answers = None if clinical is None else read_clinical(clinical, columns)
    if unknown := [theirs for _, theirs in pairs_of(columns) if theirs not in table and theirs not in (answers or ())]:
        raise InputError(f"--column: no table has a column named {unknown[0]}.")
    notes, earlier = check_model_hash(table, model_hash), open_priors(priors, columns, model_hash)
    _check_text(table, card)
    notes += _unread(card, answers is not None, bool(earlier))

    embedding_of = embedding_source(predictions, embeddings)
    risks = risks_for(
        card.calibration,
        table,
        clinical=answers,
        earlier=earlier,
        embedding_of=embedding_of,
        date_order=date_order,
        must_match=True,
    )
    scores = scores_in(table)
    scored, seen, patients = ~np.isnan(scores[:, 0]), patients_seen_by(members), table.text("patient_id")
    marks = {
        Caution.SYNTHETIC_MODEL: card.synthetic,
        Caution.OTHER_SEGMENTER: ~table.text("segmenter").isin(["", OWN_MASK, card.segmenter.value]),
        Caution.TRAINED_ON: patients.isin(seen.trained_on) | warned_of(table, Caution.TRAINED_ON),
        Caution.CALIBRATED_ON: patients.isin(seen.calibrated_on),
    }
    marked = {caution: scored & np.asarray(rows) for caution, rows in marks.items()}
    notes += [
        f"{rows.sum():,} scans are marked {caution}. {caution.explanation}"
        for caution, rows in marked.items()
        if rows.any()
    ]
    rows = risks.added_to(with_warnings(scored_frame(table, scores), marked)).reset_index(drop=True)
    if out is not None:
        write_table(Path(out), rows)
    return RiskTable(rows, [*notes, *risks.notes])


def _card_of(members: Sequence[Path]) -> tuple[ModelCard, str]:
    if len(members) > 1:
        raise ModelError("An ensemble has no calibration until `lungevaty calibrate` has made one folder of it.")
    if outline_of(members[0]).published is None:
        return read_card(members[0])
    from lungevaty.models.folder import open_model  # here, as only published weights need torch

    stored = open_model(members)
    return stored.card, stored.model_hash


def made_with_text(predictions: Table, rows: ArrayLike) -> bool | None:
    """Say whether the network had clinical text for most of these rows, or for none. Other tables do not tell."""
    told = predictions.text(CLINICAL_TEXT).to_numpy()[np.asarray(rows)] != ""
    if told.any():
        return True if told.mean() > 0.5 else None
    return False if told.size and "model_hash" in predictions else None


def _check_text(predictions: Table, card: ModelCard) -> None:
    if card.calibrated_with_text is False:
        problem = "this score was made with clinical text, and the model was calibrated without. Score it again"
        predictions.reject(predictions.text(CLINICAL_TEXT) != "", problem)
    elif card.calibrated_with_text and made_with_text(predictions, predictions.text("score_1") != "") is False:
        raise InputError(
            f"{predictions.path} was made without clinical text, and the model was calibrated with it. "
            "Run `predict` with --clinical."
        )


def _unread(card: ModelCard, clinical: bool, priors: bool) -> list[str]:
    adapted = card.calibration if isinstance(card.calibration, Adaptation) else None
    unread = {
        "--clinical": clinical and not (adapted and adapted.uses_columns),
        "--priors": priors and not (adapted and adapted.uses_priors),
    }
    return [f"{option} was ignored, as this model has no such input." for option in unread if unread[option]]


def open_predictions(source: TableSource, columns: Renames, name: str = "predictions") -> Table:
    (table,), _ = with_named_outputs({name: open_table(source, columns, name)}, columns)
    table.require(*SCORES)
    return table


def open_priors(sources: Predictions, columns: Renames, model_hash: str) -> list[Table]:
    tables = [open_predictions(source, columns, "priors") for source in named_sources(sources).values()]
    for table in tables:
        check_model_hash(table, model_hash)
    return tables


def check_model_hash(predictions: Table, model_hash: str) -> list[str]:
    """Raise if another model made these predictions. Return a note if they do not say."""
    hashes = set(predictions.text("model_hash")) - {""}
    if others := sorted(hashes - {model_hash}):
        raise InputError(
            f"{predictions.path} was made by another model (hash {others[0]}, not {model_hash}). "
            "Name the model that made it, or run `lungevaty predict` with this one."
        )
    return [] if hashes else ["The predictions carry no model_hash, so nothing confirms that this model made them."]


def embedding_source(predictions: TableSource, embeddings: Embeddings | None) -> EmbeddingOf | None:
    if isinstance(embeddings, Mapping):
        return lambda scan_id: np.asarray(embeddings[scan_id], dtype=np.float32) if scan_id in embeddings else None
    if embeddings is not None:
        return partial(read_embedding, Path(embeddings))
    return None if isinstance(predictions, pd.DataFrame) else partial(read_embedding, Path(predictions).parent)


def scored_frame(predictions: Table, scores: Floats) -> pd.DataFrame:
    """Return the table as text, but for its scores."""
    numbers = dict(zip(SCORES, scores.T, strict=True))
    cells = {name: numbers[name] if name in numbers else predictions.text(name) for name in predictions.columns}
    return pd.DataFrame(cells)


def with_warnings(rows: pd.DataFrame, marks: Mapping[Caution, ArrayLike]) -> pd.DataFrame:
    """Give each of these warnings to exactly the rows that it marks, and keep the others."""
    warnings = rows["warnings"] if "warnings" in rows else pd.Series("", index=rows.index)
    others = {cell: ";".join(code for code in cell.split(";") if code not in marks) for cell in warnings.unique()}
    warnings = warnings.map(others)
    for caution, marked in marks.items():
        warnings = warnings.mask(np.broadcast_to(marked, len(rows)), warnings + f";{caution}")
    return rows.assign(warnings=warnings.str.lstrip(";"))
