"""What pages say of a scan's row of predictions.csv, and the order of a patient's scans."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path, PurePath
from typing import NamedTuple, Self

from lungevaty.core.prediction import as_percent
from lungevaty.core.reasons import Caution
from lungevaty.tables.prediction_rows import CLINICAL_TEXT, RISK_INPUTS, RISKS, SCORES, Row

_ROUND_COLUMNS = ("screen_timepoint", "screen", "round")


class Round(NamedTuple):
    """One scan of a patient."""

    row: Row
    record: Path  # which a refused scan does not have
    link: str = ""  # to its own page


@dataclass(frozen=True)
class Result:
    """The only way from a row to a page, so a page is up to date if this has not changed."""

    scan_id: str
    patient_id: str
    date: str
    round: str
    round_column: str  # as some count from 0 and some from 1
    accession: str
    source: str
    series_uid: str
    reason: str
    message: str
    warnings: tuple[Caution, ...]
    scores: tuple[float, ...]
    risks: tuple[float, ...]  # NaN for the years that a calibration does not reach
    risk_inputs: tuple[str, ...]
    clinical_text: str
    model_hash: str
    segmenter: str
    precision: str
    version: str

    @classmethod
    def of(cls, row: Row) -> Self:
        def text(column: str) -> str:
            return "" if row.get(column) is None else str(row[column])

        def yearly(columns: list[str]) -> tuple[float, ...]:
            values = tuple(float(text(column) or "nan") for column in columns)
            return () if all(map(math.isnan, values)) else values

        round_column = next(filter(text, _ROUND_COLUMNS), "")
        return cls(
            scan_id=text("scan_id"),
            patient_id=text("patient_id"),
            date=day.isoformat() if (day := _day(text("scan_date"))) else text("scan_date"),
            round=text(round_column),
            round_column=round_column,
            accession=text("accession"),
            source=PurePath(text("source")).name,
            series_uid=text("series_uid"),
            reason=text("reason"),
            message=text("message"),
            warnings=tuple(Caution(code) for code in text("warnings").split(";") if code),
            scores=yearly(SCORES),
            risks=yearly(RISKS),
            risk_inputs=tuple(filter(None, text(RISK_INPUTS).split(";"))),
            clinical_text=text(CLINICAL_TEXT),
            model_hash=text("model_hash"),
            segmenter=text("segmenter"),
            precision=text("precision"),
            version=text("version"),
        )

    @property
    def when(self) -> str:
        return self.date or (f"Round {self.round}" if self.round else "No date")

    @property
    def values(self) -> tuple[float, ...]:
        return self.risks or self.scores

    @property
    def texts(self) -> list[str]:
        return [as_percent(risk) for risk in self.risks] or [f"{score:.3f}" for score in self.scores]


def times_of(results: Sequence[Result]) -> list[tuple[float, ...]] | None:
    """Return keys that put one patient's scans in order of time, or None if that order is not known.

    Rounds break ties between dates, because de-identification may give every scan the same one.
    """
    keys: list[Sequence[float]] = []
    if len(days := [day.toordinal() for result in results if (day := _day(result.date))]) == len(results):
        keys.append(days)
    with suppress(ValueError):
        numbers = [float(result.round) for result in results]
        if len(set(numbers)) == len(numbers) and len({result.round_column for result in results}) == 1:
            keys.append(numbers)
    return list(zip(*keys, strict=True)) or None


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None
