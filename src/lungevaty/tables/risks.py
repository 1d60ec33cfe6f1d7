"""From rows of scores to risks. `predict`, `serve`, `Model.predict` and `risk` all get theirs here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungevaty.core.adaptation import Adaptation
from lungevaty.core.calibration import AnyCalibration
from lungevaty.core.options import DateOrder
from lungevaty.core.risk_inputs import Category, Floats, Number, ScanFacts
from lungevaty.tables.prediction_rows import RISK_INPUTS, RISKS, Row
from lungevaty.tables.scan_facts import Records, history_in, scores_in
from lungevaty.tables.table import Table, read_table

EmbeddingOf = Callable[[str], NDArray[np.float32] | None]  # by scan id


@dataclass(frozen=True, eq=False)
class Risks:
    values: Floats  # (scans, 6), NaN for a scan without scores and for a year that is not calibrated
    inputs: NDArray[np.object_] | None = None  # only from an adapted model
    notes: Sequence[str] = ()  # which inputs scans lacked, in counts

    def cells(self) -> dict[str, list[Any]]:
        """Return each column as plain JSON values."""
        return {str(name): [None if pd.isna(cell) else cell for cell in cells] for name, cells in self._frame().items()}

    def _frame(self) -> pd.DataFrame:
        """Keep seven digits, as the scores do."""
        scale = 10 ** (6 - np.floor(np.log10(self.values.clip(min=1e-16))))
        cells = pd.DataFrame(np.round(self.values * scale) / scale, columns=RISKS)
        return cells if self.inputs is None else cells.assign(**{RISK_INPUTS: self.inputs})

    def added_to(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows with these risks after their scores, in place of any that they had."""
        rows = rows.drop(columns=[*RISKS, RISK_INPUTS], errors="ignore")
        after = list(rows.columns).index("score_6") + 1
        cells = self._frame().set_axis(rows.index)
        return pd.concat([rows.iloc[:, :after], cells, rows.iloc[:, after:]], axis="columns")


def risks_for(
    calibration: AnyCalibration,
    scans: Table | pd.DataFrame,
    *,
    clinical: Table | None = None,
    earlier: Sequence[Table] = (),
    embedding_of: EmbeddingOf | None = None,
    date_order: DateOrder | None = None,
    must_match: bool = False,
) -> Risks:
    """Return the risks of rows like those of predictions.csv.

    Only an adapted model reads more than the scores. It finds priors among `scans` and `earlier`, and its columns in
    `clinical` or else in `scans`. A cell that it cannot read is an InputError also in a row that has no scores yet.
    With `must_match`, so is a clinical table that matches no scan.
    """
    table = scans if isinstance(scans, Table) else read_table(scans, name="the scans")
    scores = scores_in(table)
    scored = ~np.isnan(scores[:, 0])
    risks = np.full(scores.shape, np.nan)
    if not isinstance(calibration, Adaptation):
        risks[scored] = calibration.risks(scores[scored])
        return Risks(risks)

    records = Records(table, [] if clinical is None else [clinical], date_order)
    if must_match:
        records.require_matches()
    read = {Number: records.numbers, Category: records.words}
    ids = zip(table.text("scan_id").tolist(), scored, strict=True)
    facts = ScanFacts(
        scores,
        history_in(records, scores, earlier) if calibration.uses_priors else None,
        {each.name: read[type(each)](each.name) for each in calibration.inputs if isinstance(each, Number | Category)},
        (embedding_of(scan_id) if embedding_of and has_scores else None for scan_id, has_scores in ids),
    )
    terms = {each.name: each.terms(facts)[scored] for each in calibration.inputs}
    inputs = np.full(len(scores), "", dtype=object)
    risks[scored], inputs[scored] = calibration.risks_given(scores[scored], terms)
    return Risks(risks, inputs, list(_notes(records, facts, terms, scored, calibration)))


def risks_of_scan(
    calibration: AnyCalibration,
    row: Row,
    *,
    clinical: Table | None = None,
    earlier: Sequence[Row] = (),
    embedding: NDArray[np.float32] | None = None,
) -> Row:
    """Return the risk cells of one row. `earlier` may hold any rows: only the patient's earlier scans count."""
    others = [read_table(pd.DataFrame(list(earlier)), name="the earlier scans")] if earlier else []
    risks = risks_for(
        calibration, pd.DataFrame([row]), clinical=clinical, earlier=others, embedding_of=lambda _: embedding
    )
    return {column: cells[0] for column, cells in risks.cells().items()}


def _notes(
    records: Records, facts: ScanFacts, terms: dict[str, Floats], scored: NDArray[np.bool_], adaptation: Adaptation
) -> Iterator[str]:
    def share(scans: NDArray[np.bool_]) -> str:
        return f"{scans.sum():,} of {scored.sum():,} scans"

    for each in adaptation.inputs:
        lacking = np.isnan(terms[each.name][:, 0])
        if isinstance(each, Number | Category):
            values = facts.columns[each.name][scored]
            if (strange := lacking & (~np.isnan(values) if isinstance(each, Number) else values != "")).any():
                known = "{:g} to {:g}".format(*each.plausible) if isinstance(each, Number) else ", ".join(each.levels)
                yield f"{share(strange)} get a risk without {each.name}: the model knows only the values {known}."
            lacking &= ~strange
            how = "Give it with --clinical."
        elif each.kind == "priors":
            unplaced = np.isnan(records.days()[0]) | np.asarray(records.patients() == "")
            later = ~np.isin(records.words("screen"), ["", "0"]) | ~np.isin(records.words("round"), ["", "0", "1"])
            lacking &= (unplaced | later)[scored]  # a first scan has none to miss
            how = (
                "Priors need a scan_date, a patient_id whose scans agree in sex and age, and the earlier scores, in "
                "this table or in --priors."
            )
        else:
            how = "`predict --embeddings` writes them, into a folder beside predictions.csv."
        if lacking.any():
            yield f"{share(lacking)} get a risk without {each.name}, for lack of data. {how}"
