"""Choices that the command line and the Python API share. Nothing here imports NumPy, which keeps --help instant."""

from enum import StrEnum


class Precision(StrEnum):
    AUTO = "auto"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"


class SegmenterName(StrEnum):
    BUILTIN = "builtin"
    LUNGMASK = "lungmask"  # R231: left and right lung
    LUNGMASK_LOBES = "lungmask-lobes"  # LTRCLobes: five lobes


class MaskScheme(StrEnum):
    """What the numbers in a mask mean."""

    BINARY = "binary"  # non-zero is lung
    LUNGS = "lungs"  # as Side
    LOBES = "lobes"  # as Lobe
    TOTALSEGMENTATOR = "totalsegmentator"  # only in files: read as LOBES


class Convention(StrEnum):
    STANDARD = "standard"
    SYBIL = "sybil"
