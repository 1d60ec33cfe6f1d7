"""The segmenter that needs no download: competitive region growing from seeds of lung and of other air."""

import math

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Side
from lungevaty.core.geometry import Box, bounding_box
from lungevaty.segmentation.filling import filled
from lungevaty.segmentation.morphology import Mask, dilate, erode, flood
from lungevaty.segmentation.seeds import AERATED_HU, Seeds, find_seeds
from lungevaty.segmentation.torso import Torso

_OTHER_AIR = len(Side) + 1
_AERATED_REACH_MM = 20.0
_OUTSIDE_AIR_HU = -965
_HAZY_HU = -350  # ground glass, and lung that shares its voxel with a wall
_HAZY_REACH_MM = 13.0
_WALL_MM = 4.5  # haze of a smaller radius may be a thin wall
_EDGE_HU = -200
_EDGE_MM = 4.5
_MIDLINE_MM = 30.0  # either lung may reach this far across the middle, behind the heart


def label_lungs(torso: Torso) -> NDArray[np.uint8]:
    """Return right and left lung, numbered as Side, on the torso's grid."""
    lungs = np.zeros(torso.hu.shape, dtype=np.uint8)
    seeds = find_seeds(torso)
    if box := bounding_box(seeds.lung):
        labels = _sides(torso, seeds.lung, box)
        labels[seeds.other] = _OTHER_AIR
        # The airways are a barrier and do not spread: they would run down the bronchi into lung too dense for a core.
        labels = flood(labels, ((passable & ~seeds.airways, reach) for passable, reach in _stages(torso, seeds)))
        labels[seeds.airways] = _OTHER_AIR
        # The recess beside the ribs slants outwards in a sheet so thin that region growing leaves its edge behind.
        left_behind, sideways = (labels == 0) & torso.body & (torso.hu < _EDGE_HU), (0, 0, torso.steps(_EDGE_MM)[2])
        for side in Side:
            lung = labels == side.value
            lungs[filled(lung | (dilate(lung, sideways) & left_behind), side, torso)] = side
    return lungs


def _stages(torso: Torso, seeds: Seeds) -> list[tuple[Mask, float]]:
    """Return where the seeds may spread, and how far. A thin wall looks like haze, so thin haze stops them soon."""
    hazy, wall = torso.body & (torso.hu < _HAZY_HU), [max(1, step) for step in torso.steps(_WALL_MM)]
    seen = torso.body | (torso.hu > _OUTSIDE_AIR_HU)  # the outline's bridges may cut off a sliver of lung
    return [
        (seeds.clear, math.inf),
        (seen & (torso.hu < AERATED_HU), max(torso.steps(_AERATED_REACH_MM))),
        (hazy, max(torso.steps(_HAZY_REACH_MM))),
        (dilate(erode(hazy, wall), wall), math.inf),
    ]


def _sides(torso: Torso, seeds: Mask, box: Box) -> NDArray[np.uint8]:
    """Label the lung seeds by side, from the back, where the spine keeps the lungs apart, to the front."""
    columns = np.arange(seeds.shape[2])
    midline = np.average(columns, weights=torso.body[box[0]].sum(axis=(0, 1)))
    left_mm = (columns - midline) * torso.grid.spacing_mm[2]
    by_position = seeds * np.where(left_mm > 0, Side.LEFT, Side.RIGHT).astype(np.uint8)
    certain = by_position * (np.abs(left_mm) > _MIDLINE_MM)
    certain[:, : (box[1].start + box[1].stop) // 2] = 0
    reached = flood(certain, [(seeds, math.inf)])
    return np.where(reached > 0, reached, by_position)
