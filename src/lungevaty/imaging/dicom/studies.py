"""Grouping files into studies and series by their headers, whatever folders they lie in."""

import os
import pickle
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.header import Header

_HEADERS_IN_MEMORY = 5000


class Stray(NamedTuple):
    """A file that is damaged before it names its series."""

    file: str
    ct: bool  # as far as can be told
    reason: Reason
    message: str


@dataclass
class Series:
    headers: list[Header]
    damaged: list[Stray] = field(default_factory=list)  # CT files in a folder that holds no other CT series
    nearby: list[Stray] = field(default_factory=list)  # the other strays beside it, which count only if it has a hole

    @property
    def uid(self) -> str:
        return self.headers[0].series_uid


@dataclass(frozen=True)
class Study:
    key: str  # the same wherever the files lie, and free of names
    series: list[Series]


class Catalogue:
    """Takes headers in any order and gives them back a study at a time.

    They wait in SQLite's temporary database, which spills into a file that has no name, so memory stays flat.
    """

    def __init__(self) -> None:
        self.files_in: Counter[str] = Counter()  # DICOM files by folder
        self.strays: dict[str, list[Stray]] = defaultdict(list)  # by folder
        self._ct_series_in: dict[str, set[str]] = defaultdict(set)  # by folder; two stand for many
        self._waiting: dict[str, list[Header]] = defaultdict(list)
        self._waiting_count = 0
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE headers (study BLOB, pickled BLOB)")
        self._database.execute("CREATE INDEX by_study ON headers (study)")

    def close(self) -> None:
        self._database.close()

    def add(self, header: Header) -> None:
        folder = os.path.dirname(header.file)
        self.files_in[folder] += 1
        if header.fault and not header.series_uid:
            self.strays[folder].append(Stray(header.file, header.modality == "CT", *header.fault))
            return
        if any(frame.position_mm and not frame.localizer for frame in header.frames[:1]):
            known = self._ct_series_in[folder]
            if len(known) < 2:
                known.add(header.series_uid)
        self._waiting[_study_key(header)].append(header)
        self._waiting_count += len(header.frames) or 1
        if self._waiting_count >= _HEADERS_IN_MEMORY:
            self._spill()

    def holds_series(self, folder: str) -> bool:
        return bool(self._ct_series_in.get(folder))

    def studies(self) -> Iterator[Study]:
        self._spill()
        rows = self._database.execute("SELECT study, pickled FROM headers ORDER BY study")
        for key, parts in groupby(rows, itemgetter(0)):
            by_series: dict[str, list[Header]] = defaultdict(list)
            for header in _unpickled(parts):
                by_series[header.series_uid or os.path.dirname(header.file)].append(header)
            yield Study(os.fsdecode(key), [self._series(by_series[uid]) for uid in sorted(by_series)])

    def _series(self, headers: list[Header]) -> Series:
        series = Series(sorted(headers, key=itemgetter(0)))
        for folder in sorted({os.path.dirname(header.file) for header in headers} if self.strays else ()):
            for stray in self.strays.get(folder, ()):
                its_own = stray.ct and self._ct_series_in.get(folder) == {series.uid}
                (series.damaged if its_own else series.nearby).append(stray)
        return series

    def _spill(self) -> None:
        rows = ((os.fsencode(key), pickle.dumps(headers)) for key, headers in self._waiting.items())
        self._database.executemany("INSERT INTO headers VALUES (?, ?)", rows)
        self._waiting.clear()
        self._waiting_count = 0


def _study_key(header: Header) -> str:
    study = header.study_uid or header.series_uid or os.path.abspath(os.path.dirname(header.file))
    return f"{header.patient_id}\n{header.name_digest}\n{study}"


def _unpickled(rows: Iterable[tuple[bytes, bytes]]) -> Iterator[Header]:
    for _, pickled in rows:
        yield from pickle.loads(pickled)  # written by this object moments ago
