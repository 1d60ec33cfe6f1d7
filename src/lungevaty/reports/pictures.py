"""The pictures of a scan: its crop, and the places that the network attended to most."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lungevaty.core.prediction import Prediction
from lungevaty.reports.overview import Overview
from lungevaty.reports.views import Plane, corners, draw, framing, slab, with_heat

PEAK_PLANES = (Plane.AXIAL, Plane.CORONAL)
_PEAK_SIZE_PX = (560, 440)
_THUMBNAIL_SIZE_PX = (112, 112)
_PEAKS_APART_MM = 40.0
_FAINT = 0.2
_PEAK_MARGIN_MM = 14.0


class Peak(NamedTuple):
    position_mm: NDArray[np.float64]  # LPS
    times_even: float  # its weight over that of a patch when attention is spread evenly


class CropSize(NamedTuple):
    height_mm: int
    depth_mm: int
    width_mm: int
    lungs_ml: int


def find_peaks(prediction: Prediction, count: int) -> list[Peak]:
    """Return the strongest patches that lie well apart, leaving out any that are faint beside the first."""
    weights = prediction.attention.ravel() * prediction.attention.size
    positions_mm = prediction.attention_grid.to_patient(np.indices(prediction.attention.shape).reshape(3, -1).T)
    peaks: list[Peak] = []
    while len(peaks) < count and (not peaks or weights.max() - 1 > _FAINT * (peaks[0].times_even - 1)):
        best = weights.argmax()
        peaks.append(Peak(positions_mm[best], float(weights[best])))
        weights[np.linalg.norm(positions_mm - positions_mm[best], axis=1) < _PEAKS_APART_MM] = 0
    return peaks


def peak_pictures(
    prediction: Prediction, overview: Overview, peak: Peak, plane: Plane
) -> tuple[Image.Image, Image.Image]:
    """Return the slice through a peak, without and with attention.

    One slice of a patch may miss the nodule in it, so the lungs show their brightest voxel across the patch.
    """
    grid = overview.grid
    depth = grid.to_indices(peak.position_mm)[plane]
    reach = max(prediction.attention_grid.spacing_mm[plane] / grid.spacing_mm[plane] - 1, 0) / 2
    bounds = corners(overview.crop, grid) + np.outer([-1, 1], _PEAK_MARGIN_MM / grid.spacing_mm)
    view = framing(grid, plane, bounds, depth, _PEAK_SIZE_PX)
    voxels, flat = slab(grid, plane, depth - reach, depth + reach)
    grey, lungs = overview.grey[voxels], overview.lungs[voxels]
    middle = [grey.shape[plane] // 2]
    brightest = np.maximum((grey * overview.inner_lungs[voxels]).max(plane, keepdims=True), grey.take(middle, plane))
    plain = draw(view, overview, view.of(brightest, flat), view.of(lungs.take(middle, plane), flat))
    above_even = prediction.attention - 1 / prediction.attention.size
    heat = view.of(above_even / max(above_even.max(), 1e-9), prediction.attention_grid)
    return plain, with_heat(plain, heat)


def crop_picture(overview: Overview, plane: Plane, size_px: tuple[int, int]) -> Image.Image:
    """Return the whole scan and the crop box: axially its middle slice, otherwise projected like a radiograph."""
    grid = overview.grid
    crop = corners(overview.crop, grid)
    extremes = np.vstack([crop, corners(grid, grid)])
    view = framing(grid, plane, np.array([extremes.min(axis=0), extremes.max(axis=0)]), 0, size_px)
    middle = crop[:, plane].mean()
    voxels, flat = slab(grid, plane, *((middle, middle) if plane is Plane.AXIAL else crop[:, plane]))
    grey = overview.grey[voxels].mean(plane, np.float32, keepdims=True)
    lungs = overview.lungs[voxels].max(plane, keepdims=True)
    return draw(view, overview, view.of(grey, flat), view.of(lungs, flat))


def crop_size(overview: Overview) -> CropSize:
    height_mm, depth_mm, width_mm = (overview.crop.spacing_mm * overview.crop.shape).round().astype(int).tolist()
    return CropSize(height_mm, depth_mm, width_mm, round(np.count_nonzero(overview.lungs) * overview.grid.voxel_ml))


def thumbnail(overview: Overview) -> bytes:
    """Return a JPEG of the crop from the front and from below. Its comment holds the crop's size, for the index."""
    pictures = [crop_picture(overview, plane, _THUMBNAIL_SIZE_PX) for plane in (Plane.CORONAL, Plane.AXIAL)]
    return as_jpeg(Image.fromarray(_side_by_side(pictures)), comment=json.dumps(crop_size(overview)))


def read_crop_size(thumbnail_file: Path) -> CropSize | None:
    try:
        with Image.open(thumbnail_file) as image:
            return CropSize(*json.loads(image.info["comment"]))
    except OSError:
        return None


def summary_picture(prediction: Prediction, overview: Overview) -> NDArray[np.uint8]:
    """Return (rows, columns, RGB) of the axial and the coronal view of the strongest peak, side by side."""
    (peak,) = find_peaks(prediction, 1)
    return _side_by_side([peak_pictures(prediction, overview, peak, plane)[1] for plane in PEAK_PLANES])


def _side_by_side(pictures: list[Image.Image]) -> NDArray[np.uint8]:
    return np.hstack([np.asarray(picture) for picture in pictures])


def as_jpeg(image: Image.Image, **options: Any) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=82, subsampling=0, **options)  # full chroma keeps thin coloured lines sharp
    return content.getvalue()
