"""A synthetic chest CT whose lobes and nodules are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.geometry import Box, Grid, Triple
from lungevaty.core.options import MaskScheme
from lungevaty.core.volume import LungMask, Volume
from lungevaty.demo.phantom_anatomy import Chest, Coordinates

FIELD_MM = (300.0, 264.0, 348.0)

AIR_HU, LUNG_HU, FAT_HU, TISSUE_HU, COUCH_HU, BONE_HU = -1000, -850, -100, 40, 200, 500

_VESSELS_PER_LOBE = 3


@dataclass(frozen=True)
class Nodule:
    lobe: Lobe
    radius_mm: float
    malignant: bool = True
    hu: float = TISSUE_HU


@dataclass(frozen=True, eq=False)
class Phantom:
    volume: Volume
    lobes: LungMask
    nodules: NDArray[np.bool_]  # the malignant ones


def make_phantom(
    seed: int = 0,
    *,
    spacing_mm: Triple = (2.5, 3.0, 3.0),
    nodules: Sequence[Nodule] = (),
    noise_hu: float = 20.0,
    visit: int = 0,
) -> Phantom:
    """Return one person's scan. The seed fixes the anatomy and where each nodule lies; `visit` changes the noise."""
    rng = np.random.default_rng(seed)
    chest = Chest.random(rng)
    canvas = _Canvas(spacing_mm)
    lobes = chest.lobes(*canvas.axes_mm)

    _paint_body(canvas, chest)
    canvas.hu[lobes > 0] = LUNG_HU
    _paint_vessels(canvas, chest, rng)
    _paint_airways(canvas, chest)
    malignant = np.zeros(lobes.shape, dtype=bool)
    for nodule in nodules:
        centre = chest.points_in(nodule.lobe, 1, rng)[0]
        box, inside = canvas.paint_rod(centre, centre, nodule.radius_mm, nodule.hu)
        if nodule.malignant:
            malignant[box] |= inside & (lobes[box] > 0)

    canvas.hu += noise_hu * np.random.default_rng([seed, visit]).standard_normal(lobes.shape, dtype=np.float32)
    hu = np.rint(canvas.hu.clip(min=-1024)).astype(np.int16)
    volume = Volume(hu, canvas.grid, slice_thickness_mm=spacing_mm[0])
    return Phantom(volume, LungMask(lobes, MaskScheme.LOBES), malignant)


class _Canvas:
    """Voxels centred on the chest, to paint on in (superior, posterior, left) millimetres."""

    def __init__(self, spacing_mm: Triple) -> None:
        slices, rows, columns = (round(field / step) for field, step in zip(FIELD_MM, spacing_mm, strict=True))
        self.hu = np.full((slices, rows, columns), AIR_HU, dtype=np.float32)
        self.spacing_mm = np.array(spacing_mm)
        self.first_mm = (1 - np.array(self.hu.shape)) / 2 * self.spacing_mm
        self.grid = Grid.canonical((slices, rows, columns), spacing_mm, tuple(self.first_mm[::-1]))
        self.axes_mm = [
            (first + step * indices).astype(np.float32)
            for first, step, indices in zip(self.first_mm, spacing_mm, np.ogrid[:slices, :rows, :columns], strict=True)
        ]

    def paint_rod(
        self, start: Coordinates, end: Coordinates, radius_mm: float, hu: float
    ) -> tuple[Box, NDArray[np.bool_]]:
        """Paint what lies within a radius of a segment, with partial volume. Return a box and the rod's part of it."""
        blur_mm = float(self.spacing_mm.mean())
        reach_mm = radius_mm + blur_mm / 2
        low = np.ceil((np.minimum(start, end) - reach_mm - self.first_mm) / self.spacing_mm).astype(int).clip(min=0)
        high = ((np.maximum(start, end) + reach_mm - self.first_mm) / self.spacing_mm).astype(int) + 1
        box = slice(low[0], high[0]), slice(low[1], high[1]), slice(low[2], high[2])

        superior, posterior, left = self.axes_mm
        s, p, x = superior[box[0]] - start[0], posterior[:, box[1]] - start[1], left[:, :, box[2]] - start[2]
        along = end - start
        share = ((s * along[0] + p * along[1] + x * along[2]) / max(along @ along, 1e-9)).clip(0, 1)
        distance_mm = np.sqrt((s - share * along[0]) ** 2 + (p - share * along[1]) ** 2 + (x - share * along[2]) ** 2)
        self.hu[box] += ((reach_mm - distance_mm) / blur_mm).clip(0, 1) * (hu - self.hu[box])
        return box, distance_mm <= radius_mm


def _paint_body(canvas: _Canvas, chest: Chest) -> None:
    """Paint what is the same in every slice (couch, fat, muscle, spine), and the gas in the stomach."""
    _, posterior, left = canvas.axes_mm
    section = canvas.hu[:1].copy()
    under_couch_mm = posterior + (left / 40) ** 2 - (chest.half_depth_mm + 30)
    section[(under_couch_mm > 0) & (under_couch_mm < 8) & (np.abs(left) < 160)] = COUCH_HU
    section[chest.body(posterior, left, wall_mm=26)] = FAT_HU
    section[chest.body(posterior, left, wall_mm=16)] = TISSUE_HU
    section[np.hypot(posterior - 0.75 * chest.half_depth_mm, left) < 16] = BONE_HU
    canvas.hu[:] = section
    stomach = np.array([-chest.half_height_mm + 4, -5.0, 0.56 * chest.half_width_mm])
    canvas.paint_rod(stomach, stomach - [10, 0, 10], 15, AIR_HU)


def _paint_vessels(canvas: _Canvas, chest: Chest, rng: np.random.Generator) -> None:
    for lobe in Lobe:
        hilum = chest.hilum(1 if lobe.side is Side.LEFT else -1)
        for tip in chest.points_in(lobe, _VESSELS_PER_LOBE, rng):
            canvas.paint_rod(hilum, tip, rng.uniform(1.0, 2.5), TISSUE_HU)


def _paint_airways(canvas: _Canvas, chest: Chest) -> None:
    canvas.paint_rod(chest.carina, np.array([FIELD_MM[0] / 2, -20.0, 0.0]), 9, AIR_HU)
    for side in (-1, 1):
        hilum = chest.hilum(side)
        canvas.paint_rod(chest.carina, hilum, 6, AIR_HU)
        canvas.paint_rod(hilum, hilum + np.array([-35, 15, side * 18]), 3.5, AIR_HU)
        canvas.paint_rod(hilum, hilum + np.array([25, -5, side * 22]), 3, AIR_HU)
