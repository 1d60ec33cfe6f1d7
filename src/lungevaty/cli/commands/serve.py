"""`lungevaty serve`."""

import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli import options
from lungevaty.cli.fit_options import ClinicalOption
from lungevaty.cli.table_options import DateOrderOption
from lungevaty.core.downloads import DEFAULT_MODEL
from lungevaty.core.errors import InputError
from lungevaty.core.options import Precision
from lungevaty.service.settings import Destination, Sender, ServiceSettings

TOKEN_VARIABLE = "LUNGEVATY_TOKEN"
_DEFAULT = ServiceSettings()


def serve(
    model: options.DefaultModelOption = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The HTTP port.")] = _DEFAULT.port,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address for HTTP. Any but loopback needs a token.")
    ] = _DEFAULT.host,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help=f"A file with the token that callers must give, of 16 characters or more. Or set {TOKEN_VARIABLE}.",
        ),
    ] = None,
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the queue, images and results.")
    ] = _DEFAULT.data,
    dicom_port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Run a DICOM node on this port.")
    ] = None,
    dicom_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address of the DICOM node. Any but loopback needs --sender.")
    ] = _DEFAULT.dicom_host,
    ae_title: Annotated[str, typer.Option(metavar="TITLE", help="The node's AE title.")] = _DEFAULT.ae_title,
    sender: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TITLE@ADDRESS", help="Who may send images, as in PACS@10.0.0.5 or PACS@10.0.0.0/24. Repeatable."
        ),
    ] = None,
    destination: Annotated[
        str | None,
        typer.Option(metavar="TITLE@HOST:PORT", help="Send results here. Without it, they stay on the node."),
    ] = None,
    quiet_seconds: Annotated[
        float, typer.Option(metavar="S", min=0, help="Score a study once no image has come for this long.")
    ] = _DEFAULT.quiet_s,
    queue_limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="The most unfinished jobs to accept. Default: as many as the disk holds."
        ),
    ] = None,
    keep_free_mb: Annotated[
        int, typer.Option(metavar="MB", min=0, help="Turn images away when the disk has less room than this.")
    ] = _DEFAULT.keep_free_mb,
    study_limit_mb: Annotated[
        int, typer.Option(metavar="MB", min=1, help="The largest upload or study to accept.")
    ] = _DEFAULT.study_limit_mb,
    keep_images_hours: Annotated[
        float, typer.Option(metavar="H", min=0, help="Remove a job's images this long after it is done.")
    ] = _DEFAULT.keep_images_h,
    segmenter: options.ModelsSegmenterOption = None,
    segmenter_weights: options.SegmenterWeightsOption = None,
    clinical: ClinicalOption = None,
    date_order: DateOrderOption = None,
    precision: options.PrecisionOption = Precision.AUTO,
    device: options.DeviceOption = "auto",
    workers: options.WorkersOption = None,
) -> None:
    """Run a worklist page, an HTTP API and a DICOM node."""
    settings = ServiceSettings(
        data=data,
        host=host,
        port=port,
        token=token_file.read_text(encoding="utf-8-sig").strip() if token_file else os.environ.get(TOKEN_VARIABLE),
        dicom_host=dicom_host,
        dicom_port=dicom_port,
        ae_title=ae_title,
        senders=tuple(map(Sender.parse, sender or ())),
        destination=Destination.parse(destination) if destination else None,
        quiet_s=quiet_seconds,
        queue_limit=queue_limit,
        keep_free_mb=keep_free_mb,
        study_limit_mb=study_limit_mb,
        keep_images_h=keep_images_hours,
    )
    try:
        from lungevaty.service.server import serve
    except ModuleNotFoundError as error:
        raise InputError(f"The service needs {error.name}: install lungevaty with its `serve` extra.") from None

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("lungevaty").setLevel(logging.INFO)
    running = serve(
        model or DEFAULT_MODEL,
        settings,
        segmenter=segmenter,
        segmenter_weights=segmenter_weights,
        clinical=clinical,
        date_order=date_order,
        device=device,
        precision=precision,
        workers=workers,
    )
    with suppress(KeyboardInterrupt), running as service:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if service.dicom_port:
            results = f"go to {destination}" if destination else "stay on this node"
            print(f"DICOM node {ae_title} on {dicom_host}:{service.dicom_port}. Results {results}.", file=sys.stderr)
        print(f"Serving at {service.url} with data in {data}. For research use. Ctrl-C stops.", file=sys.stderr)
        while True:
            signal.pause()
