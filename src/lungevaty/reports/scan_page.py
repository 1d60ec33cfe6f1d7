"""The report on one scan."""

import math
from typing import NamedTuple

from PIL import Image

from lungevaty.core.prediction import Prediction, as_percent
from lungevaty.core.reasons import Caution
from lungevaty.reports.overview import Overview
from lungevaty.reports.page import data_uri, render_page
from lungevaty.reports.pictures import PEAK_PLANES, Peak, as_jpeg, crop_picture, crop_size, find_peaks, peak_pictures
from lungevaty.reports.views import CROP_COLOUR, LUNG_COLOUR, Plane

_PEAKS = 3
_CROP_SIZE_PX = (400, 400)


class _Curve(NamedTuple):
    """Heights run from 0 to 1."""

    points: list[tuple[int, float, str]]  # year, height, label
    ticks: list[tuple[float, str]]


def scan_page(prediction: Prediction, overview: Overview) -> str:
    peaks = [(peak, _peak_uris(prediction, overview, peak)) for peak in find_peaks(prediction, _PEAKS)]
    return render_page(
        "scan.html",
        prediction=prediction,
        scan=prediction.scan,
        synthetic=Caution.SYNTHETIC_MODEL in prediction.warnings,
        curve=_curve(prediction),
        peaks=peaks,
        crops={plane.name: _uri(crop_picture(overview, plane, _CROP_SIZE_PX)) for plane in Plane},
        crop=crop_size(overview),
        grid=overview.scan_grid,
        lung_colour=LUNG_COLOUR,
        crop_colour=CROP_COLOUR,
    )


def _peak_uris(prediction: Prediction, overview: Overview, peak: Peak) -> dict[str, list[str]]:
    return {
        plane.name: [_uri(picture) for picture in peak_pictures(prediction, overview, peak, plane)]
        for plane in PEAK_PLANES
    }


def _curve(prediction: Prediction) -> _Curve:
    """Plot scores from 0 to 1, and risks up to a round number above the highest."""
    if prediction.risks is None:
        points = [(year, score, f"{score:.3f}") for year, score in enumerate(prediction.scores, start=1)]
        return _Curve(points, [(tick / 4, f"{tick / 4:g}") for tick in range(5)])
    risks = {year: risk for year, risk in enumerate(prediction.risks, start=1) if not math.isnan(risk)}
    top = next(top for top in (0.02, 0.04, 0.1, 0.2, 0.4, 1.0) if top >= max(risks.values(), default=0))
    points = [(year, risk / top, as_percent(risk)) for year, risk in risks.items()]
    return _Curve(points, [(tick / 4, f"{25 * top * tick:g}%") for tick in range(5)])


def _uri(image: Image.Image) -> str:
    return data_uri(as_jpeg(image), "image/jpeg")
