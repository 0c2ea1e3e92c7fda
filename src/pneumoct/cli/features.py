"""pneumoct features"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Context, Option

from pneumoct.cli import options
from pneumoct.cli.options import radiomics_option
from pneumoct.cli.terminal import say, show_notes, show_step
from pneumoct.cli.usage import refuse_given
from pneumoct.errors import InputError

if TYPE_CHECKING:
    from pneumoct.radiomics import Settings

_PAPER_OPTIONS = ("resample", "voxel_size", "range_hu", "no_range", "families", "bin_widths")

Resample = Annotated[bool, radiomics_option(help="Resample to cubic voxels first.")]
VoxelSize = Annotated[float, radiomics_option(metavar="MM", help="The side of those voxels.")]
Range = Annotated[
    tuple[float, float],
    radiomics_option("--range", metavar="LOW HIGH", help="Voxels outside these HU leave the mask."),
]
NoRange = Annotated[bool, radiomics_option("--no-range", help="Keep every voxel of the mask.")]
Families = Annotated[
    str,
    radiomics_option(
        help="Any of firstorder, glcm, glszm, glrlm, gldm and ngtdm, with commas; or all."
    ),
]
BinWidths = Annotated[
    list[str] | None,
    radiomics_option(
        "--bin-width",
        metavar="[FAMILY=]HU,...",
        help="Such as 25 for every family, or glcm=10,20 for one. May be repeated.",
    ),
]
VOXEL_MM, RANGE_HU, FAMILIES = 1.15, (-1020.0, 180.0), "firstorder,glcm,glszm"


def features(
    context: Context,
    scan: options.Scan,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    mask: Annotated[
        Path | None,
        Option(help="Any mask on the scan's grid. Without it, the lungs are segmented."),
    ] = None,
    label: Annotated[
        str | None,
        Option(metavar="NUMBER|NAME", help="Use this one segment, not all of the mask."),
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Without --mask, where to take features: lungs, sides, lobes, opacities, kinds or "
            "one of them; may be repeated. With --mask, what it shows, or labels for each label.",
        ),
    ] = None,
    params: options.Params = None,
    segmenter: options.Segmenter = None,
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
    """Radiomics features of one scan, as one row: the paper's, or a parameter file's."""
    if not mask:
        refuse_given(context, ["label"], "without --mask")
    elif region and len(set(region)) > 1:
        raise BadParameter("--region takes one value with --mask.")
    from pneumoct.results.feature_file import write_features

    row = write_features(
        scan,
        output,
        radiomics_settings(context),
        mask=mask,
        label=int(label) if label and label.isdecimal() else label,
        region=",".join(dict.fromkeys(region or ())) or None,
        segmenter=segmenter,
        overwrite=overwrite,
        progress=show_step,
        series=series,
        orientation=orientation,
        hu_offset=hu_offset,
        window=window,
        age_years=age,
        sex=sex,
    )
    show_notes(row.notes)
    count = sum(value is not None for value in row.values())
    say(f"{count} values of the region '{row.settings['region']}': {output}")


def analysis_radiomics(context: Context) -> Settings | bool:
    """The `radiomics` of an analysis, from those radiomics options that the command has.

    A parameter file, a region or a region mask each imply --radiomics.
    """
    chosen = context.params
    regions = chosen.get("regions") or (["labels"] if chosen.get("region_mask") else [])
    if not (chosen["radiomics"] or chosen["params"] or regions):
        refuse_given(context, _PAPER_OPTIONS, "without --radiomics")
        return False
    from dataclasses import replace

    settings = radiomics_settings(context)
    try:
        return replace(settings, regions=regions or settings.regions).for_analysis()
    except InputError as error:
        raise BadParameter(str(error)) from error


def radiomics_settings(context: Context) -> Settings:
    """From the parameter file, or else from the paper's options if the command has them."""
    from pneumoct.radiomics.settings import DEFAULT_BIN_WIDTHS_HU, Settings

    chosen = context.params
    if chosen.get("params") or "families" not in chosen:
        refuse_given(context, _PAPER_OPTIONS, "with --params")
        return Settings(params=chosen["params"])
    voxel_mm, range_hu = chosen["voxel_size"], chosen["range_hu"]
    if not chosen["resample"]:
        refuse_given(context, ["voxel_size"], "with --no-resample")
        voxel_mm = None
    if chosen["no_range"]:
        refuse_given(context, ["range_hu"], "with --no-range")
        range_hu = None
    names = chosen["families"].lower().replace(",", " ").split()
    names = list(DEFAULT_BIN_WIDTHS_HU) if names == ["all"] else names
    given: dict[str, list[float]] = {}
    try:
        for entry in chosen["bin_widths"] or ():
            family, _, numbers = entry.lower().rpartition("=")
            given.setdefault(family, []).extend(float(number) for number in numbers.split(","))
        for_all = given.pop("", None)
        if for_all and set(names) <= given.keys():
            raise ValueError("A --bin-width for every family has no effect if each has its own.")
        widths = (dict.fromkeys(names, for_all) if for_all else {}) | given
        return Settings(voxel_mm, range_hu, names, widths)
    except (ValueError, InputError) as error:
        raise BadParameter(str(error)) from error
