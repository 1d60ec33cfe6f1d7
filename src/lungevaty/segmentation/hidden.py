"""Whether airless lung makes the crop of a threshold-based segmenter too small.

Consolidation, collapse and effusion settle at the back of the base, and look like the liver or the chest wall. A
healthy lung ends there in a thin recess behind the diaphragm, against the ribs and well behind the vertebrae. A
healthy apex has fat or a rib close above it, where an airless one has a cap of solid tissue under the ribs.
"""

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Side
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import Box, bounding_box
from lungevaty.core.reasons import Reason
from lungevaty.segmentation.checks import ONE_LUNG_SHARE
from lungevaty.segmentation.morphology import Mask
from lungevaty.segmentation.torso import Torso

# A voxel counts as bone in proportion to its density up to that of cortex, so metal weighs no more than that.
_SPONGY_HU, _RIB_HU, _CORTEX_HU = 100, 200, 300
_SPINE_WIDTH_MM = 50.0
_SPINE_HEIGHT_MM = 40.0  # more than a vertebra and its disc
_OFF_CENTRE_MM = 50.0  # scoliosis, or a field of view that is not centred
_BEHIND_LUNGS_MM = 40.0  # further back lies the couch

_BESIDE_SPINE_MM = (30.0, 80.0)  # the part of a lung that is examined, from the spine's centre outwards
_BEFORE_SPINE_MM = 50.0  # and forwards
_RECESS_MM = 15.0  # how far above that part's lowest point the lung must reach behind the spine
_BEFORE_RIBS_MM = 25.0  # or this close to the ribs
_TIP_MM = 5.0
_MAX_TIP_SHARE = 0.4  # of the lung's fullest slice; even a flat diaphragm leaves a ring

_SOLID_HU = (-15, 130)  # denser than fat, and lighter than bone
_APEX_MM = 30.0  # the part of the lungs, from their top down, over which a cap is looked for
_PLEURA_MM = 5.0  # what lies closer to the air is blurred by it
_CAP_MM = (15.0, 100.0)  # how far above the lungs' top a cap ends
_MAX_CAP_MM2 = 1200.0  # muscles of the neck reach about half of this in a lean patient


def check_not_hidden(labels: NDArray[np.uint8], torso: Torso) -> None:
    """Refuse right and left lungs whose air stops short of where their box should end."""
    box = bounding_box(labels)
    if box is None:
        return
    lungs = {side: labels == side.value for side in Side}
    least = ONE_LUNG_SHARE * np.count_nonzero(labels)  # a lung that is gone altogether earns a warning instead
    present = [side for side in Side if np.count_nonzero(lungs[side]) >= least]
    airless = [s for s in present if not (_tapers(lungs[s], torso) and _reaches_back(lungs[s], s, box, torso))]
    if airless:  # either lung may be the one that reaches lowest, so one clear base does not fix the box
        finding = "Neither lung holds air" if airless == present else f"The {airless[0].name.lower()} lung holds no air"
        raise _hidden(f"{finding} at the back of its base")
    if _cap_mm2(labels, box, torso) > _MAX_CAP_MM2:  # the apices are nearly level, so one clear apex does fix it
        raise _hidden("Neither lung holds air at its apex")


def _hidden(finding: str) -> ScanRefusedError:
    return ScanRefusedError(
        Reason.LUNGS_HIDDEN,
        f"{finding}, as with consolidation, collapse or effusion. The built-in segmenter follows air, so its crop "
        "could be too small. Use --segmenter lungmask, which includes airless lung, or give a mask.",
    )


def _cap_mm2(labels: NDArray[np.uint8], box: Box, torso: Torso) -> float:
    """Return the area over which solid tissue fills the way from the lungs up to a bone well above their top."""
    from scipy import ndimage  # slow to import, and a process that only hands out scans never gets here

    top = box[0].stop - 1
    first = max(top - torso.steps(_APEX_MM)[0], 0)
    region = slice(first, top + torso.steps(_CAP_MM[1])[0]), box[1], box[2]
    hu, lungs = ndimage.uniform_filter(torso.hu[region], (1, 3, 3)), labels[region] > 0
    surface = len(lungs) - 1 - lungs[::-1].argmax(axis=0)
    above = np.arange(len(lungs))[:, None, None] > surface + round(_PLEURA_MM / torso.grid.spacing_mm[0])
    not_solid = above & ((hu < _SOLID_HU[0]) | (hu > _SOLID_HU[1]))
    end = not_solid.argmax(axis=0)  # 0, and so below the top, where there is no lung or no end
    is_bone = np.take_along_axis(hu, end[None], axis=0)[0] > _SOLID_HU[1]
    is_high = (first + end - top) * torso.grid.spacing_mm[0] > _CAP_MM[0]
    return np.count_nonzero(is_bone & is_high) * torso.pixel_mm2


def _tapers(lung: Mask, torso: Torso) -> bool:
    areas = np.trim_zeros(np.array([np.count_nonzero(section) for section in lung]))
    return bool(areas[: torso.steps(_TIP_MM)[0] + 1].max() <= _MAX_TIP_SHARE * areas.max())


def _reaches_back(lung: Mask, side: Side, box: Box, torso: Torso) -> bool:
    """Say whether the part of a lung that lies beside the spine ends behind it, or near the ribs."""
    bone = _bone_map(torso, box, box[0].start + torso.steps(_SPINE_HEIGHT_MM)[0])
    if not bone.any():
        return True
    spine = _spine_columns(bone, torso, box)
    outwards_mm = (np.arange(len(spine)) - _quantile_index((bone * spine).sum(axis=0))) * torso.grid.spacing_mm[2]
    outwards_mm *= 1 if side is Side.LEFT else -1
    beside = (outwards_mm >= _BESIDE_SPINE_MM[0]) & (outwards_mm <= _BESIDE_SPINE_MM[1])
    side_view = np.asarray(lung[:, :, beside].any(axis=2))
    first_row = max(_quantile_index(bone @ spine) - torso.steps(_BEFORE_SPINE_MM)[1], 0)
    if not side_view[:, first_row:].any():
        return False
    lowest = int(side_view[:, first_row:].any(axis=1).argmax())
    row = _quantile_index(_bone_map(torso, box, lowest) @ spine)  # at this very height, as the spine slants
    # Rods or a fusion move the spine's middle backwards, but not the ribs.
    if (ribs := _bone_map(torso, box, lowest, _RIB_HU) @ beside).any():
        row = min(row, _quantile_index(ribs, 0.75) - torso.steps(_BEFORE_RIBS_MM)[1])
    return bool(side_view[lowest : lowest + torso.steps(_RECESS_MM)[0] + 1, max(row, 0) :].any())


def _bone_map(torso: Torso, box: Box, level: int, from_hu: float = _SPONGY_HU) -> NDArray[np.float32]:
    """Return how much bone the back half of the chest has at each row and column, in the slices round one."""
    reach = torso.steps(_SPINE_HEIGHT_MM / 2)[0]
    near = slice(max(level - reach, 0), level + reach + 1)
    bone: NDArray[np.float32] = ((torso.hu[near].clip(from_hu, _CORTEX_HU) - from_hu) * torso.body[near]).sum(axis=0)
    bone[: (box[1].start + box[1].stop) // 2] = bone[box[1].stop + torso.steps(_BEHIND_LUNGS_MM)[1] :] = 0
    return bone


def _spine_columns(bone: NDArray[np.float32], torso: Torso, box: Box) -> Mask:
    """Return the strip of columns, near the middle of the body, that holds the most bone."""
    columns_mm = np.arange(bone.shape[1]) * torso.grid.spacing_mm[2]
    midline_mm = np.average(columns_mm, weights=torso.body[box[0]].sum(axis=(0, 1)))
    central = np.abs(columns_mm - midline_mm) < _OFF_CENTRE_MM
    strips: Mask = np.abs(columns_mm[:, None] - columns_mm[central]) < _SPINE_WIDTH_MM / 2
    return strips[:, (bone.sum(axis=0) @ strips).argmax()]


def _quantile_index(weights: NDArray[np.floating], share: float = 0.5) -> int:
    running = weights.cumsum()
    return int(np.searchsorted(running, share * running[-1]))
