"""Whether a segmenter's lungs give a crop that can be trusted."""

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import bounding_box
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Caution, Reason
from lungevaty.imaging.segmentation.morphology import Mask, dilate
from lungevaty.imaging.segmentation.torso import Torso

MIN_LUNG_ML = 250
MAX_LUNG_ML = 12_000
HEIGHT_MM = (100, 450)
ONE_LUNG_SHARE = 0.1  # the smaller lung's share of the whole

MAX_END_SHARE = 0.15  # lung in an end slice, as a share of the fullest slice: the tip of an apex or of a recess
TOUCHING_MM2 = 500  # lung surface on the edge of the field of view, on both sides together
MAX_TOUCHING_MM2 = 30_000


def check_lungs(labels: NDArray[np.uint8], scheme: MaskScheme, torso: Torso) -> tuple[Caution, ...]:
    """Return the warnings that labels on the torso's grid deserve, or raise ScanRefusedError."""
    lungs = labels > 0
    lung_ml = np.count_nonzero(lungs) * torso.grid.voxel_ml
    box = bounding_box(lungs)
    if box is None or lung_ml < MIN_LUNG_ML:
        found = f"Only {lung_ml:.0f} ml of lung was found" if box else "No lungs were found"
        raise ScanRefusedError(Reason.NO_LUNGS, f"{found}. Is this a scan of the chest?")
    touches = [_touches_an_end(lungs), _touches_the_field(lungs, torso)]
    height_mm = (box[0].stop - box[0].start) * torso.grid.spacing_mm[0]
    if lung_ml > MAX_LUNG_ML or not HEIGHT_MM[0] <= height_mm <= HEIGHT_MM[1]:
        raise ScanRefusedError(
            Reason.IMPLAUSIBLE_LUNGS,
            f"What was found holds {lung_ml:,.0f} ml and is {height_mm:.0f} mm tall, which is unlike an adult's lungs. "
            "Check the scan's spacing, or give a mask.",
        )
    return lung_warnings(labels, scheme, at_edge=any(touches))


def lung_warnings(labels: NDArray[np.uint8], scheme: MaskScheme, *, at_edge: bool) -> tuple[Caution, ...]:
    applies = {Caution.LUNGS_AT_EDGE: at_edge, Caution.ONE_LUNG: _has_one_lung(labels, scheme)}
    return tuple(caution for caution in applies if applies[caution])


def _has_one_lung(labels: NDArray[np.uint8], scheme: MaskScheme) -> bool:
    if scheme is MaskScheme.BINARY:
        return False
    left = [lobe for lobe in Lobe if lobe.side is Side.LEFT] if scheme is MaskScheme.LOBES else [Side.LEFT]
    left_share = sum(np.count_nonzero(labels == label.value) for label in left) / np.count_nonzero(labels)
    return bool(min(left_share, 1 - left_share) < ONE_LUNG_SHARE)


def _touches_an_end(lungs: Mask) -> bool:
    areas = np.array([np.count_nonzero(section) for section in lungs])
    bottom, top = areas[[0, -1]] / areas.max()
    for end, share in (("top", top), ("bottom", bottom)):
        if share > MAX_END_SHARE:
            raise ScanRefusedError(
                Reason.LUNGS_CUT_OFF,
                f"The lungs are cut off at the {end} of the scan: its last slice there holds {share:.0%} as much lung "
                f"as the fullest one, and the limit is {MAX_END_SHARE:.0%}.",
            )
    return bool(top or bottom)


def _touches_the_field(lungs: Mask, torso: Torso) -> bool:
    beyond = np.pad(~torso.body & ~lungs, ((0, 0), (1, 1), (1, 1)), constant_values=True)
    bare = lungs & dilate(beyond, (0, 1, 1))[:, 1:-1, 1:-1]
    bare_mm2 = np.count_nonzero(bare) * torso.grid.spacing_mm[0] * torso.grid.spacing_mm[1:].mean()
    if bare_mm2 > MAX_TOUCHING_MM2:
        raise ScanRefusedError(
            Reason.LUNGS_CUT_OFF,
            f"The lungs are cut off by the field of view: {bare_mm2 / 100:.0f} cm² of lung lies on its edge, "
            f"and the limit is {MAX_TOUCHING_MM2 / 100:.0f} cm².",
        )
    return bool(bare_mm2 > TOUCHING_MM2)
