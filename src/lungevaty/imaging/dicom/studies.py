"""Grouping files into studies and series by their headers, whatever folders they lie in."""

import os
import pickle
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.header import About, Header
from lungevaty.imaging.limits import MIN_SLICES

_HEADERS_IN_MEMORY = 5000


class Stray(NamedTuple):
    """A file that is damaged before it names its series."""

    file: str
    ct: bool  # as far as can be told
    reason: Reason
    message: str


@dataclass(eq=False)
class Series:
    headers: list[Header]
    scattered: bool = False  # put together from slices that each have a SeriesInstanceUID of their own
    damaged: list[Stray] = field(default_factory=list)  # CT files in a folder that holds no other CT series
    nearby: list[Stray] = field(default_factory=list)  # the other strays beside it, which count only if it has a hole

    @property
    def about(self) -> About:
        return self.headers[0].about

    @property
    def uid(self) -> str:
        return "" if self.scattered else self.about.series_uid


@dataclass(frozen=True)
class Study:
    key: str  # the same wherever the files lie, and free of names
    series: list[Series]


class Catalogue:
    """Takes headers in any order and gives them back a study at a time.

    They wait in SQLite's temporary databases, which spill into files that have no name, so memory stays flat.
    """

    def __init__(self) -> None:
        self.strays: dict[str, list[Stray]] = defaultdict(list)  # by folder
        self._files_in: Counter[str] = Counter()  # DICOM files by folder
        self._ct_series_in: dict[str, set[str]] = defaultdict(set)  # by folder; two stand for many
        self._by_study, self._by_visit = _SpooledHeaders(), _SpooledHeaders()

    def close(self) -> None:
        self._by_study.close()
        self._by_visit.close()

    def add(self, header: Header) -> None:
        folder = os.path.dirname(header.file)
        self._files_in[folder] += 1
        if header.fault and not header.about.series_uid:
            self.strays[folder].append(Stray(header.file, header.modality == "CT", *header.fault))
            return
        if _is_slice(header) and len(known := self._ct_series_in[folder]) < 2:
            known.add(header.about.series_uid)
        self._by_study.add(_study_key(header), header)

    def holds_series(self, folder: str) -> bool:
        return bool(self._ct_series_in.get(folder))

    @cached_property
    def files_under(self) -> Counter[str]:
        """The number of DICOM files at any depth in each folder, once all have been added."""
        counts: Counter[str] = Counter()
        for folder, count in self._files_in.items():
            counts.update(dict.fromkeys(folders_up_from(folder), count))
        return counts

    def studies(self) -> Iterator[Study]:
        for key, headers in self._by_study.groups():
            if len(headers) == 1 and len(headers[0].frames) <= 1:
                self._by_visit.add(self._visit_key(headers[0]), headers[0])
            else:
                yield self._study(key, headers)
        for _, headers in self._by_visit.groups():
            yield from self._gathered(headers)

    def _study(self, key: str, headers: list[Header]) -> Study:
        """Some anonymisers give every slice a new SeriesInstanceUID. Such slices still share their other labels."""
        by_uid = _grouped(headers, lambda header: header.about.series_uid or os.path.dirname(header.file))
        alone = [first for first, *others in by_uid if not others and len(first.frames) == 1 and _is_slice(first)]
        runs = [run for run in _grouped(alone, self._series_labels) if len(run) >= MIN_SLICES]
        gathered = {header.file for run in runs for header in run}
        series = [self._series(group, scattered=False) for group in by_uid if group[0].file not in gathered]
        series += [self._series(run, scattered=True) for run in runs]
        return Study(key, sorted(series, key=lambda one: (one.uid, one.headers[0].file)))

    def _gathered(self, headers: list[Header]) -> Iterator[Study]:
        """Put together the files that each claim to be a study, first by patient and then by their place in a stack."""
        for shared in (lambda header: (_patient(header), header.about.date), _column_of_slices):
            groups, headers = _grouped(headers, shared), []
            for group in groups:
                if sum(map(_is_slice, group)) >= MIN_SLICES:
                    yield self._study(min(map(_study_key, group)), group)
                else:
                    headers += group
        yield from (self._study(_study_key(header), [header]) for header in headers)

    def _visit_key(self, header: Header) -> str:
        """Anonymisers blank dates and times, or give all studies one. Then only the folder tells two visits apart."""
        about = header.about
        timed = about.date and about.time.strip("0.:")
        return f"{about.date}\n{about.time}" if timed else self._home(header)

    def _series_labels(self, header: Header) -> Hashable:
        return self._home(header), header.about.series_number, header.about.description, header.frames[0].kernel

    def _home(self, header: Header) -> str:
        """Return the nearest folder that holds other files too, since an export may give each UID a folder."""
        folders = folders_up_from(os.path.dirname(header.file))
        return next((folder for folder in folders if self.files_under[folder] > 1), "")

    def _series(self, headers: list[Header], scattered: bool) -> Series:
        series = Series(sorted(headers, key=itemgetter(0)), scattered)
        for folder in sorted({os.path.dirname(header.file) for header in headers} if self.strays else ()):
            for stray in self.strays.get(folder, ()):
                its_own = stray.ct and self._ct_series_in.get(folder) == {series.uid}
                (series.damaged if its_own else series.nearby).append(stray)
        return series


class _SpooledHeaders:
    """Headers by key."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Header]] = defaultdict(list)
        self._waiting_count = 0
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE headers (key BLOB, pickled BLOB)")
        self._database.execute("CREATE INDEX by_key ON headers (key)")

    def close(self) -> None:
        self._database.close()

    def add(self, key: str, header: Header) -> None:
        self._waiting[key].append(header)
        self._waiting_count += len(header.frames) or 1
        if self._waiting_count >= _HEADERS_IN_MEMORY:
            self._spill()

    def groups(self) -> Iterator[tuple[str, list[Header]]]:
        self._spill()
        rows = self._database.execute("SELECT key, pickled FROM headers ORDER BY key")
        for key, parts in groupby(rows, itemgetter(0)):  # written by this object moments ago, so safe to unpickle
            yield os.fsdecode(key), [header for _, pickled in parts for header in pickle.loads(pickled)]

    def _spill(self) -> None:
        rows = ((os.fsencode(key), pickle.dumps(headers)) for key, headers in self._waiting.items())
        self._database.executemany("INSERT INTO headers VALUES (?, ?)", rows)
        self._waiting.clear()
        self._waiting_count = 0


def _grouped(headers: Iterable[Header], key: Callable[[Header], Hashable]) -> list[list[Header]]:
    groups: dict[Hashable, list[Header]] = defaultdict(list)
    for header in headers:
        groups[key(header)].append(header)
    return list(groups.values())


def _is_slice(header: Header) -> bool:
    if not header.frames or not header.frames[0].position_mm:
        return False
    unfit = header.frames[0].kind.unfit
    return not unfit or unfit[0] != Reason.LOCALIZER


def _column_of_slices(header: Header) -> Hashable:
    return tuple((frame.position_mm[:2], frame.orientation, frame.spacing_mm) for frame in header.frames)


def _patient(header: Header) -> str:
    return f"{header.about.patient_id}\n{header.about.name_digest}"


def _study_key(header: Header) -> str:
    study = header.about.study_uid or header.about.series_uid or os.path.abspath(os.path.dirname(header.file))
    return f"{_patient(header)}\n{study}"


def folders_up_from(folder: str) -> Iterator[str]:
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)
