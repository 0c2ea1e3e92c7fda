"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_READING = "Reading the scan"

Scan = Annotated[
    Path,
    Argument(metavar="INPUT", help="A DICOM folder or zip, or a NIfTI, NRRD or MetaImage file."),
]
Manifest = Annotated[Path, Argument(help="A .csv or .xlsx table; paths are relative to it.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder to write.")]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace files of the same name that are not an untouched earlier output.",
    ),
]
Series = Annotated[
    str | None,
    Option(
        help="The DICOM series: its key from `inspect`, its UID or its description.",
        rich_help_panel=_READING,
    ),
]
Orientation = Annotated[
    str | None,
    Option(
        help="Where the file's three axes point, such as LPS; overrules the header.",
        rich_help_panel=_READING,
    ),
]
HuOffset = Annotated[
    float | None,
    Option(help="Add this to every value to get HU, such as -1024.", rich_help_panel=_READING),
]
Window = Annotated[
    tuple[float, float] | None,
    Option(
        metavar="LEVEL WIDTH",
        help="The window of a scan stored as 0 to 255.",
        rich_help_panel=_READING,
    ),
]
