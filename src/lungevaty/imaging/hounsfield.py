"""Whether numbers are Hounsfield units, and the smallest array that holds them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.blanks import check_more_than_lungs
from lungevaty.imaging.sketch import sample_of

_AIR_HU = (-1100, -600)  # with lung
_TISSUE_HU = (-200, 200)
_TISSUE_WITHOUT_INTERCEPT = (850, 1200)
_MIN_SHARE = 0.01  # of the voxels, for air and for tissue
_HIGHEST_AIR_HU = -950
_LOWEST_AIR_HU = -1060
_TISSUE_MEDIAN_HU = (-150, 110)  # from the fattest body to the leanest with contrast
_WINDOW_TOP_HU = 150  # the published models see nothing brighter, so a clip there changes nothing
_MIN_GRAINY_SHARE = 0.05  # noise makes a third or more of a CT's voxels higher or lower than both neighbours

_EXPORT_ADVICE = "Export it again from the DICOM files, with no window, normalisation or mask."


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
    if np.can_cast(values.dtype, np.int16):
        return values.astype(np.int16, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        whole = values.astype(np.int16)
        return whole if np.array_equal(whole, values) else values.astype(np.float32, copy=False)


def check_not_mask(values: NDArray[Any]) -> None:
    """Refuse labels and maps, which have no negative values and lack the look that a CT keeps on any scale."""
    some = sample_of(values)
    if not some.min() >= 0 or not np.isfinite(some.max()):
        return
    rows = sample_of(values, whole_axis=0).astype(np.float32).clip(0, some.max())
    steps = np.diff(rows, axis=0)
    shaped = np.abs(steps).sum() < 0.8 * rows.std() * steps.size  # neighbours are alike, as in no map of mere noise
    steps = np.sign(steps) * (np.abs(steps) > min(5e-4 * float(some.max()), 0.5))
    grainy = np.count_nonzero(steps[1:] * steps[:-1] < 0) > _MIN_GRAINY_SHARE * rows.size
    top = np.quantile(some, 0.995)
    graded = top > 255 or _within(some, (0.05 * top, 0.95 * top)).mean() > 0.1  # a map is mostly all or nothing
    if not (grainy and graded and shaped):
        raise ScanRefusedError(Reason.MASK_FILE, "It is a mask or a map, not a scan.")


def check_hounsfield(hu: NDArray[Any]) -> None:
    """Refuse values that are not Hounsfield units, and name what was done to them. Axes may be in any order."""
    if hu.dtype.kind == "f" and not np.isfinite([hu.min(), hu.max()]).all():
        raise ScanRefusedError(Reason.NOT_HU, f"Some of its values are NaN or infinite. {_EXPORT_ADVICE}")
    some = sample_of(hu)
    check_more_than_lungs(some)
    if fault := _scale_fault(some.ravel()):
        raise ScanRefusedError(Reason.NOT_HU, f"Its values are not Hounsfield units: {fault}. {_EXPORT_ADVICE}")


def check_each_slice(hu: NDArray[Any]) -> None:
    """Refuse a scan in which only some slices lack their intercept or have it twice."""
    some = sample_of(hu, whole_axis=0)
    tissue, shifted = (_within(some, span).mean(axis=(1, 2)) for span in (_TISSUE_HU, _TISSUE_WITHOUT_INTERCEPT))
    too_high = shifted > 0.1
    far_below_air = (some < -1400) & (some > some.min(axis=(1, 2), keepdims=True))  # which leaves out padding
    too_low = (tissue < 0.005) & (far_below_air.mean(axis=(1, 2)) > 0.03)
    if count := np.count_nonzero(too_high | too_low):
        raise ScanRefusedError(
            Reason.NOT_HU,
            f"{count} of its {len(hu)} slices are not in Hounsfield units: their rescale intercept was "
            f"{'not applied' if too_high.any() else 'applied twice'}. {_EXPORT_ADVICE}",
        )


def _scale_fault(some: NDArray[Any]) -> str:
    values, counts = np.unique(some, return_counts=True)
    is_padding = (values < _AIR_HU[0]) & (counts > _MIN_SHARE * some.size)
    inside = some[~np.isin(some, values[is_padding])] if is_padding.any() else some
    inside = inside if inside.size else some
    low, high = inside.min(), inside.max()
    span = f"they run from {low:.4g} to {high:.4g}"
    air, tissue, shifted = (_within(inside, each).mean() for each in (_AIR_HU, _TISSUE_HU, _TISSUE_WITHOUT_INTERCEPT))

    if np.mean(inside > 60_000) > 0.05:
        return "air reads about 64,500, so signed numbers were stored as unsigned ones"
    if shifted > 0.05 and _within(inside, (-950, -300)).mean() < shifted / 4:
        return "soft tissue reads about 1,000, so the rescale intercept was lost"
    if low > -20 and high <= 256:
        return f"{span}, so they were windowed or normalised"
    if np.quantile(inside, 0.001) > _HIGHEST_AIR_HU:
        clipped = low < 0 and np.mean(inside == low) > _MIN_SHARE
        return f"{span}, where air is -1000, so they were {'clipped to a window' if clipped else 'scaled or shifted'}"
    if tissue < _MIN_SHARE and _within(inside, (-1250, -900)).mean() > 0.05 and low < -1700:
        return "soft tissue reads about -1,000, so the rescale intercept was applied twice"
    if high < _WINDOW_TOP_HU and np.mean(inside == high) > _MIN_SHARE / 2:
        return f"{span}, where bone is above {_WINDOW_TOP_HU}, so they were clipped to a window"
    if min(air, tissue) < _MIN_SHARE:
        return f"{span}, with almost none where {'air' if air < tissue else 'soft tissue'} should be"
    air_hu, tissue_hu = np.median(inside[inside < -500]), np.median(inside[_within(inside, (-350, 400))])
    if air_hu < _LOWEST_AIR_HU or not _TISSUE_MEDIAN_HU[0] < tissue_hu < _TISSUE_MEDIAN_HU[1]:
        return f"air reads {air_hu:.0f} and soft tissue {tissue_hu:.0f}, so they were scaled or shifted"
    return ""


def _within(values: NDArray[Any], span: tuple[float, float]) -> NDArray[np.bool_]:
    return (values >= span[0]) & (values <= span[1])
