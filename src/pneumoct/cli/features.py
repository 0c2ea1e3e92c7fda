"""pneumoct features"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from pneumoct.cli import options
from pneumoct.cli.terminal import say, show_notes
from pneumoct.errors import InputError

if TYPE_CHECKING:
    from pneumoct.radiomics import Settings

_PANEL = "Radiomics"

Resample = Annotated[bool, Option(help="Resample to cubic voxels first.", rich_help_panel=_PANEL)]
VoxelSize = Annotated[
    float, Option(metavar="MM", help="The side of those voxels.", rich_help_panel=_PANEL)
]
Range = Annotated[
    tuple[float, float],
    Option(
        "--range",
        metavar="LOW HIGH",
        help="Voxels outside these HU leave the mask.",
        rich_help_panel=_PANEL,
    ),
]
NoRange = Annotated[
    bool, Option("--no-range", help="Keep every voxel of the mask.", rich_help_panel=_PANEL)
]
Families = Annotated[
    str,
    Option(
        help="Any of firstorder, glcm, glszm, glrlm, gldm and ngtdm, with commas; or all.",
        rich_help_panel=_PANEL,
    ),
]
BinWidths = Annotated[
    list[str] | None,
    Option(
        "--bin-width",
        metavar="[FAMILY=]HU,...",
        help="Such as 25 for every family, or glcm=10,20 for one. May be repeated.",
        rich_help_panel=_PANEL,
    ),
]
VOXEL_MM, RANGE_HU, FAMILIES = 1.15, (-1020.0, 180.0), "firstorder,glcm,glszm"


def features(
    scan: options.Scan,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    mask: Annotated[
        Path | None,
        Option(help="Any mask on the scan's grid. Without it, the lungs are segmented."),
    ] = None,
    label: Annotated[
        int | None, Option(min=1, help="Use this label alone, not all of the mask.")
    ] = None,
    resample: Resample = True,
    voxel_size: VoxelSize = VOXEL_MM,
    range_hu: Range = RANGE_HU,
    no_range: NoRange = False,
    families: Families = FAMILIES,
    bin_widths: BinWidths = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    hu_offset: options.HuOffset = None,
    window: options.Window = None,
    age: options.Age = None,
    sex: options.Sex = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Radiomics features, age, sex and aeration metrics of one scan, as one row."""
    from pneumoct.analysis import analyze
    from pneumoct.io.output import check_file, publish_file
    from pneumoct.io.reading import read_ct
    from pneumoct.io.table_writer import csv_text
    from pneumoct.radiomics import extract

    if label and not mask:
        raise BadParameter("--label needs --mask.")
    settings = to_settings(
        resample, voxel_size, None if no_range else range_hu, families, bin_widths
    )
    check_file(output, overwrite=overwrite)
    ct = read_ct(
        scan,
        series=series,
        orientation=orientation,
        hu_offset=hu_offset,
        window=window,
        age_years=age,
        sex=sex,
    )
    row = (
        extract(ct, mask, settings, label=label)
        if mask
        else analyze(ct, radiomics=settings).whole_lung_features()
    )
    publish_file(output, csv_text([row.to_row()]), overwrite=overwrite)
    show_notes(row.notes)
    say(f"{sum(value is not None for value in row.values())} values: {output}")


def to_settings(
    resample: bool,
    voxel_mm: float,
    range_hu: tuple[float, float] | None,
    families: str,
    bin_widths: list[str] | None,
) -> Settings:
    from pneumoct.radiomics.settings import DEFAULT_BIN_WIDTHS_HU, Settings

    names = families.lower().replace(",", " ").split()
    names = list(DEFAULT_BIN_WIDTHS_HU) if names == ["all"] else names
    given: dict[str, list[float]] = {}
    try:
        for entry in bin_widths or ():
            family, _, numbers = entry.lower().rpartition("=")
            given.setdefault(family, []).extend(float(number) for number in numbers.split(","))
        widths = (dict.fromkeys(names, given.pop("")) if "" in given else {}) | given
        return Settings(voxel_mm if resample else None, range_hu, names, widths)
    except (ValueError, InputError) as error:
        raise BadParameter(str(error)) from error
