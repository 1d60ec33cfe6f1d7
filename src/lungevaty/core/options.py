"""Choices that the command line and the Python API share. Nothing here imports NumPy, which keeps --help instant."""

from enum import StrEnum
from typing import NoReturn

from lungevaty.core.errors import UnknownChoiceError


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise UnknownChoiceError(f"{value!r} is not a known {cls.__name__}. Choose from: {', '.join(cls)}.")


class Precision(Choice):
    AUTO = "auto"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"


class SegmenterName(Choice):
    BUILTIN = "builtin"
    LUNGMASK = "lungmask"  # R231: left and right lung
    LUNGMASK_LOBES = "lungmask-lobes"  # LTRCLobes: five lobes


class MaskScheme(Choice):
    """What the numbers in a mask mean."""

    BINARY = "binary"  # non-zero is lung
    LUNGS = "lungs"  # as Side
    LOBES = "lobes"  # as Lobe
    TOTALSEGMENTATOR = "totalsegmentator"  # only in files: read as LOBES


class Convention(Choice):
    STANDARD = "standard"
    SYBIL = "sybil"


class DateOrder(Choice):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class Rounds(Choice):
    """Which of each patient's scans are evaluated."""

    ALL = "all"
    FIRST = "first"
    LAST = "last"
