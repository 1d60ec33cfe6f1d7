"""The few elements that we need from a DICOM file, as bytes.

Headers are where a walk spends its time, and this loop reads one several times faster than pydicom's dcmread.
It also spares an uncompressed scan the import of pydicom, and no library's warning can quote a patient's name.
"""

import struct
import zlib
from dataclasses import dataclass, field
from typing import IO, Any

from lungevaty.imaging.dicom import standard
from lungevaty.imaging.dicom.standard import LONG_VRS, SHORT_VRS, UNDEFINED_LENGTH
from lungevaty.imaging.limits import MAX_HEADER_BYTES

Values = dict[str, Any]  # by keyword: bytes, or for a sequence a list of Values

_PREAMBLE_BYTES = 128
_FIRST_READ_BYTES = 8192
_WHOLE_FILE = 2**40
_STARTS_WITHOUT_PREAMBLE = (b"\2\0\0\0", b"\2\0\1\0", b"\x08\0\0\0", b"\x08\0\5\0", b"\x08\0\x08\0")
_SEQUENCES = {keyword for keyword in standard.KEYWORDS.values() if keyword.endswith("Sequence")}
_NOT_PLAIN = {*_SEQUENCES, "PixelData", "ItemDelimitationItem", "CommandGroupLength"}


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
    if head.startswith(b"DICM", _PREAMBLE_BYTES):
        start = _PREAMBLE_BYTES + 4
    elif head.startswith(_STARTS_WITHOUT_PREAMBLE):  # as old archives store them
        start = 0
    else:
        return head
    while True:
        elements = _parse(head, start)
        if elements.pixels_at or elements.too_large or _enough_of_other_modality(elements.values):
            return elements
        if not (more := file.read(7 * len(head))):
            return elements
        head += more


def inflated(content: bytes, body_at: int, limit_bytes: int) -> bytes:
    return content[:body_at] + zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[body_at:], limit_bytes)


class _Encoding:
    """One of DICOM's ways to write a data set (PS3.5, section 7). Bytes that end too soon raise struct.error."""

    def __init__(self, byte_order: str, implicit: bool) -> None:
        self._head = struct.Struct(f"{byte_order}I2sH").unpack_from  # tag, VR and short length
        self._long = struct.Struct(f"{byte_order}I").unpack_from
        self._short_vrs, self._long_vrs = (frozenset(), frozenset()) if implicit else (SHORT_VRS, LONG_VRS)
        self._keywords = {
            self._long(struct.pack(f"{byte_order}HH", *divmod(tag, 1 << 16)))[0]: keyword
            for tag, keyword in {**standard.KEYWORDS, 0: "CommandGroupLength"}.items()
        }

    def read(self, data: bytes, at: int, end: int, values: Values) -> int:
        """Fill `values` up to `end`, the end of an item or the pixels, and return where that is."""
        head, keywords, short_vrs = self._head, self._keywords, self._short_vrs
        while at < end:
            tag, vr, length = head(data, at)
            at += 8
            if vr not in short_vrs:
                at += 4 * (vr in self._long_vrs)
                (length,) = self._long(data, at - 4)
            keyword = keywords.get(tag)
            if keyword in _NOT_PLAIN or length == UNDEFINED_LENGTH:
                if keyword == "PixelData" and end == _WHOLE_FILE:  # not those of an icon
                    values[keyword] = length
                    return at
                if keyword == "ItemDelimitationItem" or (keyword == "CommandGroupLength" and not length):
                    return at  # the latter is zeros, as a failed copy leaves them
                if keyword in _SEQUENCES or length == UNDEFINED_LENGTH:
                    items: list[Values] = []
                    at = (_IMPLICIT if vr == b"UN" else self)._read_items(
                        data, at, length, items, keyword in _SEQUENCES
                    )
                    if keyword in _SEQUENCES:
                        values[keyword] = items
                    continue
            elif keyword and at + length <= len(data):
                values[keyword] = data[at : at + length]
            at += length
        return at

    def _read_items(self, data: bytes, at: int, length: int, items: list[Values], wanted: bool) -> int:
        end = at + length
        while at < end:
            keyword, (length,) = self._keywords.get(self._long(data, at)[0]), self._long(data, at + 4)
            at += 8
            if keyword == "SequenceDelimitationItem":
                break
            if keyword != "Item":
                raise struct.error
            if wanted or length == UNDEFINED_LENGTH:
                items.append({})
                at = self.read(data, at, at + length, items[-1])
            else:
                at += length
        return at


_IMPLICIT, _EXPLICIT, _BIG_ENDIAN = _Encoding("<", True), _Encoding("<", False), _Encoding(">", False)


def _parse(head: bytes, at: int) -> Elements:
    elements = Elements()
    values = elements.values
    try:
        while head.startswith(b"\2\0", at):  # the file meta information, an element at a time
            at = _EXPLICIT.read(head, at, at + 1, values)
        syntax = values.get("TransferSyntaxUID", b"").strip(b" \0").decode("latin-1")
        elements.body_at, elements.transfer_syntax = at, syntax or standard.IMPLICIT_LITTLE_ENDIAN
        if syntax == standard.DEFLATED:
            head = inflated(head, at, MAX_HEADER_BYTES)
        explicit = _BIG_ENDIAN if syntax == standard.BIG_ENDIAN else _EXPLICIT
        vr = head[at + 4 : at + 6]  # trusted above the transfer syntax, which some files declare wrongly
        at = (explicit if vr in SHORT_VRS or vr in LONG_VRS else _IMPLICIT).read(head, at, _WHOLE_FILE, values)
        if "PixelData" in values:
            elements.pixels_at, elements.pixel_bytes = at, values.pop("PixelData")
    except (struct.error, zlib.error, RecursionError):
        pass  # what was read still names the series that the file belongs to
    elements.too_large = not elements.pixels_at and len(head) >= MAX_HEADER_BYTES
    return elements


def _enough_of_other_modality(values: Values) -> bool:
    """Say whether a report, plan or other image has been read far enough to name its series."""
    return "SeriesInstanceUID" in values and values.get("Modality", b"CT").strip(b" \0") != b"CT"
