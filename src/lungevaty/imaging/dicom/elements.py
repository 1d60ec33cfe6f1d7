"""The few elements that we need from a DICOM file, as bytes.

pydicom's element generator is three times faster than dcmread. It also converts no value, so no warning of
pydicom's can quote a patient's name.
"""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import data_element_generator
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian

from lungevaty.imaging.limits import MAX_HEADER_BYTES

Values = dict[str, Any]  # by keyword: bytes, or for a sequence a list of Values

_SEQUENCES = """
    ContrastBolusAgentSequence SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence PixelMeasuresSequence
    PlanePositionSequence PlaneOrientationSequence PixelValueTransformationSequence CTImageFrameTypeSequence
"""
_PLAIN = """
    MediaStorageSOPClassUID TransferSyntaxUID SpecificCharacterSet SOPClassUID SOPInstanceUID Modality ImageType
    FrameType PatientID PatientName StudyInstanceUID StudyDate SeriesInstanceUID SeriesNumber SeriesDescription
    ContrastBolusAgent CodeMeaning SliceThickness ImagePositionPatient ImageOrientationPatient PixelSpacing
    RescaleSlope RescaleIntercept NumberOfFrames Rows Columns SamplesPerPixel BitsAllocated BitsStored
    PixelRepresentation
"""
_KEYWORDS: dict[Any, str] = {tag_for_keyword(keyword): keyword for keyword in (_SEQUENCES + _PLAIN).split()}
_TAGS = list(_KEYWORDS)
_META_TAGS = [tag for tag in _TAGS if tag >> 16 == 2]
_PIXEL_DATA = 0x7FE00010
_FIRST_READ_BYTES = 8192
PREAMBLE_BYTES = 128


@dataclass
class Elements:
    """What stands before the pixels. In a damaged file, what stands before the damage."""

    values: Values = field(default_factory=dict)
    transfer_syntax: str = ""
    body_at: int = 0  # where the file meta information ends, and deflation starts
    pixels_at: int = 0  # in the inflated file; 0 if there are none
    pixel_bytes: int = 0
    too_large: bool = False


def read_elements(file: IO[bytes]) -> Elements | bytes:
    """Return the elements of a DICOM file, or the first bytes of any other file."""
    head = file.read(_FIRST_READ_BYTES)
    if head[PREAMBLE_BYTES : PREAMBLE_BYTES + 4] == b"DICM":
        start = PREAMBLE_BYTES + 4
    elif head[:4] in (b"\2\0\0\0", b"\2\0\1\0", b"\x08\0\0\0", b"\x08\0\5\0", b"\x08\0\x08\0"):
        start = 0  # old archives store the data set without a preamble
    else:
        return head
    while True:
        elements = _parse(head, start)
        if elements.pixels_at or elements.too_large or _enough_of_other_modality(elements.values):
            return elements
        more = file.read(7 * len(head))
        if not more:
            return elements
        head += more


def inflated(content: bytes, body_at: int, limit_bytes: int) -> bytes:
    return content[:body_at] + zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[body_at:], limit_bytes)


def _parse(head: bytes, start: int) -> Elements:
    elements = Elements()

    def at_pixels(tag: int, _vr: str | None, length: int) -> bool:
        if int(tag) == _PIXEL_DATA:
            elements.pixels_at, elements.pixel_bytes = stream.tell(), length
            return True
        return not (length or tag)  # zeros, as a failed copy leaves them

    stream = io.BytesIO(head)
    stream.seek(start)
    try:
        meta = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2, specific_tags=_META_TAGS)
        _collect(meta, elements.values)
        elements.body_at = at = stream.tell()
        syntax = elements.values.get("TransferSyntaxUID", b"").strip(b" \0").decode("ascii")
        elements.transfer_syntax = syntax or ImplicitVRLittleEndian
        if syntax == DeflatedExplicitVRLittleEndian:
            head = inflated(head, at, MAX_HEADER_BYTES)
            stream = io.BytesIO(head)
            stream.seek(at)
        implicit = not head[at + 4 : at + 6].isupper()  # as pydicom does, because files declare it wrongly
        little_endian = syntax != ExplicitVRBigEndian
        _collect(data_element_generator(stream, implicit, little_endian, at_pixels, None, None, _TAGS), elements.values)
    except Exception:  # pydicom raises errors of many kinds on bytes that are cut short or damaged
        elements.pixels_at = 0
    elements.too_large = not elements.pixels_at and len(head) >= MAX_HEADER_BYTES
    return elements


def _collect(elements: Iterator[Any], values: Values) -> Values:
    for element in elements:
        keyword = _KEYWORDS.get(int(element.tag), "")
        if keyword.endswith("Sequence"):
            sequence = convert_raw_data_element(element) if isinstance(element, RawDataElement) else element
            values[keyword] = [_collect(iter(item.values()), {}) for item in sequence.value]
        elif keyword and element.value and len(element.value) == element.length:
            values[keyword] = element.value
    return values


def _enough_of_other_modality(values: Values) -> bool:
    """Say whether a report, plan or other image has been read far enough to name its series."""
    return "SeriesInstanceUID" in values and values.get("Modality", b"CT").strip(b" \0") != b"CT"
