"""Decoding slices into Hounsfield units."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import get_decoder

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.elements import inflated
from lungevaty.imaging.dicom.header import READ_ERRORS, Frame, Header, Pixels, read_fault
from lungevaty.imaging.files import open_file
from lungevaty.imaging.hounsfield import compact

_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
_END_OF_JPEG = b"\xff\xd9"
_FASTEST_PLUGIN = {  # none of them frees the GIL, so threads would not help
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}
_MAX_FLAT_JUMP = 1 / 8  # of the rows, from one slice to the next


class Slice(NamedTuple):
    header: Header
    pixels: Pixels
    number: int  # of the frame in its file

    @property
    def frame(self) -> Frame:
        return self.header.frames[self.number]

    @property
    def name(self) -> str:
        name = os.path.basename(self.header.file)
        return f"frame {self.number + 1} of {name}" if self.pixels.frames > 1 else name


def read_slices(slices: Sequence[Slice]) -> NDArray[Any]:
    """Return (slices, rows, columns) in HU, as int16 if that is exact and else as float32. Files are read once."""
    hu: NDArray[Any] = np.empty((len(slices), slices[0].pixels.rows, slices[0].pixels.columns), np.int16)
    places: dict[str, dict[int, int]] = defaultdict(dict)
    for place, one in enumerate(slices):
        places[one.header.file][one.number] = place
    for file, wanted in places.items():
        pixels = slices[next(iter(wanted.values()))].pixels
        for number, stored in _decode(file, pixels, sorted(wanted)):
            place = wanted[number]
            values = _rescaled(stored, slices[place].frame)
            if values.dtype != np.int16:
                hu = hu.astype(np.float32, copy=False)
            hu[place] = values
    return hu


def check_filled(hu: NDArray[Any], slices: Sequence[Slice]) -> None:
    """Refuse slices in mid-series that end in one value, as a failed copy or a starved codec leaves them."""
    flat_rows = np.zeros(len(hu))
    for index, image in enumerate(hu):
        if (image[-1] == image[-1, -1]).all():
            flat_rows[index] = np.logical_and.accumulate((image[::-1] == image[-1, -1]).all(axis=1)).sum()
    jumps = np.diff(flat_rows) / hu.shape[1]
    starts, ends = np.flatnonzero(jumps > _MAX_FLAT_JUMP), np.flatnonzero(jumps < -_MAX_FLAT_JUMP)
    if starts.size and ends.size and starts[0] < ends[-1]:
        raise ScanRefusedError(
            Reason.UNREADABLE, f"{slices[starts[0] + 1].name} is damaged: its image ends in a blank."
        )


def _rescaled(stored: NDArray[Any], frame: Frame) -> NDArray[Any]:
    slope, intercept = frame.slope or 1.0, frame.intercept or 0.0
    if slope == 1 and intercept.is_integer():
        bounds = int(stored.min()) + intercept, int(stored.max()) + intercept, intercept
        if max(map(abs, bounds)) < 2**15:
            return stored.astype(np.int16, copy=False) + np.int16(intercept)  # a wrap in the cast undoes itself
    return compact(stored * slope + intercept)


def _decode(file: str, pixels: Pixels, numbers: list[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    name, syntax = os.path.basename(file), uid.UID(pixels.transfer_syntax)
    try:
        stream, _ = open_file(file)
        with stream:
            content = stream.read()
    except READ_ERRORS as error:
        raise ScanRefusedError(*read_fault(name, error)) from None
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} has the unknown transfer syntax {syntax:.64}.") from None
    try:
        if syntax.is_deflated:
            content = inflated(content, pixels.body_at, pixels.at + pixels.size_bytes)
        source: Any = memoryview(content)[pixels.at : pixels.at + pixels.size_bytes]
        if syntax.is_encapsulated:
            source = io.BytesIO(content)
            source.seek(pixels.at)
            _check_whole(content, pixels, syntax)
        frames = decoder.iter_array(
            source,
            indices=numbers if len(numbers) < pixels.frames else None,
            raw=True,
            decoding_plugin=_FASTEST_PLUGIN.get(syntax, ""),
            rows=pixels.rows,
            columns=pixels.columns,
            number_of_frames=pixels.frames,
            samples_per_pixel=1,
            bits_allocated=pixels.bits_allocated,
            bits_stored=pixels.bits_stored or pixels.bits_allocated,
            pixel_representation=pixels.signed,
            photometric_interpretation="MONOCHROME2",
            pixel_keyword="PixelData",
        )
        for number, (stored, _) in zip(numbers, frames, strict=True):
            yield number, stored
    except MemoryError:
        raise
    except Exception:  # each codec raises errors of its own kinds
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} cannot be decoded as {syntax.name}.") from None


def _check_whole(content: bytes, pixels: Pixels, syntax: uid.UID) -> None:
    """Raise if a compressed image stops early, because the JPEG codecs make up the rest without an error."""
    if content.rfind(_END_OF_FRAGMENTS) < pixels.at:
        raise EOFError
    if syntax != uid.RLELossless:
        stream = io.BytesIO(content)
        stream.seek(pixels.at)
        for frame in generate_frames(stream, number_of_frames=pixels.frames):
            if _END_OF_JPEG not in frame.rstrip(b"\0")[-16:]:
                raise EOFError
