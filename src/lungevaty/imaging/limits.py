"""Sizes above any real scan. Input that declares more is refused before memory is spent on it."""

from collections.abc import Sequence
from math import prod

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason

MAX_SIDE_VOXELS = 8192
MAX_VOXELS = 2**31  # 2,048 slices of 1,024 x 1,024
MAX_FILE_BYTES = 5 * 2**30  # one file, once unpacked


def check_size(name: str, shape: Sequence[int]) -> None:
    if max(shape) > MAX_SIDE_VOXELS or prod(shape) > MAX_VOXELS:
        raise ScanRefusedError(
            Reason.TOO_LARGE,
            f"{name} declares {' x '.join(map(str, shape))} voxels. "
            f"The limits are {MAX_SIDE_VOXELS:,} on a side and {MAX_VOXELS:,} in all.",
        )
