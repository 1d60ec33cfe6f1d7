"""lungmask on every slice, as `segment` and `preprocess` run it, beside stock lungmask with the same U-Net.

LUNGEVATY_REFERENCE_DATA=../shared python benchmarks/lungmask_speed.py [--slices N]

Both get N slices from the middle of lidc-0001, first at its own 2.5 mm and then interpolated to 1 mm.
Every slice holds lung, so the time that we save above and below the lungs of a whole scan does not count.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from reference import unpack_ct

from lungevaty.core.options import Precision, SegmenterName
from lungevaty.core.scan import Scan
from lungevaty.core.volume import Volume
from lungevaty.hardware.device import dtype_name, pick_device, pick_dtype
from lungevaty.imaging.reading import read_scan
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.interface import SegmenterSettings
from lungevaty.segmentation.lungmask_network import Unet, import_lungmask
from lungevaty.segmentation.lungmask_slices import Slices

sys.path.append(str(Path(__file__).parents[1]))  # to measure with the same tools as the tests
from tests.support.lungs import dice
from tests.support.unet import lung_finding_unet

FIRST_SLICE = 70


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=20, help="20 is one batch of stock lungmask")
    count = parser.parse_args().slices
    device = pick_device()
    dtype = pick_dtype(Precision.AUTO, device)
    with tempfile.TemporaryDirectory() as scratch:
        volume = read_scan(Scan("lidc-0001", unpack_ct("lidc-0001", Path(scratch)) / "dicom"))
        weights = Path(scratch) / "seeded.pth"
        torch.save(lung_finding_unet().state_dict(), weights)
        stock = import_lungmask().LMInferer(modelpath=str(weights), tqdm_disable=True)
        unet = Unet(SegmenterSettings(SegmenterName.LUNGMASK, weights))
        unet(np.zeros((1, 256, 256)))  # which loads it

    def slab(slices: int, step_mm: float) -> Volume:
        grid = volume.grid.subgrid((slices, *volume.grid.shape[1:]), (FIRST_SLICE, 0, 0), (step_mm / 2.5, 1, 1))
        return Volume(regrid(volume.hu, volume.grid, grid, order=1).round().astype(np.int16), grid)

    def every_slice(scan: Volume) -> np.ndarray:
        slices = Slices(scan, unet)
        return regrid(slices.every_slice(), slices.grid, scan.grid, order=0, extend=True)

    stock.apply(slab(1, 2.5).hu), every_slice(slab(1, 2.5))  # warm both up
    for step_mm in (2.5, 1.0):
        scan = slab(count, step_mm)
        start = time.perf_counter()
        expected = stock.apply(scan.hu)
        middle = time.perf_counter()
        labels = every_slice(scan)
        stock_s, ours_s = middle - start, time.perf_counter() - middle
        sampled = np.floor(np.arange(0, count - 1, 2.5 / step_mm) + 0.5).astype(int)
        print(
            f"{step_mm} mm slices on {device}: stock {stock_s / count:.2f} s a slice, "
            f"ours in {dtype_name(dtype)} {ours_s / count:.2f} s, {stock_s / ours_s:.1f}x, "
            f"Dice {dice(labels, expected):.4f} ({dice(labels[sampled], expected[sampled]):.4f} on the recipe's grid)"
        )


if __name__ == "__main__":
    main()
