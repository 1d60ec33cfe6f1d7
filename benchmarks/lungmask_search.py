"""The box that scoring searches for, beside the box from every slice, with the same U-Net.

python benchmarks/lungmask_search.py UNET.pth SCAN... [--noise HU]

The weights are R231's own, or those of trained_unet.py. Time is that of the U-Net, so this counts slices.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from lungevaty.core.options import SegmenterName
from lungevaty.core.scan import Scan
from lungevaty.imaging.reading import read_scan
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.interface import SegmenterSettings
from lungevaty.segmentation.lungmask_network import Unet
from lungevaty.segmentation.lungmask_search import search
from lungevaty.segmentation.lungmask_slices import Slices
from lungevaty.segmentation.torso import find_torso

sys.path.append(str(Path(__file__).parents[1]))  # to measure with the same tools as the tests
from tests.support.lungs import dice, with_noise
from tests.support.unet import recipe_box


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unet", type=Path)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--noise", type=float, default=0, help="the standard deviation of noise to add, in HU")
    given, rows = parser.parse_args(), []
    unet = Unet(SegmenterSettings(SegmenterName.LUNGMASK, given.unet))
    for path in given.scans:
        volume = read_scan(Scan("", path))
        volume = with_noise(volume, given.noise) if given.noise else volume
        slices = Slices(volume, unet)
        found = search(slices.section, find_torso(volume), slices.grid, np.arange(3, dtype=np.uint8), rough=False)
        count, whole = len(slices.done), slices.every_slice()
        if found is None:
            found, count = whole, len(slices.done)
        boxes = [
            recipe_box(regrid(mask, slices.grid, volume.grid, 0, extend=True), volume.grid) for mask in (found, whole)
        ]
        rows.append((count, slices.grid.shape[0], np.abs(np.subtract(*boxes)).max(), dice(found, whole)))
        print("{}: {} of {} slices, worst face {} voxels, Dice {:.3f}".format(path, *rows[-1]), flush=True)
    run, slices_in_all, worst, dices = np.transpose(rows)
    print(
        f"The box is equal in {np.sum(worst == 0)} of {len(rows)} scans, and within {worst.max():.0f} voxels. "
        f"A scan took {run.mean():.0f} slices ({run.min():.0f} to {run.max():.0f}), "
        f"{slices_in_all.sum() / run.sum():.1f}x fewer than all. The lowest Dice is {dices.min():.3f}."
    )


if __name__ == "__main__":
    main()
