"""What one DICOM file says about itself. These are tuples because a walk makes a million of them."""

import hashlib
import os
import re
import zipfile
import zlib
from functools import lru_cache
from typing import NamedTuple

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom import standard
from lungevaty.imaging.dicom.elements import Elements, Values, read_elements
from lungevaty.imaging.files import open_file
from lungevaty.imaging.limits import MAX_HEADER_BYTES, check_size

READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile)

_MAX_NUMBER = 1e10
_DICOM_SUFFIX = re.compile(r"\.(dcm|dicom|dic|ima)$", re.IGNORECASE)
_IMAGE_NAME = re.compile(rf"^[a-z]*[\d._-]*\d$|{_DICOM_SUFFIX.pattern}", re.IGNORECASE)
_NO_CONTRAST = re.compile(
    r"\W*((0|n|no|none|non(?!\W*ionic)|n/?a|nil|null|false|unknown|without|w/?o|plain|native?|unenhanced|noncontrast"
    r"|nein|keine?s?|ohne|sans|sin|sem|senza|geen)\b(?!\.\d)|$)",
    re.IGNORECASE,
)


class Pixels(NamedTuple):
    transfer_syntax: str
    body_at: int
    at: int
    rows: int
    columns: int
    frames: int
    samples: int
    bits_allocated: int
    bits_stored: int
    signed: int

    @property
    def size_bytes(self) -> int:
        return self.frames * self.rows * self.columns * self.samples * self.bits_allocated // 8


class Frame(NamedTuple):
    """One image: a file holds one, or if it is Enhanced CT many. Values that a file lacks are empty or None."""

    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]  # the directions of a row and of a column
    spacing_mm: tuple[float, ...]  # between rows, and between columns
    thickness_mm: float | None
    slope: float | None
    intercept: float | None
    original: bool
    localizer: bool


class Header(NamedTuple):
    file: str
    modality: str = ""
    patient_id: str = ""
    name_digest: str = ""  # tells apart patients who have no id, without keeping their names
    study_uid: str = ""
    study_date: str = ""
    series_uid: str = ""
    series_number: float | None = None
    description: str = ""
    instance_uid: str = ""
    contrast: bool = False
    pixels: Pixels | None = None
    frames: tuple[Frame, ...] = ()
    fault: tuple[Reason, str] | None = None


def read_header(file: str) -> Header | None:
    """Return the header, with a fault if the file is damaged, or None if the file was never a DICOM instance."""
    name = os.path.basename(file)
    try:
        stream, size_bytes = open_file(file)
        with stream:
            elements = read_elements(stream)
    except ScanRefusedError as refusal:
        return Header(file, "CT", fault=(refusal.reason, refusal.message))
    except READ_ERRORS as error:
        return Header(file, "CT" if _IMAGE_NAME.search(name) else "", fault=read_fault(name, error))
    if isinstance(elements, Elements):
        return _header(file, name, elements, size_bytes)
    if _IMAGE_NAME.search(name) and not any(elements):
        return Header(file, "CT", fault=(Reason.UNREADABLE, f"{name} is empty or cut short."))
    return Header(file, fault=(Reason.UNREADABLE, f"{name} is not DICOM.")) if _DICOM_SUFFIX.search(name) else None


def read_fault(name: str, error: Exception) -> tuple[Reason, str]:
    if isinstance(error, FileNotFoundError):
        return Reason.NOT_FOUND, f"The file {name} is missing."
    return Reason.UNREADABLE, f"{name} cannot be read: {getattr(error, 'strerror', None) or 'it is damaged'}."


def _header(file: str, name: str, elements: Elements, size_bytes: int) -> Header | None:
    values = elements.values
    charset = values.get("SpecificCharacterSet", b"")

    def text(keyword: str) -> str:
        return _text(values.get(keyword, b""), charset)

    sop_class = text("SOPClassUID") or text("MediaStorageSOPClassUID")
    if sop_class == standard.DICOMDIR_CLASS:
        return None
    ct_image = sop_class in standard.CT_CLASSES or not sop_class
    modality = text("Modality")[:16] or ("CT" if ct_image else "")
    pixels, fault = None, None
    try:
        if modality == "CT" and (ct_image or elements.pixels_at):
            pixels = _pixels(name, elements, size_bytes)
    except ScanRefusedError as refusal:
        fault = refusal.reason, refusal.message
    if modality != "CT" and not elements.pixels_at and not text("SeriesInstanceUID"):
        fault = Reason.UNREADABLE, f"{name} names no series."
    agents = [values.get("ContrastBolusAgent", b"")]
    agents += (item.get("CodeMeaning", b"") for item in values.get("ContrastBolusAgentSequence", ()))
    return Header(
        file,
        modality,
        text("PatientID"),
        "" if text("PatientID") else hashlib.sha256(text("PatientName").encode()).hexdigest(),
        text("StudyInstanceUID"),
        text("StudyDate"),
        text("SeriesInstanceUID"),
        _number(values, "SeriesNumber"),
        text("SeriesDescription"),
        text("SOPInstanceUID"),
        any(map(_is_contrast, agents)),
        pixels,
        _frames(values, pixels.frames) if pixels else (),
        fault,
    )


def _pixels(name: str, elements: Elements, size_bytes: int) -> Pixels:
    if elements.too_large:
        raise ScanRefusedError(
            Reason.TOO_LARGE, f"{name} has a header above the limit of {MAX_HEADER_BYTES >> 20} MiB."
        )
    syntax, values = elements.transfer_syntax, elements.values
    rows, columns, samples, allocated, stored, signed = (
        int.from_bytes(values.get(keyword, b"")[:2], "big" if syntax == standard.BIG_ENDIAN else "little")
        for keyword in ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation")
    )
    frames = max(int(_number(values, "NumberOfFrames") or 1), 1)
    check_size(name, (frames, rows, columns))
    stored = min(stored or allocated, allocated)
    pixels = Pixels(
        syntax, elements.body_at, elements.pixels_at, rows, columns, frames, samples or 1, allocated, stored, signed
    )
    if syntax in standard.UNCOMPRESSED:  # the others show their size only when decoded
        whole = pixels.size_bytes <= elements.pixel_bytes < standard.UNDEFINED_LENGTH
        whole &= pixels.at + pixels.size_bytes <= size_bytes or syntax == standard.DEFLATED
    else:
        whole = True
    if not (whole and pixels.at and pixels.size_bytes):
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} is damaged or cut short.")
    return pixels


def _frames(values: Values, count: int) -> tuple[Frame, ...]:
    per_frame = values.get("PerFrameFunctionalGroupsSequence", ())
    if len(per_frame) != count:
        return (_frame(values),) if count == 1 else (_frame(values)._replace(position_mm=()),)
    shared = values | _flattened(values.get("SharedFunctionalGroupsSequence") or [{}])
    return tuple(_frame(shared | _flattened([groups])) for groups in per_frame)


def _flattened(items: list[Values]) -> Values:
    """Return the values inside one item of functional groups, under the keywords that a single-frame file uses."""
    groups = (group[0] for group in items[0].values() if group and isinstance(group, list))
    return {keyword: value for group in groups for keyword, value in group.items()}


def _frame(values: Values) -> Frame:
    kind = values.get("FrameType") or values.get("ImageType", b"")
    thickness_mm = _number(values, "SliceThickness")
    return Frame(
        _numbers(values.get("ImagePositionPatient", b""), 3),
        _numbers(values.get("ImageOrientationPatient", b""), 6),
        _numbers(values.get("PixelSpacing", b""), 2),
        thickness_mm if thickness_mm and thickness_mm > 0 else None,
        _number(values, "RescaleSlope"),
        _number(values, "RescaleIntercept"),
        original=kind.startswith(b"ORIGINAL"),
        localizer=b"LOCALIZER" in kind,
    )


def _number(values: Values, keyword: str) -> float | None:
    numbers = _numbers(values.get(keyword, b""), 1)
    return numbers[0] if numbers else None


@lru_cache(maxsize=256)
def _numbers(value: bytes, count: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, value.strip(b" \0").split(b"\\")))
    except ValueError:
        return ()
    return numbers if len(numbers) == count and all(abs(number) < _MAX_NUMBER for number in numbers) else ()


@lru_cache(maxsize=256)
def _text(value: bytes, charset: bytes) -> str:
    value = value.strip(b" \0")
    if value.isascii() and b"\x1b" not in value:
        return value.decode()
    from pydicom.charset import decode_bytes, python_encoding
    from pydicom.valuerep import TEXT_VR_DELIMS

    encodings = [python_encoding.get(name, "latin-1") for name in charset.decode("latin-1").strip(" \0").split("\\")]
    return decode_bytes(value, encodings, TEXT_VR_DELIMS)


@lru_cache(maxsize=256)
def _is_contrast(agent: bytes) -> bool:
    """GE writes the oral and the intravenous agent as `first & second`."""
    return not all(_NO_CONTRAST.match(part) for part in agent.decode("latin-1").split("&"))
