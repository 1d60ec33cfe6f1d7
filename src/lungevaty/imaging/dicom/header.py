"""What one DICOM file says about itself. These are tuples because a walk makes a million of them."""

import hashlib
import os
import re
import struct
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.wording import Kind, is_contrast, kind_of
from lungevaty.imaging.files import READ_ERRORS, open_file, read_fault, shown_name
from lungevaty.imaging.limits import MAX_HEADER_BYTES, check_size

if TYPE_CHECKING:
    from lungevaty.imaging.dicom.attributes import Attributes, Values

_MAX_NUMBER = 1e10
_MAX_AGE_YEARS = 120
_UNDEFINED_LENGTH = 0xFFFFFFFF
_DICOM_SUFFIX = re.compile(r"\.(dcm|dicom|dic|ima)$", re.IGNORECASE)
_IMAGE_NAME = re.compile(rf"^[a-z]*[\d._-]*\d$|{_DICOM_SUFFIX.pattern}", re.IGNORECASE)
_YEARS = re.compile(r"(\d{1,3}) ?Y?", re.IGNORECASE)
_ACQUISITION = (
    *("AcquisitionNumber", "FrameAcquisitionNumber", "StackID"),
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "ConvolutionKernel"),
)
_ABOUT = (
    *("SpecificCharacterSet", "PatientID", "PatientName", "PatientAge", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "AcquisitionDate", "AccessionNumber", "Manufacturer"),
    *("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "FrameOfReferenceUID"),
)


class About(NamedTuple):
    """The patient, study and series of a file. It holds neither a name nor a date of birth."""

    patient_id: str = ""
    name_digest: str = ""  # tells apart patients who have no id
    age_years: int | None = None
    sex: str = ""
    study_uid: str = ""
    date: str = ""  # ISO
    time: str = ""
    accession: str = ""
    manufacturer: str = ""
    series_uid: str = ""
    series_number: int | None = None
    description: str = ""
    frame_of_reference_uid: str = ""


class Pixels(NamedTuple):
    transfer_syntax: str
    compressed: bool
    big_endian: bool
    deflated_from: int | None  # where the file meta information ends, if the rest is deflated
    at: int
    rows: int
    columns: int
    frames: int
    samples: int
    bits_allocated: int
    bits_stored: int
    signed: int

    @property
    def dtype(self) -> str:
        return f"{'>' if self.big_endian else '<'}{'i' if self.signed else 'u'}{self.bits_allocated // 8}"

    @property
    def size_bytes(self) -> int:
        return self.frames * self.rows * self.columns * self.samples * self.bits_allocated // 8

    def without_spare_bits(self, stored: NDArray[Any], bits: int) -> NDArray[Any]:
        """Keep the low bits, and extend their sign. The others may hold an overlay."""
        spare_bits = self.bits_allocated - bits
        return stored << spare_bits >> spare_bits if spare_bits > 0 else stored


class Frame(NamedTuple):
    """One image: a file holds one, or if it is Enhanced CT many. Values that a file lacks are empty or None."""

    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]  # the directions of a row and of a column
    spacing_mm: tuple[float, ...]  # between rows, and between columns
    thickness_mm: float | None
    slope: float | None
    intercept: float | None
    kind: Kind
    acquisition: bytes  # the same for the images of one acquisition and reconstruction
    kernel: str
    ctdi_vol_mgy: float | None


class Header(NamedTuple):
    file: str
    modality: str = ""
    about: About = About()
    instance_uid: str = ""
    instance_number: int | None = None
    acquired: str = ""  # the time of day, as text that sorts
    contrast: bool = False
    pixels: Pixels | None = None
    frames: tuple[Frame, ...] = ()
    fault: tuple[Reason, str] | None = None


def read_header(file: str) -> Header | None:
    """Return the header, with a fault if the file is damaged, or None if the file was never a DICOM instance."""
    from lungevaty.imaging.dicom import attributes  # the main process handles headers, and need not import pydicom

    try:
        stream, size_bytes = open_file(file)
        with stream:
            found = attributes.read_attributes(stream)
    except ScanRefusedError as refusal:
        return Header(file, "CT", fault=(refusal.reason, refusal.message))
    except READ_ERRORS as error:
        return _unreadable_header(file, *read_fault(file, error))
    if not isinstance(found, bytes):
        return None if found.is_directory else _header(file, found, size_bytes)
    name = os.path.basename(file)
    if _IMAGE_NAME.search(name) and not any(found):
        return _unreadable_header(file, Reason.UNREADABLE, f"{shown_name(file)} is empty or cut short.")
    if _DICOM_SUFFIX.search(name):
        return Header(file, fault=(Reason.UNREADABLE, f"{shown_name(file)} is not DICOM."))
    return None


def _unreadable_header(file: str, reason: Reason, message: str) -> Header:
    """Stand in for a file that gave no header. Its name is then the only sign that it may be a slice."""
    return Header(file, "CT" if _IMAGE_NAME.search(os.path.basename(file)) else "", fault=(reason, message))


def _header(file: str, found: "Attributes", size_bytes: int) -> Header:
    values, ct_image, about = found.values, found.may_be_ct_image, _about(found)
    modality = found.text("Modality")[:16] or ("CT" if ct_image else "")
    pixels, fault = None, None
    try:
        if modality == "CT" and (ct_image or found.pixels_at):
            pixels = _pixels(shown_name(file), found, size_bytes)
    except ScanRefusedError as refusal:
        fault = refusal.reason, refusal.message
    if modality != "CT" and not found.pixels_at and not about.series_uid:
        fault = Reason.UNREADABLE, f"{shown_name(file)} names no series."
    agents = [values.get("ContrastBolusAgent", b"")]
    agents += (item.get("CodeMeaning", b"") for item in values.get("ContrastBolusAgentSequence", ()))
    return Header(
        file,
        modality,
        about,
        found.text("SOPInstanceUID"),
        _whole_number(values, "InstanceNumber"),
        found.text("AcquisitionTime"),
        any(map(is_contrast, agents)),
        pixels,
        _frames(values, pixels) if pixels else (),
        fault,
    )


_last_about: tuple[object, About] = None, About()


def _about(found: "Attributes") -> About:
    """The files of a series come one after another, and share one tuple."""
    global _last_about
    key, (last_key, last) = list(map(found.values.get, _ABOUT)), _last_about
    if key == last_key:
        return last
    text = found.text
    scanned = _date(text("StudyDate")) or _date(text("AcquisitionDate"))
    about = About(
        text("PatientID"),
        "" if text("PatientID") else hashlib.sha256(text("PatientName").encode()).hexdigest(),
        _age_years(text("PatientAge"), _date(text("PatientBirthDate")), scanned),
        {"F": "F", "FEMALE": "F", "W": "F", "M": "M", "MALE": "M", "O": "O"}.get(text("PatientSex").upper(), ""),
        text("StudyInstanceUID"),
        scanned.isoformat() if scanned else "",
        text("StudyTime"),
        text("AccessionNumber"),
        text("Manufacturer"),
        text("SeriesInstanceUID"),
        _whole_number(found.values, "SeriesNumber"),
        text("SeriesDescription"),
        text("FrameOfReferenceUID"),
    )
    _last_about = key, about
    return about


def _date(text: str) -> date | None:
    try:
        return date.fromisoformat(text.replace(".", ""))
    except ValueError:
        return None


def _age_years(stated: str, born: date | None, scanned: date | None) -> int | None:
    """Anonymisers write an age of 0, and move a birth to 1 January of any year. Neither is believed."""
    years = int(match[1]) if (match := _YEARS.fullmatch(stated)) else 0
    if not years and born and scanned and (born.month, born.day) != (1, 1):
        years = scanned.year - born.year - ((scanned.month, scanned.day) < (born.month, born.day))
    return years if 0 < years <= _MAX_AGE_YEARS else None


def _pixels(name: str, found: "Attributes", size_bytes: int) -> Pixels:
    if found.too_large:
        raise ScanRefusedError(
            Reason.TOO_LARGE,
            f"{name} is damaged, or has a header above the limit of {MAX_HEADER_BYTES >> 20} MiB "
            "or with more elements than any scan has.",
        )
    rows, columns, samples, allocated, stored, signed = (
        int.from_bytes(found.values.get(keyword, b"")[:2], "big" if found.big_endian else "little")
        for keyword in ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation")
    )
    frames = max(_whole_number(found.values, "NumberOfFrames") or 1, 1)
    check_size(name, (frames, rows, columns))
    encoding = found.transfer_syntax, found.compressed, found.big_endian, found.body_at if found.deflated else None
    bits = allocated, min(stored or allocated, allocated), signed
    pixels = Pixels(*encoding, found.pixels_at, rows, columns, frames, samples or 1, *bits)
    needed = pixels.size_bytes
    whole = found.compressed or (  # those show their size only when decoded
        needed <= found.pixel_bytes < _UNDEFINED_LENGTH and (found.deflated or pixels.at + needed <= size_bytes)
    )
    if not (whole and pixels.at and needed):
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} is damaged or cut short.")
    return pixels


def _frames(values: "Values", pixels: Pixels) -> tuple[Frame, ...]:
    per_frame = values.get("PerFrameFunctionalGroupsSequence", ())
    if len(per_frame) != pixels.frames:
        frame = _frame(values, pixels)
        return (frame if pixels.frames == 1 else frame._replace(position_mm=()),)
    shared = values | _flattened(values.get("SharedFunctionalGroupsSequence") or [{}])
    return tuple(_frame(shared | _flattened([groups]), pixels) for groups in per_frame)


def _flattened(items: "list[Values]") -> "Values":
    """Return the values inside one item of functional groups, under the keywords that a single-frame file uses."""
    groups = (group[0] for group in items[0].values() if group and isinstance(group, list))
    return {keyword: value for group in groups for keyword, value in group.items()}


def _frame(values: "Values", pixels: Pixels) -> Frame:
    get = values.get
    thickness_mm, dose = _number(values, "SliceThickness"), get("CTDIvol", b"")
    dose_mgy = struct.unpack(">d" if pixels.big_endian else "<d", dose)[0] if len(dose) == 8 else 0
    return Frame(
        _numbers(get("ImagePositionPatient", b""), 3),
        _numbers(get("ImageOrientationPatient", b""), 6),
        _numbers(get("PixelSpacing", b""), 2),
        thickness_mm if thickness_mm and thickness_mm > 0 else None,
        _number(values, "RescaleSlope"),
        _number(values, "RescaleIntercept"),
        kind_of(
            get("FrameType") or get("ImageType", b""),
            get("VolumeBasedCalculationTechnique", b""),
            get("RescaleType", b""),
            get("DerivationDescription", b""),
            get("SeriesDescription", b""),
        ),
        b"|".join([get(keyword, b"") for keyword in _ACQUISITION]),
        get("ConvolutionKernel", b"").strip(b" \0").decode("latin-1").replace("\\", " "),
        dose_mgy if 0 < dose_mgy < _MAX_NUMBER else None,
    )


def _whole_number(values: "Values", keyword: str) -> int | None:
    number = _number(values, keyword)
    return None if number is None else int(number)


def _number(values: "Values", keyword: str) -> float | None:
    numbers = _numbers(values.get(keyword, b""), 1)
    return numbers[0] if numbers else None


@lru_cache(maxsize=1024)
def _numbers(value: bytes, count: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, value.strip(b" \0").split(b"\\")))
    except ValueError:
        return ()
    return numbers if len(numbers) == count and all(abs(number) < _MAX_NUMBER for number in numbers) else ()
