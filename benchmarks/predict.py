"""One real scan through the full-size network, beside the stated baseline.

LUNGEVATY_REFERENCE_DATA=../shared python benchmarks/predict.py

It needs the `benchmarks` extra. On a processor with bfloat16 instructions it also runs with them turned off.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from measuring import seconds, time_and_peak_mb
from reference import import_baseline, run_baseline, unpack_ct, write_seeded_checkpoint

from lungevaty import load_model
from lungevaty.hardware.device import dtype_name, pick_dtype

NETWORK_FLOP = 5.2e12
MATRIX_SIDE = 2048


def matrix_flops(dtype: torch.dtype) -> float:
    """Return the rate of a large matrix product in oneDNN, which bounds any implementation."""
    square = torch.randn(MATRIX_SIDE, MATRIX_SIDE).to(dtype).to_mkldnn()
    return 2 * MATRIX_SIDE**3 / min(seconds(lambda: torch.nn.functional.linear(square, square)) for _ in range(10))


def main(folder: Path) -> None:
    series, checkpoint = unpack_ct("lidc-0001", folder) / "dicom", write_seeded_checkpoint("full", folder)
    theirs, baseline = run_baseline("scan", series), import_baseline()
    print("baseline:", ", ".join(f"{stage} {theirs[stage]:.1f} s" for stage in ("segment", "prepare", "network")))
    case = baseline.CASES["full"]
    image, default = baseline.seeded_input(case), pick_dtype("auto", torch.device("cpu"))

    for dtype in dict.fromkeys([default, torch.float32]):
        precision, network_s = dtype_name(dtype), theirs["network"]
        if dtype != default:
            with torch.inference_mode():
                network_s = seconds(partial(baseline.network, baseline.seeded_state(case), case, image))
        total_s = theirs["total"] - theirs["network"] + network_s
        command = [sys.executable, "-m", "lungevaty", "predict", series, "--model", checkpoint, "--device", "cpu"]
        command_s, peak_mb = time_and_peak_mb([*command, "--precision", precision, "--out", folder / precision])
        ours_s = seconds(partial(load_model(checkpoint, device="cpu", precision=precision).run, image))
        rate = matrix_flops(dtype)
        print(f"{precision}: matrix products at {rate / 1e9:.0f} GFLOP/s, so the floor is {NETWORK_FLOP / rate:.1f} s")
        print(f"  network {ours_s:6.1f} s against {network_s:6.1f} s: {network_s / ours_s:.2f}x")
        print(f"  predict {command_s:6.1f} s against {total_s:6.1f} s: {total_s / command_s:.2f}x, in {peak_mb:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
