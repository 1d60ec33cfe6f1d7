"""One real scan through the full-size network, beside the stated baseline.

LUNGEVATY_REFERENCE_DATA=../shared python benchmarks/predict.py [--unet FILE] [--precision float32] [--batch N]

It needs the `benchmarks` extra. The default `predict` includes lungmask, whose work depends on what its U-Net finds.
Give R231's own weights or those of trained_unet.py; without either, a stand-in is first trained on this scan.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import seconds, time_and_peak_mb
from reference import import_baseline, run_baseline, unpack_ct, write_seeded_checkpoint
from trained_unet import at_full_size, train_unet

from lungevaty import load_model
from lungevaty.core.options import SegmenterName
from lungevaty.core.scan import Scan
from lungevaty.hardware.device import dtype_name, pick_dtype
from lungevaty.imaging.reading import read_scan
from lungevaty.segmentation.interface import SegmenterSettings
from lungevaty.segmentation.lungmask_network import Unet
from lungevaty.segmentation.lungmask_search import search
from lungevaty.segmentation.lungmask_slices import Slices
from lungevaty.segmentation.torso import find_torso

NETWORK_FLOP = 5.2e12
MATRIX_SIDE = 2048
STAGES = ("segment", "prepare", "network")
TRAINING_STEPS = 700


def matrix_flops(dtype: torch.dtype) -> float:
    """Return the rate of a large matrix product in oneDNN, which bounds any implementation."""
    square = torch.randn(MATRIX_SIDE, MATRIX_SIDE).to(dtype).to_mkldnn()
    return 2 * MATRIX_SIDE**3 / min(seconds(lambda: torch.nn.functional.linear(square, square)) for _ in range(10))


def write_unet(given: Path | None, series: Path, path: Path) -> int:
    """Write full-size weights, and return how many of the scan's slices the search runs with them."""
    volume = read_scan(Scan("", series))
    state = torch.load(given, "cpu", weights_only=True) if given else train_unet([volume], TRAINING_STEPS).state_dict()
    torch.save(at_full_size(state), path)
    slices = Slices(volume, Unet(SegmenterSettings(SegmenterName.LUNGMASK, path, "cpu")))
    search(slices.section, find_torso(volume), slices.grid, np.arange(3, dtype=np.uint8), rough=False)
    return len(slices.done)


def main(folder: Path, unet: Path | None, precision: str, batch: int) -> None:
    series, checkpoint = unpack_ct("lidc-0001", folder) / "dicom", write_seeded_checkpoint("full", folder)
    print(f"The search runs the U-Net on {write_unet(unet, series, folder / 'unet.pth')} slices.")
    theirs, baseline = run_baseline("scan", series), import_baseline()
    case, cpu = baseline.CASES["full"], torch.device("cpu")
    image, dtype = baseline.seeded_input(case), pick_dtype(precision, cpu)
    if dtype != pick_dtype("auto", cpu):  # the baseline takes bfloat16 wherever it can
        with torch.inference_mode():
            theirs["network"] = seconds(partial(baseline.network, baseline.seeded_state(case), case, image))
    total_s = sum(theirs[stage] for stage in STAGES)
    print(f"baseline {total_s:.1f} s:", ", ".join(f"{stage} {theirs[stage]:.1f} s" for stage in STAGES))

    command = [sys.executable, "-m", "lungevaty", "predict", series, "--model", checkpoint, "--device", "cpu"]
    command += ["--precision", precision]
    choices = {"lungmask": ["--segmenter-weights", folder / "unet.pth"], "builtin": ["--segmenter", "builtin"]}
    for name, choice in choices.items():
        command_s, peak_mb = time_and_peak_mb([*command, *choice, "--out", folder / name])
        print(f"predict with {name}: {command_s:.1f} s, {total_s / command_s:.2f}x, in {peak_mb:.0f} MB")
    network = partial(load_model(checkpoint, device="cpu", precision=precision).run, image)
    ours_s = seconds(network)
    rate = matrix_flops(dtype)
    print(f"network in {dtype_name(dtype)}: {ours_s:.1f} s, {theirs['network'] / ours_s:.2f}x")
    print(f"matrix products: {rate / 1e9:.0f} GFLOP/s, of which the network gets {NETWORK_FLOP / rate / ours_s:.0%}")

    if batch > 1:
        manifest = folder / "batch.csv"
        manifest.write_text("scan_id,path\n" + "".join(f"{number},{series}\n" for number in range(batch)))
        command[command.index(series)] = manifest
        batch_s, _ = time_and_peak_mb([*command, *choices["builtin"], "--out", folder / "batch"])
        each_s, alone_s = (batch_s - command_s) / (batch - 1), (ours_s + seconds(network)) / 2
        print(f"each further scan of {batch}, with builtin: {each_s:.1f} s, {each_s / alone_s:.2f} times the network")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unet", type=Path)
    parser.add_argument("--precision", choices=["auto", "float32"], default="auto")
    parser.add_argument("--batch", type=int, default=1, help="Also score this many scans in one command.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
