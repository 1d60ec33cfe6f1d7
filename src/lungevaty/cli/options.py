"""Options that several commands share. Each command gives the default."""

from pathlib import Path
from typing import Annotated

import typer

from lungevaty.core.downloads import DEFAULT_MODEL
from lungevaty.core.options import MaskScheme, Precision, SegmenterName

_MODEL_HELP = "A model folder, published weights, or the name lungevaty or sybil. Repeat for an ensemble."

DefaultModelOption = Annotated[
    list[str] | None, typer.Option("--model", metavar="MODEL", help=f"{_MODEL_HELP} Default: {DEFAULT_MODEL}.")
]
DeviceOption = Annotated[
    str,
    typer.Option(
        "--device", metavar="D", help="auto, cpu, cuda, cuda:N or mps. auto tries CUDA, then MPS, then the CPU."
    ),
]
PrecisionOption = Annotated[
    Precision,
    typer.Option("--precision", help="auto is bfloat16 where the device has instructions for it, else float32."),
]
SegmenterOption = Annotated[
    SegmenterName, typer.Option("--segmenter", help="What finds the lungs in a scan that comes without a mask.")
]
ModelsSegmenterOption = Annotated[
    SegmenterName | None,
    typer.Option("--segmenter", help="What finds the lungs in a scan that has no mask. Default: the model's own."),
]
SegmenterWeightsOption = Annotated[
    Path | None,
    typer.Option(
        "--segmenter-weights", metavar="FILE", help="A file of lungmask weights, instead of downloading them."
    ),
]
MaskSchemeOption = Annotated[
    MaskScheme | None,
    typer.Option("--mask-scheme", help="What a mask's numbers mean. Default: as the manifest says, else binary."),
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        "--workers", metavar="N", min=1, help="Processes that read scans. Default: as cores and memory allow."
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://127.0.0.1:8786."),
]
