"""How a volume becomes a network's input. A recipe is saved with the weights that were trained on it."""

from dataclasses import dataclass
from typing import Literal

from lungevaty.core.geometry import Shape, Triple


@dataclass(frozen=True)
class Recipe:
    """LungEvaty's: resample, window, crop to the lungs, resize. Axes are superior, posterior, left."""

    spacing_mm: Triple = (2.5, 1.4, 1.4)
    window_hu: tuple[float, float] = (-1350.0, 150.0)
    margin_voxels: Shape = (1, 2, 2)
    input_shape: Shape = (128, 160, 240)
    kind: Literal["lungevaty"] = "lungevaty"

    def __post_init__(self) -> None:
        if min(self.spacing_mm) <= 0 or min(self.input_shape) <= 0 or min(self.margin_voxels) < 0:
            raise ValueError("spacing_mm and input_shape must be positive, and margin_voxels not negative")
        if self.window_hu[0] >= self.window_hu[1]:
            raise ValueError("window_hu must run from low to high")


@dataclass(frozen=True)
class SybilRecipe:
    """The one that Sybil's published weights need: the whole scan, centred. It has nothing to set."""

    input_shape: Shape = (200, 256, 256)
    kind: Literal["sybil"] = "sybil"


AnyRecipe = Recipe | SybilRecipe
