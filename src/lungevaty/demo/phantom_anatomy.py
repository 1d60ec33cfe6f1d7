"""The shape of a phantom's chest, as formulas that any grid can sample.

Points are (superior, posterior, left) millimetres from the middle of the chest, which is the middle of the scan.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Lobe

Coordinates = NDArray[np.floating]

_NODULE_CLEARANCE_MM = 16.0


@dataclass(frozen=True)
class Chest:
    half_height_mm: float  # of the lungs
    half_depth_mm: float
    half_width_mm: float
    dome_mm: float  # how far the diaphragm rises into them

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        return cls(*rng.uniform((108, 76, 122, 40), (126, 88, 138, 55)).tolist())

    @property
    def carina(self) -> Coordinates:
        return np.array([0.4 * self.half_height_mm, 0.0, 0.0])

    def hilum(self, side: int) -> Coordinates:
        """Return where bronchus and vessels enter the right (side -1) or left (+1) lung."""
        return np.array([0.15 * self.half_height_mm, 8.0, side * 0.38 * self.half_width_mm])

    def body(self, posterior: Coordinates, left: Coordinates, wall_mm: float) -> NDArray[np.bool_]:
        """Say which points of a slice lie within a wall of this thickness round the lungs."""
        depth, width = self.half_depth_mm + wall_mm, self.half_width_mm + wall_mm
        return np.abs(posterior / depth) ** 3 + np.abs(left / width) ** 3 < 1

    def lobes(self, superior: Coordinates, posterior: Coordinates, left: Coordinates) -> NDArray[np.uint8]:
        """Return the lobe at each point, or 0. Surfaces are heights over a slice, which keeps a whole grid cheap."""
        height = superior / self.half_height_mm
        back, out = posterior / self.half_depth_mm, left / self.half_width_mm
        inward = np.clip(1 - ((np.abs(out) - 0.56) / 0.44) ** 2 - back**2, 0, 1)  # 1 on a lung's axis, 0 on its rim
        apex = 2 * inward**0.3 - 1
        diaphragm = np.sqrt(inward) * (self.dome_mm / self.half_height_mm) * np.where(out < 0, 1.0, 0.8) - 1
        heart = np.clip(1 - ((out - 0.12) / 0.42) ** 2 - ((back + 0.4) / 0.55) ** 2, 0, 1)
        floor = np.maximum(diaphragm, np.sqrt(heart) - 1)

        above_oblique, above_horizontal = height > 0.7 * back - 0.1, height > 0.15
        left_lobe = np.where(above_oblique, Lobe.LEFT_UPPER, Lobe.LEFT_LOWER).astype(np.uint8)
        right_front = np.where(above_horizontal, Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE)
        right_lobe = np.where(above_oblique, right_front, Lobe.RIGHT_LOWER).astype(np.uint8)
        return np.where(out > 0, left_lobe, right_lobe) * ((height > floor) & (height < apex))

    def points_in(self, lobe: Lobe, count: int, rng: np.random.Generator) -> Coordinates:
        """Return (count, 3) random points of a lobe, as far as possible with room for a nodule round them."""
        reach = np.array([self.half_height_mm, self.half_depth_mm, self.half_width_mm])
        points = rng.uniform(-reach, reach, (1000, 3))
        points = points[self.lobes(*points.T) == lobe]
        probes = points + _NODULE_CLEARANCE_MM * np.vstack([np.eye(3), -np.eye(3)])[:, None]
        room = (self.lobes(*probes.T) == lobe).sum(axis=1)
        return points[np.argsort(-room, kind="stable")[:count]]
