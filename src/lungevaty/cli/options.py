"""Options that several commands share. Each command gives the default."""

from pathlib import Path
from typing import Annotated

import typer

from lungevaty.core.options import MaskScheme, Precision, SegmenterName

ModelOption = Annotated[
    list[Path],
    typer.Option("--model", metavar="MODEL", help="A model folder or published checkpoint. Repeat for an ensemble."),
]
DeviceOption = Annotated[str, typer.Option("--device", metavar="D", help="auto, cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[
    Precision, typer.Option("--precision", help="auto is bfloat16 where the device has instructions for it.")
]
SegmenterOption = Annotated[
    SegmenterName, typer.Option("--segmenter", help="What finds the lungs in a scan that comes without a mask.")
]
SegmenterWeightsOption = Annotated[
    Path | None,
    typer.Option("--segmenter-weights", metavar="FILE", help="lungmask's weights, in place of its own download."),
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
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
]
