"""A scan as the network sees it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.geometry import Grid
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Caution


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays of the recipe's input shape. It holds no outcome, so relabelling a cohort keeps its cache."""

    image: NDArray[np.float32]
    regions: NDArray[np.uint8]
    scheme: MaskScheme  # what the numbers in `regions` mean
    grid: Grid
    scan_grid: Grid  # the source's own geometry, in which attention is written
    nodules: NDArray[np.bool_] | None = None
    warnings: tuple[Caution, ...] = ()
