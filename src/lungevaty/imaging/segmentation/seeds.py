"""Telling lung from the other air in a body, by its cores: what is left of the air when thin links are worn away."""

from dataclasses import dataclass

import numpy as np

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.segmentation.morphology import Mask, Parts, dilate, erode
from lungevaty.imaging.segmentation.torso import Torso

AIR_HU = -1000
GAS_HU = -965  # lung holds blood, so that even with emphysema its mean is above this
AERATED_HU = -500
_THIN_WALL_HU = 150  # at least this far above the lung's median, whatever the partial volume

_LINK_MM = 4.5  # the radius of the widest link to wear away: a lobar bronchus, or a gap in a thin wall
_MIN_CORE_ML = 20
_MIN_SEALED_SHARE = 0.1
_AIRWAY_MAX_MM2 = 600
_AIRWAY_MIN_MM = 30


@dataclass(frozen=True, eq=False)
class Seeds:
    lung: Mask
    other: Mask  # airways, bowel gas, and air between the trunk and the arms or the couch
    clear_hu: float  # below this, a voxel holds no wall


def find_seeds(torso: Torso) -> Seeds:
    air = torso.body & (torso.hu < AERATED_HU)
    parenchyma = air & (torso.hu > GAS_HU)
    if not parenchyma.any():
        raise _no_lungs()
    clear_hu = min(AERATED_HU, float(np.median(torso.hu[parenchyma])) + _THIN_WALL_HU)
    along, *across = torso.steps(_LINK_MM)
    cores = erode(air & (torso.hu < clear_hu), [max(along, 1), *across])

    sections = Parts(air, by_slice=True)
    sealed = sections.where(sections.means(dilate(~torso.body, (0, 1, 1))) == 0)
    middle = int((cores & parenchyma & sealed).sum(axis=(1, 2)).argmax())  # the lungs' widest slice
    airways = _airways(torso, cores, middle)

    parts = Parts(cores & ~airways)
    mean_hu, inside = parts.means(torso.hu), parts.means(sealed) >= _MIN_SEALED_SHARE
    lung = inside & (mean_hu > GAS_HU) & (parts.sizes * torso.grid.voxel_ml >= _MIN_CORE_ML)
    if not lung.any():
        raise _no_lungs()
    # Low in the chest, whatever is nearer to air than to this patient's lung is bowel. Higher up it may be a bulla.
    lung_hu = mean_hu[(parts.sizes * lung).argmax()]
    bowel = (mean_hu < (lung_hu + AIR_HU) / 2) & (parts.slice_ranges()[1] < middle)
    return Seeds(parts.where(lung & ~bowel), parts.where(bowel | ~inside) | airways, clear_hu)


def _airways(torso: Torso, cores: Mask, middle: int) -> Mask:
    """Return the narrow columns of gas that rise above the middle of the lungs: trachea, bronchi and oesophagus.

    Taking them out also cuts the lungs off from the mouth or a tracheostomy.
    """
    slice_mm, row_mm, column_mm = torso.grid.spacing_mm
    sections = Parts(cores, by_slice=True)
    narrow = sections.sizes * row_mm * column_mm < _AIRWAY_MAX_MM2
    columns = Parts(sections.where(narrow & (sections.means(torso.hu) < -920)))
    lowest, highest = columns.slice_ranges()
    return columns.where((highest - np.maximum(lowest, middle)) * slice_mm >= _AIRWAY_MIN_MM)


def _no_lungs() -> ScanRefusedError:
    return ScanRefusedError(Reason.NO_LUNGS, "No lungs were found. Is this a scan of the chest?")
