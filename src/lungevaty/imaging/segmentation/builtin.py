"""The segmenter that needs no download: seeds of lung and of other air race each other out to the walls."""

import math

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Side
from lungevaty.core.geometry import bounding_box
from lungevaty.imaging.segmentation.morphology import Mask, Parts, between, dilate, erode, flood, shadow
from lungevaty.imaging.segmentation.seeds import AERATED_HU, Seeds, find_seeds
from lungevaty.imaging.segmentation.torso import Torso

_OTHER_AIR = len(Side) + 1
_HAZY_HU = -275  # ground glass, and lung that shares its voxel with the diaphragm
_HAZY_REACH_MM = 6.5
_MIDLINE_MM = 30.0  # either lung may reach this far across the middle, behind the heart
_VESSEL_MM = 4.5


def label_lungs(torso: Torso) -> NDArray[np.uint8]:
    """Return right and left lung, numbered as Side, on the torso's grid."""
    seeds = find_seeds(torso)
    labels = _sides(torso, seeds)
    labels[seeds.other] = _OTHER_AIR
    stages = [
        (torso.body & (torso.hu < seeds.clear_hu), math.inf),
        (torso.body & (torso.hu < AERATED_HU), 10),
        (torso.body & (torso.hu < _HAZY_HU), max(torso.steps(_HAZY_REACH_MM))),
    ]
    labels = flood(labels, stages)
    lungs = np.zeros_like(labels)
    for side in Side:
        lung = labels == side
        if box := bounding_box(dilate(lung, [step + 1 for step in torso.steps(_VESSEL_MM)])):
            lungs[box][_filled(lung[box], side, torso.steps(_VESSEL_MM))] = side
    return lungs


def _sides(torso: Torso, seeds: Seeds) -> NDArray[np.uint8]:
    """Label the lung seeds by side, from the back, where the spine keeps the lungs apart, to the front."""
    slices, rows, _ = bounding_box(seeds.lung)
    columns = np.arange(torso.hu.shape[2])
    leftwards_mm = (columns - np.average(columns, weights=torso.body[slices].sum(axis=(0, 1)))) * torso.grid.spacing_mm[
        2
    ]
    by_position = seeds.lung * np.where(leftwards_mm > 0, Side.LEFT, Side.RIGHT).astype(np.uint8)
    certain = by_position * (np.abs(leftwards_mm) > _MIDLINE_MM)
    certain[:, : (rows.start + rows.stop) // 2] = 0
    reached = flood(certain, [(seeds.lung, math.inf)])
    return np.where(reached > 0, reached, by_position)


def _filled(lung: Mask, side: Side, vessel_steps: list[int]) -> Mask:
    """Add the vessels, and tumours and consolidation, even where they lie against the ribs.

    Those have lung above them, below them and towards the midline. The diaphragm, heart and hilum do not.
    """
    lung = erode(dilate(lung, vessel_steps), vessel_steps)
    return between(lung, 0) & shadow(lung, 2, backwards=side is Side.RIGHT)
