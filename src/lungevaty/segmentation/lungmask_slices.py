"""lungmask's own preparation and clean-up, round its U-Net, on only the slices that can change the result."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.geometry import bounding_box
from lungevaty.core.volume import Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.lungmask_network import Unet, import_lungmask
from lungevaty.segmentation.lungmask_sections import Section
from lungevaty.segmentation.morphology import dilate

_SIDE = 256  # the U-Net sees each slice's body at this size
_STEP_MM = 2.5  # that of the published recipe
_PROBE_MM = 30.0  # less than any lobe's height


class Slices:
    """The U-Net's labels for a scan's slices, each run when first asked for. Thin slices are taken every 2.5 mm."""

    def __init__(self, volume: Volume, unet: Unet) -> None:
        self._volume, self._unet = volume, unet
        self._step = max(1.0, _STEP_MM / volume.grid.spacing_mm[0])
        slices, rows, columns = volume.grid.shape
        self.grid = volume.grid.subgrid((round((slices - 1) / self._step) + 1, rows, columns), 0.0, (self._step, 1, 1))
        self.done: dict[int, Section] = {}

    def section(self, index: int) -> Section:
        self._run([index])
        return self.done[index]

    def every_slice(self) -> NDArray[np.uint8]:
        """Return lungmask's labels on `grid`, from a few slices and then the neighbours of each that has lung.

        That loses nothing, because the clean-up keeps only the largest connected part of each label.
        """
        count = self.grid.shape[0]
        pending = list(range(0, count, max(1, int(_PROBE_MM / self.grid.spacing_mm[0]))))
        while pending:
            self._run(pending)
            with_lung = [index for index, section in self.done.items() if section.values.any()]
            neighbours = {index + step for index in with_lung for step in (-1, 1) if 0 <= index + step < count}
            pending = sorted(neighbours - set(self.done))
        found, labels = np.zeros((count, _SIDE, _SIDE), np.uint8), np.zeros(self.grid.shape, np.uint8)
        for index, section in self.done.items():
            found[index] = section.values
        # The clean-up passes over the whole array for each speck. An empty border keeps the outside from being a hole.
        if box := bounding_box(dilate(found > 0, (1, 1, 1))):
            found[box] = import_lungmask().utils.postprocessing(found[box], disable_tqdm=True)
        for index, section in self.done.items():
            labels[index] = section.holding(found[index]).placed()
        return labels

    def _run(self, indices: Sequence[int]) -> None:
        pending, (_, rows, columns) = [index for index in indices if index not in self.done], self.grid.shape
        for start in range(0, len(pending), self._unet.batch):
            batch = pending[start : start + self._unet.batch]
            grids = (self.grid.subgrid((1, rows, columns), (index, 0, 0)) for index in batch)
            hu = np.concatenate([regrid(self._volume.hu, self._volume.grid, g, order=0, extend=True) for g in grids])
            squares, bodies = import_lungmask().utils.preprocess(hu, resolution=[_SIDE, _SIDE])
            for index, values, body in zip(batch, self._unet(squares), bodies, strict=True):
                self.done[index] = Section(values, tuple(body), (rows, columns))
