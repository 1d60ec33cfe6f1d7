"""Compressed pixels, through pydicom's codecs."""

import io
import struct
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.header import Pixels

_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
_END_OF_JPEG = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_START_OF_FRAME = (0xC0, 0xC1, 0xC3)
_FASTEST_PLUGIN = {  # none of them frees the GIL, so threads would not help
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}


def decompress(name: str, content: bytes, pixels: Pixels, numbers: list[int]) -> Iterator[NDArray[Any]]:
    """Yield the stored values of the numbered frames of a file."""
    syntax = uid.UID(pixels.transfer_syntax, validation_mode=0)
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} has the unknown transfer syntax {syntax:.64}.") from None
    try:
        fragments = content[pixels.at :]
        _check_whole(fragments, pixels.frames, syntax)
        frames = decoder.iter_array(
            io.BytesIO(fragments),
            indices=numbers if len(numbers) < pixels.frames else None,
            raw=True,
            decoding_plugin=_FASTEST_PLUGIN.get(syntax, ""),
            rows=pixels.rows,
            columns=pixels.columns,
            number_of_frames=pixels.frames,
            samples_per_pixel=1,
            bits_allocated=pixels.bits_allocated,
            bits_stored=pixels.bits_stored,
            pixel_representation=pixels.signed,
            photometric_interpretation="MONOCHROME2",
        )
        for _, (stored, _) in zip(numbers, frames, strict=True):
            yield stored
    except MemoryError:
        raise
    except Exception:  # each codec raises errors of its own kinds
        raise ScanRefusedError(Reason.UNREADABLE, f"{name} cannot be decoded as {syntax.name}.") from None


def _check_whole(fragments: bytes, frame_count: int, syntax: uid.UID) -> None:
    """Raise if an image stops early, because the JPEG codecs make up the rest without an error."""
    if fragments.rfind(_END_OF_FRAGMENTS) < 0:
        raise EOFError
    if syntax != uid.RLELossless:
        for frame in generate_frames(fragments, number_of_frames=frame_count):
            if _END_OF_JPEG not in frame.rstrip(b"\0")[-16:]:
                raise EOFError
            if syntax in uid.JPEGTransferSyntaxes:
                _check_jpeg_header(frame)


def _check_jpeg_header(frame: bytes) -> None:
    """Raise on the damage for which GDCM would end the process: a broken chain of segments, or over 16 bits."""
    at = 2
    while not frame.startswith(_START_OF_SCAN, at):
        fill, marker, length, precision = struct.unpack_from(">BBHB", frame, at)
        if fill != 0xFF or marker < 0xC0 or (marker in _START_OF_FRAME and not 2 <= precision <= 16):
            raise ValueError
        at += 1 if marker == 0xFF else 2 + length
