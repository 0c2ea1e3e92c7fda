"""pneumoct listen"""

import signal
import time
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from pneumoct.cli import options
from pneumoct.cli.features import analysis_radiomics
from pneumoct.cli.terminal import tell
from pneumoct.cli.usage import given_settings, with_flags

_tls_option = partial(Option, rich_help_panel="TLS")


def listen(
    context: Context,
    output: options.Output,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs --allow.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 11112,
    title: Annotated[str, Option(help="This node's AE title.")] = "PNEUMOCT",
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="TITLE[@ADDRESS]",
            help="A caller to accept; all others are refused. May be repeated.",
        ),
    ] = None,
    send_to: Annotated[
        str | None,
        Option(metavar="TITLE@HOST:PORT", help="Send each result's SEG, SR and PDF here."),
    ] = None,
    quiet_seconds: Annotated[
        float, Option(min=0, help="A study is complete when nothing of it has come for this long.")
    ] = 30,
    keep_hours: Annotated[
        float, Option(min=0, help="Delete received images this long after their results are sent.")
    ] = 24,
    disk_gb: Annotated[
        float, Option(min=0, help="Refuse images while the received ones fill this much.")
    ] = 50,
    airways: options.Airways = False,
    vessels: options.Vessels = False,
    bands: options.Bands = None,
    save_bands: options.SaveBands = False,
    radiomics: options.Radiomics = False,
    params: options.Params = None,
    regions: options.Regions = None,
    model: options.Classifier = None,
    segmenter: options.Segmenter = None,
    lobe_model: options.LobeModel = None,
    airway_model: options.AirwayModel = None,
    orientation: options.Orientation = None,
    hu_offset: options.HuOffset = None,
    window: options.Window = None,
    timeout: options.Timeout = 900,
    certificate: Annotated[
        Path | None,
        _tls_option(help="This node's certificate (PEM). With it, callers must use TLS."),
    ] = None,
    key: Annotated[Path | None, _tls_option(help="Its private key.")] = None,
    authority: Annotated[
        Path | None,
        _tls_option(help="Callers and the destination must show a certificate signed by this."),
    ] = None,
    send_tls: Annotated[
        bool | None,
        _tls_option(help="Use TLS to the destination. The default follows --certificate."),
    ] = None,
) -> None:
    """A DICOM node: receive studies, analyse each, and send the results on."""
    from pneumoct.node.run import NodeSettings, run_node

    settings = given_settings(NodeSettings, context, radiomics=analysis_radiomics(context))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_node(output, settings, progress=_log)


def _log(done: int, total: int, remark: str = "") -> None:
    tell(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {with_flags(remark)}", style="")
