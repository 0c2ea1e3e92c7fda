"""Arguments and options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_reading_option = partial(Option, rich_help_panel="Reading the scan")
_figures_option = partial(Option, rich_help_panel="Further figures")
radiomics_option = partial(Option, rich_help_panel="Radiomics")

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
    _reading_option(help="The DICOM series: its key from `inspect`, its UID or its description."),
]
Orientation = Annotated[
    str | None,
    _reading_option(help="Where the file's three axes point, such as LPS; overrules the header."),
]
HuOffset = Annotated[
    float | None, _reading_option(help="Add this to every value to get HU, such as -1024.")
]
Window = Annotated[
    tuple[float, float] | None,
    _reading_option(metavar="LEVEL WIDTH", help="The window of a scan stored as 0 to 255."),
]
OverwriteFile = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
Age = Annotated[
    float | None,
    _reading_option(min=0, max=130, help="The patient's age in years, in place of the header's."),
]
Sex = Annotated[str | None, _reading_option(help="F, M or other, in place of the header's.")]
Airways = Annotated[
    bool, _figures_option("--airways", help="Also find and measure the bronchial tree.")
]
Vessels = Annotated[
    bool, _figures_option("--vessels", help="Also find and measure the lungs' vessels.")
]
Bands = Annotated[
    list[str] | None,
    _figures_option(
        "--band",
        metavar="NAME=LOW:HIGH",
        help="Also measure the lung with LOW <= HU < HIGH, such as ggo=-700:-300. An end may be "
        "left out. May be repeated.",
    ),
]
SaveBands = Annotated[
    bool, _figures_option("--save-bands", help="Also write each band of density as a mask.")
]
Radiomics = Annotated[bool, Option("--radiomics", help="Also extract radiomics features.")]
Params = Annotated[
    Path | None,
    radiomics_option(
        metavar="FILE",
        help="Extract the features of this PyRadiomics parameter file, in place of the paper's.",
    ),
]
Regions = Annotated[
    list[str] | None,
    radiomics_option(
        "--region",
        metavar="NAME",
        help="Where to take features: lungs (the default), sides, lobes, opacities, kinds, one "
        "of them such as left_upper, or the labels of your region mask. May be repeated.",
    ),
]
RegionMask = Annotated[
    Path | None, radiomics_option(help="Take features from each label of this mask.")
]
Classifier = Annotated[
    Path | None, Option("--model", help="Also apply this classifier, from `pneumoct train`.")
]
Segmenter = Annotated[
    Path | None, Option(help="Segment with this network, from `pneumoct train segmentation`.")
]
LobeModel = Annotated[
    Path | None, Option(help="Place the lobes with this network, from `pneumoct train lobes`.")
]
AirwayModel = Annotated[
    Path | None, Option(help="Find the airways with this network, from `pneumoct train airways`.")
]
Pdf = Annotated[bool, Option("--pdf", help="Also write the report as a PDF.")]
Dicom = Annotated[
    bool,
    Option(
        "--dicom", help="Also write a SEG, an SR and a PDF for the PACS. These name the patient."
    ),
]
Timeout = Annotated[float, Option(min=1, metavar="SECONDS", help="Fail a case that takes longer.")]
Model = Annotated[Path, Argument(help="A folder written by `pneumoct train`.")]
Subset = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE", help="Use only these rows, such as kernel=B70f. May be repeated."
    ),
]
Key = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Copy this column, such as patient, into predictions.csv, to join it to your table.",
    ),
]
Cache = Annotated[
    Path | None,
    Option(
        help="Where extracted data is kept. The default is pneumoct-features, beside the output."
    ),
]
