"""Reading what an adapted model needs beside the scores: the order of a patient's scans, and clinical columns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungevaty.core.calibration import log_odds
from lungevaty.core.options import DateOrder
from lungevaty.core.outcome import DAYS_PER_YEAR
from lungevaty.core.risk_inputs import PLCO, Floats, History, score_level
from lungevaty.tables.clinical import answers_in, plco_risks
from lungevaty.tables.column_names import with_our_names
from lungevaty.tables.dates import read_dates
from lungevaty.tables.files import column_key
from lungevaty.tables.matching import match_rows, reject_near_matches
from lungevaty.tables.prediction_rows import SCORES
from lungevaty.tables.table import NO_VALUE, YES_OR_NO, Table

MAX_SCREEN = 100
_AGE_SLACK_YEARS = 5  # de-identification may round ages

# "none" is left out: it is an answer, as in none, mild or severe. SAS writes a missing value as a dot and a letter.
_UNKNOWN = "|".join([*(word for word in NO_VALUE if word != "none"), r"unknown|missing|#n/a|[-?.]|\.[a-z]"])
_SAME_WORDS = {word: str(int(meaning)) for word, meaning in YES_OR_NO.items()} | {"female": "f", "male": "m"}


def scores_in(table: Table) -> Floats:
    """Return (scans, 6) scores, with a row of NaN for a scan that was not scored."""
    status = table.text("status").str.lower()
    scored = ((status == "scored") | ((status == "") & (table.text(SCORES[0]) != ""))).to_numpy()
    scores = np.full((len(table), len(SCORES)), np.nan)
    if scored.any():
        scores[scored] = np.column_stack([table.where(scored).numbers(column, 0, 1) for column in SCORES])
    return scores


class Records:
    """What the tables say of each scan. A column comes from the first side table that fills it, or else the scans'."""

    def __init__(self, scans: Table, sides: Sequence[Table] = (), date_order: DateOrder | None = None) -> None:
        self.scans, self.date_order = with_our_names(scans), date_order
        self.sides = [
            (with_our_names(side), match_rows(side, scans, date_order=date_order, partial=True).rows) for side in sides
        ]
        self._sources = [*self.sides, (self.scans, np.arange(len(scans)))]

    def __contains__(self, column: str) -> bool:
        return any(column in table for table, _ in self._sources)

    def require_matches(self) -> None:
        for side, rows in self.sides:
            if (rows < 0).all():
                match_rows(side, self.scans, date_order=self.date_order)  # raises with the cause

    def numbers(self, column: str) -> Floats:
        """Return NaN where the value is missing. PLCOm2012 comes as log-odds, from its column or from its questions."""
        if column == PLCO:
            return log_odds(self._numbers(PLCO, 0, 1) if PLCO in self else self._plco())
        return self._numbers(column)

    def words(self, column: str) -> NDArray[np.str_]:
        """Return "" where the value is missing, and one spelling for each answer: F, f and female are all f."""
        words = np.full(len(self.scans), "")
        for table, rows in self._having(column):
            codes, cells = pd.factorize(_known(table, column).text(column))
            keys = [column_key(unicodedata.normalize("NFKC", cell)).removesuffix(".0").rstrip(".") for cell in cells]
            spelled = np.array([*(_SAME_WORDS.get(key, key) for key in keys), ""])
            words = np.where(words == "", spelled[np.r_[codes, -1][rows]], words)
        return words

    def days(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the day of each scan or NaN, and whether that is a date and not its yearly screen x 365."""
        return self._days

    @cached_property
    def _days(self) -> tuple[Floats, NDArray[np.bool_]]:
        dated = [
            (read_dates(table, ["scan_date"], self.date_order)[0], rows) for table, rows in self._having("scan_date")
        ]
        dates = self._first_known([(days.to_numpy(), rows) for days, rows in reversed(dated)])
        has_date = ~np.isnan(dates)
        if has_date.all():
            return dates, has_date
        return np.where(has_date, dates, self._numbers("screen", 0, MAX_SCREEN) * DAYS_PER_YEAR), has_date

    def patients(self) -> "pd.Series[str]":
        patients = self.scans.text("patient_id").reset_index(drop=True)
        for table, rows in self.sides:
            patients = patients.mask(patients == "", np.r_[table.text("patient_id").to_numpy(dtype=object), [""]][rows])
        return patients

    def _having(self, column: str) -> list[tuple[Table, NDArray[np.int64]]]:
        return [(table, rows) for table, rows in self._sources if column in table]

    def _numbers(self, column: str, *limits: float) -> Floats:
        return self._first_known(
            [
                (_known(table, column).numbers(column, *limits, optional=True), rows)
                for table, rows in self._having(column)
            ]
        )

    def _first_known(self, sources: Sequence[tuple[NDArray[Any], NDArray[np.int64]]]) -> Floats:
        merged = np.full(len(self.scans), np.nan)
        for values, rows in sources:
            merged = np.where(np.isnan(merged), np.r_[values, np.nan][rows], merged)
        return merged

    def _plco(self) -> Floats:
        people = pd.DataFrame()
        for table, rows in self._sources:
            answers = answers_in(table).reset_index(drop=True).reindex(rows).reset_index(drop=True)
            people = answers if people.empty else people.fillna(answers)
        return plco_risks(people).to_numpy().astype(np.float64)


def _known(table: Table, column: str) -> Table:
    """Return the column alone, with every way of writing "unknown" made empty."""
    cells = table.text(column)
    return replace(table, cells=cells.mask(cells.str.lower().str.fullmatch(_UNKNOWN), "").to_frame(column))


def history_in(records: Records, scores: Floats, earlier: Sequence[Table] = ()) -> History:
    """Find each scan's priors among the scans themselves and the `earlier` ones, which the same network scored."""
    own_hashes = set(records.scans.text("model_hash")) - {""}
    parts = [(records, scores)]
    for table in earlier:
        others = Records(table, date_order=records.date_order)
        hashes = table.text("model_hash")
        table.reject(~hashes.isin([*own_hashes, ""]) & bool(own_hashes), "another model made these earlier scores")
        reject_near_matches(others.scans, "patient_id", records.patients(), records.scans.path)
        parts.append((others, scores_in(table)))
    patients = pd.concat([part.patients() for part, _ in parts])
    days, has_date = map(np.concatenate, zip(*(part.days() for part, _ in parts), strict=True))
    days[np.asarray(patients == "") | _shared_by_people(patients, days, [part.scans for part, _ in parts])] = np.nan
    level = score_level(np.vstack([values for _, values in parts]))
    # A date and a screen's number cannot be compared, so they never make a pair.
    return History.of(2 * pd.factorize(patients)[0] + has_date, days, level).where(np.arange(len(scores)))


def _shared_by_people(patients: "pd.Series[str]", days: Floats, tables: Sequence[Table]) -> NDArray[np.bool_]:
    """Mark the scans of an id, such as ANONYMOUS, whose sexes or ages cannot be one person's."""
    sex, age = (np.concatenate([table.text(column).str.lower() for table in tables]) for column in ("sex", "age"))
    facts = pd.DataFrame(
        {
            "is_male": pd.Series(sex).replace(_SAME_WORDS).map({"f": 0, "m": 1}),
            "age": pd.to_numeric(age, errors="coerce"),
            "year": days / DAYS_PER_YEAR,
        }
    ).groupby(patients.to_numpy())
    spread = facts.transform("max") - facts.transform("min")
    return np.asarray((spread["is_male"] > 0) | (spread["age"] > spread["year"] + _AGE_SLACK_YEARS))
