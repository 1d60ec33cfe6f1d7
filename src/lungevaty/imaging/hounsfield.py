"""Whether numbers are Hounsfield units, and the smallest array that holds them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason

_RANGES_HU = {"air": (-1100, -600), "soft tissue": (-200, 200)}
_MIN_SHARE = 0.01  # of the voxels, in each range
_MAX_MASK_CHANGES = 0.25  # the share of labelled voxels whose neighbour has another label; an image has more


def rescaled(stored: NDArray[Any], slope: float, intercept: float) -> NDArray[Any]:
    """Return stored * slope + intercept, compact, and without the float64 copy that would quadruple memory."""
    if stored.dtype.kind in "iu" and slope == 1 and intercept.is_integer():
        bounds = int(stored.min()) + intercept, int(stored.max()) + intercept, intercept
        if max(map(abs, bounds)) < 2**15:
            return np.add(stored, int(intercept), dtype=np.int16, casting="unsafe")  # a wrap in the cast undoes itself
    values = np.multiply(stored, slope, dtype=np.float32)
    values += intercept
    return compact(values)


def compact(values: NDArray[Any]) -> NDArray[Any]:
    """Return int16 if that is exact, and else float32."""
    if values.dtype == np.int16:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        whole = values.astype(np.int16)
        return whole if np.array_equal(whole, values) else values.astype(np.float32, copy=False)


def check_not_mask(values: NDArray[Any]) -> None:
    """Refuse labels and probability maps, which have no negative values and few edges."""
    some = values[:, ::3, ::3]
    if some.min() >= 0:
        changes = np.count_nonzero((some[1:] != some[:-1]) & (some[1:] > 0) & (some[:-1] > 0))
        if some.max() <= 1 or changes <= _MAX_MASK_CHANGES * np.count_nonzero(some):
            raise ScanRefusedError(Reason.MASK_FILE, "It is a mask or a map, not a scan.")


def check_hounsfield(hu: NDArray[Any]) -> None:
    """Refuse values that lack air or tissue, as they do if the intercept was applied twice or not at all."""
    low, high = (hu.min(), hu.max()) if hu.dtype.kind == "f" else (0, 0)
    if not np.isfinite([low, high]).all():
        raise ScanRefusedError(Reason.NOT_HU, "Some of its values are NaN or infinite.")
    some = hu[tuple(slice(None, None, max(size // 40, 1)) for size in hu.shape)]
    for matter, (low, high) in _RANGES_HU.items():
        if np.mean((some >= low) & (some <= high)) < _MIN_SHARE:
            raise ScanRefusedError(
                Reason.NOT_HU,
                f"Its values run from {some.min():.5g} to {some.max():.5g}, with almost none where {matter} should be "
                f"({low} to {high}), so they are not Hounsfield units.",
            )
