"""The sample cache: prepared scans that training reads with neither their sources nor an imaging library."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from lungevaty.core.atomic import write_text
from lungevaty.core.checksums import Document, sealed, unsealed
from lungevaty.core.errors import InputError, describe_fault
from lungevaty.core.geometry import Shape
from lungevaty.core.options import MaskScheme, SegmenterName
from lungevaty.core.prediction import Refusal
from lungevaty.core.reasons import Reason
from lungevaty.core.sample import Sample
from lungevaty.core.scan import Scan
from lungevaty.core.stored_settings import StoredSettings
from lungevaty.core.version import __version__
from lungevaty.store.cache_file import DamagedSampleError, read_sample, write_sample
from lungevaty.store.journal import Journal
from lungevaty.store.same_source import is_another_source

FORMAT_VERSION = 2  # format 1 lacks the checksums and an entry's fields from `segmenter` on, and is read as it is
_DESCRIPTION = "cache.json"


@dataclass(frozen=True)
class CacheEntry:
    """What the index knows of a scan, without opening its sample."""

    fingerprint: str  # of everything that the sample was made from
    patient_id: str
    series_uid: str
    paths: list[str]  # of the scan, its mask and its nodules; empty where there was none
    scheme: MaskScheme | None = None  # None if refused
    has_nodules: bool = False
    reason: Reason | None = None  # None unless refused
    message: str = ""
    segmenter: SegmenterName | None = None  # None for the user's own mask
    version: str = ""  # of the release that made it
    checked_as: str = ""  # the file's size and times when it was last known to be whole
    outdated: bool = False  # `preprocess` has yet to replace it
    displaced: "CacheEntry | None" = None  # the sample whose place a refusal took; its file is kept
    fallback_state: str = ""  # of the files of the study's other series, if any were tried

    @classmethod
    def of(cls, scan: Scan, fingerprint: str, result: Sample | Refusal) -> Self:
        entry = cls(fingerprint, scan.patient_id, scan.series_uid, _paths(scan), version=__version__)
        if isinstance(result, Refusal):
            return replace(entry, reason=result.reason, message=result.message)
        has_nodules = result.nodules is not None and bool(result.nodules.any())
        return replace(entry, scheme=result.scheme, has_nodules=has_nodules)

    @property
    def last_sample(self) -> "CacheEntry | None":
        return self.displaced if self.reason else self

    def describes(self, scan: Scan) -> bool:
        """Say whether this may be the scan's entry. Sources may have been copied, moved or archived."""
        ids = (scan.patient_id, self.patient_id), (scan.series_uid, self.series_uid)
        if any(given and cached and given != cached for given, cached in ids):
            return False
        pairs = enumerate(zip(_paths(scan), self.paths, strict=True))
        return not any(is_another_source(given, cached, sparse=index > 0) for index, (given, cached) in pairs)


class SampleCache:
    """A folder of samples of one recipe, by scan id. `scan_id in cache` says that there is a sample to load."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self._description = _read_description(self.folder)
        self.recipe_fields: Document = self._description["recipe"]
        self.input_shape: Shape = tuple(self.recipe_fields["input_shape"])
        self._index = Journal(self.folder / "index")

    @classmethod
    def create(cls, folder: Path, recipe: StoredSettings) -> Self:
        """Start a cache, or open one that has this recipe, for writing."""
        description = json.dumps(sealed({"format_version": FORMAT_VERSION, "recipe": asdict(recipe)}), indent=2)
        if not (folder / _DESCRIPTION).exists():
            write_text(folder / _DESCRIPTION, description)
        cache = cls(folder)
        if not recipe.is_stored_as(cache.recipe_fields):
            raise InputError(
                f"The cache {folder} has another recipe: {cache.recipe_fields}. Use a new folder for {recipe}."
            )
        if cache._description["format_version"] < FORMAT_VERSION:  # an older release would misread what is added
            write_text(folder / _DESCRIPTION, description)
        return cache

    def __contains__(self, scan_id: str) -> bool:
        return scan_id in self._index.records and self._index.records[scan_id]["reason"] is None

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._index.records)

    def entry(self, scan_id: str) -> CacheEntry | None:
        """Return the facts on a sample or a refusal, or None for a scan that was never preprocessed."""
        record = self._index.records.get(scan_id)
        return None if record is None else _ENTRY.validate_python(record)

    def entry_for(self, scan: Scan) -> CacheEntry | None:
        """As `entry`, and raise if it is out of date or was made from another study, mask or annotation."""
        entry = self.entry(scan.scan_id)
        if entry and entry.outdated:
            raise InputError(
                f"A run of `lungevaty preprocess` has yet to replace {scan.scan_id!r} in {self.folder}. Run it again."
            )
        if entry and not entry.describes(scan):
            raise InputError(
                f"The cache {self.folder} holds {scan.scan_id!r} from another patient, series or file than the "
                "manifest names. Run `lungevaty preprocess` on this manifest."
            )
        return entry

    def load(self, scan_id: str) -> Sample:
        if scan_id not in self:
            raise InputError(f"The cache {self.folder} has no sample of {scan_id!r}.")
        path = sample_path(self.folder, scan_id, self._index.records[scan_id]["fingerprint"])
        try:
            return read_sample(path)
        except DamagedSampleError as error:
            raise InputError(
                f"The sample of {scan_id!r} is missing or damaged ({error}). Delete {path} if it is there, "
                "and run `lungevaty preprocess` again."
            ) from error

    def checked(self, scan_id: str, entry: CacheEntry) -> CacheEntry | None:
        """Return the entry of a sample that is whole. Its file is read only if it was touched since the last check."""
        path = sample_path(self.folder, scan_id, entry.fingerprint)
        try:
            if (state := file_state(path)) != entry.checked_as:
                read_sample(path)
        except (FileNotFoundError, DamagedSampleError):
            return None
        return replace(entry, checked_as=state)

    def add(self, scan: Scan, sample: Sample) -> None:
        """Store a sample that was made by other means than `preprocess`."""
        entry = CacheEntry.of(scan, uuid.uuid4().hex, sample)
        write_sample(sample_path(self.folder, scan.scan_id, entry.fingerprint), sample)
        self.record(scan.scan_id, entry)

    def record(self, scan_id: str, entry: CacheEntry) -> None:
        """Index a refusal, or a sample that is already at its `sample_path`. Only a sample deletes its forerunners."""
        earlier = self.entry(scan_id)
        if entry.reason and earlier:
            entry = replace(entry, displaced=earlier.last_sample)
        if entry == earlier:
            return
        self._index.append(scan_id, asdict(entry))
        if not entry.reason and not entry.outdated:
            current = sample_path(self.folder, scan_id, entry.fingerprint)
            for stale in set(current.parent.glob(sample_path(self.folder, scan_id, "*").name)) - {current}:
                stale.unlink(missing_ok=True)


_ENTRY = TypeAdapter(CacheEntry)


def sample_path(cache_folder: Path, scan_id: str, fingerprint: str) -> Path:
    name = hashlib.sha256(scan_id.encode()).hexdigest()[:24]
    return cache_folder / "samples" / name[:2] / f"{name}-{fingerprint}.safetensors"


def file_state(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read_description(folder: Path) -> Document:
    file = folder / _DESCRIPTION
    if not file.is_file():
        raise InputError(f"{folder} is not a sample cache: it has no {_DESCRIPTION}. `lungevaty preprocess` makes one.")
    try:
        description = json.loads(file.read_bytes())
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(f"The cache {folder} has format {version}, and this release reads up to {FORMAT_VERSION}.")
        return unsealed(description)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged: {describe_fault(error)}") from error


def _paths(scan: Scan) -> list[str]:
    return [os.fspath(path.absolute()) if path else "" for path in (scan.path, scan.mask, scan.nodules)]
