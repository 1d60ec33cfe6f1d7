"""The few attributes that we need from a DICOM file, as pydicom finds them and before it converts them.

Converting is most of what `dcmread` costs, and it is where pydicom quotes a malformed name or date in a warning.
"""

import io
import logging
import threading
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, Any

from pydicom import config, uid
from pydicom.charset import decode_bytes, default_encoding, python_encoding
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import data_element_generator, read_sequence
from pydicom.tag import Tag
from pydicom.valuerep import TEXT_VR_DELIMS

from lungevaty.imaging.limits import MAX_HEADER_BYTES, MAX_HEADER_STEPS

Values = dict[str, Any]  # by keyword: bytes, or for a sequence a list of Values

_WANTED = """
    MediaStorageSOPClassUID TransferSyntaxUID SpecificCharacterSet SOPClassUID SOPInstanceUID Modality Manufacturer
    PatientID PatientName PatientAge PatientBirthDate PatientSex
    StudyInstanceUID StudyDate StudyTime AccessionNumber SeriesInstanceUID SeriesNumber SeriesDescription
    FrameOfReferenceUID InstanceNumber AcquisitionNumber AcquisitionDate AcquisitionTime TemporalPositionIdentifier
    ImageType DerivationDescription ConvolutionKernel CTDIvol ContrastBolusAgent ContrastBolusAgentSequence CodeMeaning
    ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleIntercept RescaleSlope RescaleType
    Rows Columns NumberOfFrames SamplesPerPixel BitsAllocated BitsStored PixelRepresentation PixelData
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence PlanePositionSequence PlaneOrientationSequence
    PixelMeasuresSequence PixelValueTransformationSequence CTReconstructionSequence CTExposureSequence
    CTImageFrameTypeSequence FrameType VolumeBasedCalculationTechnique
    FrameContentSequence FrameAcquisitionNumber TemporalPositionIndex StackID
"""
_KEYWORDS = {int(Tag(keyword)): keyword for keyword in _WANTED.split()}
_TAGS: list[Any] = list(_KEYWORDS)
_SEQUENCES = {keyword for keyword in _KEYWORDS.values() if keyword.endswith("Sequence")}
_PIXEL_DATA = int(Tag("PixelData"))
CT_CLASSES = {uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage}
_UNCOMPRESSED = frozenset(uid.UncompressedTransferSyntaxes)

_PREAMBLE_BYTES = 128
_FIRST_READ_BYTES = 16384
_STARTS_WITHOUT_PREAMBLE = (b"\2\0\0\0", b"\2\0\1\0", b"\x08\0\0\0", b"\x08\0\5\0", b"\x08\0\x08\0")
_ONE_AT_A_TIME = threading.RLock()  # the filters of warnings belong to the whole process


@dataclass
class Attributes:
    """What stands before the pixels. In a damaged file, what stands before the damage."""

    values: Values = field(default_factory=dict)
    transfer_syntax: str = ""
    compressed: bool = False
    deflated: bool = False
    big_endian: bool = False
    body_at: int = 0  # where the file meta information ends, and deflation starts
    pixels_at: int = 0  # in the inflated file; 0 if there are none
    pixel_bytes: int = 0
    too_large: bool = False

    @property
    def is_directory(self) -> bool:
        return self._sop_class == uid.MediaStorageDirectoryStorage

    @property
    def may_be_ct_image(self) -> bool:
        return self._sop_class in CT_CLASSES or not self._sop_class

    @property
    def _sop_class(self) -> str:
        return self.text("SOPClassUID") or self.text("MediaStorageSOPClassUID")

    def text(self, keyword: str) -> str:
        value = self.values.get(keyword, b"").strip(b" \0")
        if value.isascii() and b"\x1b" not in value:
            return value.decode()
        return _decoded(value, self.values.get("SpecificCharacterSet", b""))


def read_attributes(file: IO[bytes]) -> Attributes | bytes:
    """Return the attributes of a DICOM file, or the first bytes of any other file."""
    head = file.read(_FIRST_READ_BYTES)
    if head.startswith(b"DICM", _PREAMBLE_BYTES):
        start = _PREAMBLE_BYTES + 4
    elif head.startswith(_STARTS_WITHOUT_PREAMBLE):  # as old archives store them
        start = 0
    else:
        return head
    while True:  # pydicom is given bytes, not the file, so that no length in a damaged header is taken on trust
        found = _parse(head, start)
        other_modality = "SeriesInstanceUID" in found.values and found.text("Modality") not in ("CT", "")
        if found.pixels_at or found.too_large or other_modality:
            return found
        if not (more := file.read(min(7 * len(head), MAX_HEADER_BYTES - len(head)))):
            return found
        head += more


def inflated(content: bytes, body_at: int, limit_bytes: int) -> bytes:
    """pydicom would inflate a file whole, however large it grows."""
    return content[:body_at] + zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[body_at:], limit_bytes)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep pydicom from warning or logging: what it quotes from a damaged file may be a patient's name."""

    def from_other_threads(record: logging.LogRecord) -> bool:
        return record.thread != thread

    thread = threading.get_ident()
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        config.logger.addFilter(from_other_threads)
        try:
            yield
        finally:
            config.logger.removeFilter(from_other_threads)


@lru_cache(maxsize=256)
def _decoded(value: bytes, charset: bytes) -> str:
    encodings = [python_encoding.get(name, "latin-1") for name in charset.decode("latin-1").strip(" \0").split("\\")]
    with quietly():
        return decode_bytes(value, encodings, TEXT_VR_DELIMS)


class _StepLimit:
    """Limits pydicom's steps through a long header, as it spends a kilobyte of memory on each 8-byte item."""

    def __init__(self) -> None:
        self.steps = MAX_HEADER_STEPS

    def spend(self) -> None:
        self.steps -= 1
        if self.steps < 0:
            raise OverflowError


class _Metered(io.BytesIO):
    def __init__(self, content: bytes, limit: _StepLimit) -> None:
        super().__init__(content)
        self._allowance = limit

    def tell(self) -> int:
        self._allowance.spend()
        return super().tell()


def _parse(head: bytes, start: int) -> Attributes:
    found, limit = Attributes(), _StepLimit()

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if tag ^ _PIXEL_DATA:  # quicker than comparing a Tag
            return False
        found.pixels_at, found.pixel_bytes = stream.tell(), length
        return True

    try:
        with quietly():
            stream = io.BytesIO(head)
            stream.seek(start)
            meta = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2, specific_tags=_TAGS[:2])
            _collect(meta, found.values, limit)
            _note_encoding(found, stream.tell())
            if found.deflated:
                head = inflated(head, found.body_at, MAX_HEADER_BYTES)
            # A tail of zeros, as a failed copy leaves it, would be read as millions of empty elements.
            content = head[: len(head.rstrip(b"\0")) + 8] if head.endswith(bytes(64)) else head
            stream = _Metered(content, limit) if len(content) > _FIRST_READ_BYTES else io.BytesIO(content)
            stream.seek(found.body_at)
            vr = head[found.body_at + 4 : found.body_at + 6]  # trusted above the syntax, which files declare wrongly
            implicit = not (vr.isalpha() and vr.isupper())
            # Of compressed pixels pydicom would look for the end. Others need no callback, which costs a tenth.
            little_endian, stop = implicit or not found.big_endian, at_pixels if found.compressed else None
            body = data_element_generator(stream, implicit, little_endian, stop, specific_tags=_TAGS)
            if pixels := _collect(body, found.values, limit).pop("PixelData", None):
                found.pixels_at, found.pixel_bytes = pixels.value_tell, pixels.length
    except MemoryError:
        raise
    except Exception:  # pydicom raises many kinds. What was read still names the series that the file belongs to
        pass
    endless = len(head) >= MAX_HEADER_BYTES and not found.pixels_at
    found.too_large = endless or limit.steps < 0
    return found


def _note_encoding(found: Attributes, body_at: int) -> None:
    syntax = found.values.get("TransferSyntaxUID", b"").strip(b" \0").decode("latin-1") or uid.ImplicitVRLittleEndian
    found.body_at, found.transfer_syntax, found.compressed = body_at, syntax[:], syntax not in _UNCOMPRESSED
    found.deflated, found.big_endian = syntax == uid.DeflatedExplicitVRLittleEndian, syntax == uid.ExplicitVRBigEndian


def _collect(elements: Iterable[RawDataElement | DataElement], values: Values, limit: _StepLimit) -> Values:
    for element in elements:
        keyword = _KEYWORDS.get(int(element.tag))
        if keyword in _SEQUENCES:
            values[keyword] = [_collect(item.values(), {}, limit) for item in _items(element, limit)]
        elif keyword == "PixelData" and isinstance(element, RawDataElement):
            values[keyword] = element
            break
        elif keyword and isinstance(element, RawDataElement) and len(element.value or b"") == element.length:
            values[keyword] = element.value or b""
    return values


def _items(sequence: RawDataElement | DataElement, limit: _StepLimit) -> Iterable[Any]:
    if isinstance(sequence, DataElement):  # one of undefined length, which pydicom had to read to find its end
        return sequence.value
    content, unknown = sequence.value or b"", sequence.VR == "UN"
    return read_sequence(
        _Metered(content, limit),
        sequence.is_implicit_VR or unknown,
        sequence.is_little_endian or unknown,
        len(content),
        default_encoding,
    )
