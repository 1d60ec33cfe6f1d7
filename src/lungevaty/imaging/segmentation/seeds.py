"""Telling lung from the other air in a body, by its cores: what is left of the air when thin links are worn away."""

from dataclasses import dataclass

import numpy as np

from lungevaty.imaging.segmentation.morphology import Mask, Parts, between, dilate, erode
from lungevaty.imaging.segmentation.torso import Torso

AERATED_HU = -500
GAS_HU = -965  # lung holds blood, so only the worst emphysema has a lower mean
_AIR_HU = -1000
_AIRWAY_HU = -920
_THIN_WALL_HU = 150  # a wall shows at least this far above the lung's median, whatever the partial volume

_LINK_MM = 4.5  # the radius of the widest link to wear away: a lobar bronchus, or a gap in a thin wall
_MIN_CORE_ML = 20
_MIN_SEALED_SHARE = 0.1
_VESSEL_MAX_MM2 = 50
_MIN_VASCULAR_SHARE = 0.15
_MIN_VASCULAR_ML = 100  # folds of a blanket can pass for a few vessels
_AIRWAY_MAX_MM2 = 600
_AIRWAY_MIN_MM = 30


@dataclass(frozen=True, eq=False)
class Seeds:
    lung: Mask
    other: Mask  # airways, bowel gas, and air between the trunk and the arms or the couch
    clear: Mask  # air that holds no wall


def find_seeds(torso: Torso) -> Seeds:
    air = torso.body & (torso.hu < AERATED_HU)
    parenchyma = air & (torso.hu > GAS_HU)
    median_hu = float(np.median(torso.hu[parenchyma])) if parenchyma.any() else _AIR_HU
    clear = air & (torso.hu < median_hu + _THIN_WALL_HU)
    along, *across = torso.steps(_LINK_MM)
    cores = erode(clear, [max(along, 1), *across])

    sections = Parts(air, by_slice=True)
    sealed = sections.where(sections.means(dilate(~torso.body, (0, 1, 1))) == 0)
    middle = int((cores & parenchyma & sealed).sum(axis=(1, 2)).argmax())  # the lungs' widest slice
    gas_hu = (median_hu + _AIR_HU) / 2  # nearer to air than to this patient's lung
    airways = _airways(torso, erode(clear, [0, *across]), middle, max(gas_hu, _AIRWAY_HU))

    parts = Parts(cores & ~airways)
    mean_hu, inside = parts.means(torso.hu), parts.means(sealed) >= _MIN_SEALED_SHARE
    vascular = parts.means(_near_vessels(torso, clear)) >= _MIN_VASCULAR_SHARE
    core_ml = parts.sizes * torso.grid.voxel_ml
    # Gas that is sealed in, high in the chest, may be a bulla. Any other is bowel or outside air.
    stray = (mean_hu < gas_hu) & ~vascular & ((parts.slice_ranges()[1] < middle) | ~inside)
    ordinary = inside & (mean_hu > GAS_HU) & ~stray & (core_ml >= _MIN_CORE_ML)
    # Vessels alone give away a lung that the field of view cuts open, or that emphysema has emptied.
    lung = parts.where(ordinary | (vascular & (core_ml >= _MIN_VASCULAR_ML)))
    return Seeds(lung, airways | (parts.where(stray) & ~between(lung, 0)), clear)


def _near_vessels(torso: Torso, clear: Mask) -> Mask:
    """Return the air round small islands, which lung is full of and other air is not."""
    shores = Parts(dilate(clear, [0, *torso.steps(_LINK_MM)[1:]]) & ~clear, by_slice=True)
    vessels = shores.where(shores.sizes * torso.pixel_mm2 < _VESSEL_MAX_MM2)
    return dilate(vessels, [0, *torso.steps(2 * _LINK_MM)[1:]])


def _airways(torso: Torso, cores: Mask, middle: int, gas_hu: float) -> Mask:
    """Return the narrow columns of gas that rise above the middle of the lungs: trachea, bronchi and oesophagus.

    Taking them out also cuts the lungs off from the mouth or a tracheostomy.
    """
    sections = Parts(cores, by_slice=True)
    narrow = sections.sizes * torso.pixel_mm2 < _AIRWAY_MAX_MM2
    columns = Parts(sections.where(narrow & (sections.means(torso.hu) < gas_hu)))
    lowest, highest = columns.slice_ranges()
    return columns.where((highest - np.maximum(lowest, middle)) * torso.grid.spacing_mm[0] >= _AIRWAY_MIN_MM)
