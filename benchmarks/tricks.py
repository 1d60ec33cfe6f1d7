"""What each speed trick gains on the whole `predict` command.

LUNGEVATY_REFERENCE_DATA=../shared python benchmarks/tricks.py [--avx2] [--unet FILE] CASE PRECISION TRICK...

CASE is full (LungEvaty), sybil or m3fm. `--avx2` holds the libraries to the instructions of an older processor. A
trick is switched off in a copy of the package, so that workers do without it too.
"""

import argparse
import compileall
import os
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import time_and_peak_mb
from reference import unpack_ct, write_seeded_checkpoint

import lungevaty

# The module, and a line at its end that switches the trick off.
TRICKS = {
    "winograd": ("layers/winograd.py", "use_winograd = lambda network: None"),
    "packed-weights": ("hardware/private_operators.py", "can_pack = lambda dtype: False"),
    "blocked-attention": ("layers/kernels.py", "attend_in_blocks = F.scaled_dot_product_attention"),
    "blocked-tokens": ("layers/transformer.py", "Block.forward_in_place = lambda b, x, r, _: x.copy_(b(x, r))"),
}


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case")
    parser.add_argument("precision")
    parser.add_argument("tricks", nargs="+", choices=TRICKS)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--unet", help="Crop with lungmask and these weights, in place of the built-in segmenter.")
    options = parser.parse_args()
    if options.avx2:
        os.environ |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    scan, model = unpack_ct("lidc-0001", folder), write_seeded_checkpoint(options.case, folder)
    segmenter = ["--segmenter-weights", options.unet] if options.unet else ["--segmenter", "builtin"]

    def seconds_without(trick: str | None) -> float:
        copy = folder / str(trick)
        package = shutil.copytree(Path(lungevaty.__file__).parent, copy / "lungevaty")
        if trick:
            module, line = TRICKS[trick]
            (package / module).write_text(f"{(package / module).read_text()}\n{line}\n")
        compileall.compile_dir(package, quiet=1)
        os.environ["PYTHONPATH"] = str(copy)
        arguments = ["--model", model, *segmenter, "--precision", options.precision, "--out", copy / "out"]
        return time_and_peak_mb([sys.executable, "-m", "lungevaty", "predict", scan / "dicom", *arguments])[0]

    with_all = seconds_without(None)
    print(f"with every trick: {with_all:.1f} s")
    for trick in options.tricks:
        without = seconds_without(trick)
        print(f"without {trick}: {without:.1f} s, so it gains {without / with_all - 1:.0%}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
