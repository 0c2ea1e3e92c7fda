"""pneumoct demo, and pneumoct analyze"""

from __future__ import annotations

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from pneumoct.cli import features, options
from pneumoct.cli.classifiers import CovariateValues, covariates_from, show_card_results, show_votes
from pneumoct.cli.review import NoBrowser, ThenReview, serve_result
from pneumoct.cli.terminal import figure, say, show_notes, show_step, show_table
from pneumoct.cli.usage import refuse_given

if TYPE_CHECKING:
    from pneumoct.analysis import Analysis
    from pneumoct.analysis.tables import FigureTable

_mask_option = partial(Option, rich_help_panel="Your own masks, on the scan's grid")


def demo(
    context: Context,
    output: options.Output = Path("pneumoct-demo"),
    scans: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also write two simulated scans, to try other commands on."),
    ] = None,
    overwrite: options.Overwrite = False,
    review: ThenReview = False,
    no_browser: NoBrowser = False,
) -> None:
    """Analyse the bundled chest, into which simulated opacities are painted."""
    if not review:
        refuse_given(context, ("no_browser",), "without --review")
    from pneumoct.analysis.tables import lobe_table
    from pneumoct.demo.workflow import run_demo

    run = run_demo(output, scans=scans, overwrite=overwrite, progress=show_step)
    _show_analysis(run.measured, output)
    say(
        "\nPainted against measured (simulated; this shows the workings, not accuracy)",
        style="bold",
    )
    painted, measured = (lobe_table(each).rows for each in (run.painted, run.measured))
    rows = (
        (
            title,
            *(figure(each[title]["opacity_percent"]) for each in (painted, measured)),
            *(each[title]["score"] for each in (painted, measured)),
        )
        for title in painted
    )
    show_table(("Lobe", "Painted %", "Measured %", "Painted points", "Measured points"), rows)
    if review:
        serve_result(output, no_browser)


class LesionKind(StrEnum):
    DRAWN = "drawn"
    DENSITY = "density"


def analyze(
    context: Context,
    scan: options.Scan,
    output: options.Output,
    lungs: Annotated[Path | None, _mask_option(help="Binary, or numbered by side or lobe.")] = None,
    lobes: Annotated[
        Path | None, _mask_option(help="Numbered as lungmask or TotalSegmentator does.")
    ] = None,
    lesions: Annotated[
        Path | None, _mask_option(help="Binary, or 1 ground glass and 2 consolidation.")
    ] = None,
    pleura: Annotated[Path | None, _mask_option(help="1 effusion and 2 pneumothorax.")] = None,
    airway_mask: Annotated[
        Path | None, _mask_option(help="The airways' lumen, with the trachea.")
    ] = None,
    vessel_mask: Annotated[Path | None, _mask_option(help="The lungs' vessels.")] = None,
    lesion_kinds: Annotated[
        LesionKind | None,
        _mask_option(
            help="Keep the kinds of --lesions as drawn, or split them by density. By default "
            "the mask tells."
        ),
    ] = None,
    removed: Annotated[
        list[str] | None,
        Option(metavar="PART", help="A lung or lobe that is gone: left_lung, right_upper, ..."),
    ] = None,
    segmenter: options.Segmenter = None,
    lobe_model: options.LobeModel = None,
    airway_model: options.AirwayModel = None,
    model: options.Classifier = None,
    covariate: CovariateValues = None,
    pdf: options.Pdf = False,
    dicom: options.Dicom = False,
    label: Annotated[
        str | None,
        Option(
            help="The case's name, for the report. By default it shows a code made from the voxels."
        ),
    ] = None,
    airways: options.Airways = False,
    vessels: options.Vessels = False,
    bands: options.Bands = None,
    save_bands: options.SaveBands = False,
    radiomics: options.Radiomics = False,
    params: options.Params = None,
    regions: options.Regions = None,
    region_mask: options.RegionMask = None,
    resample: features.Resample = True,
    voxel_size: features.VoxelSize = features.VOXEL_MM,
    range_hu: features.Range = features.RANGE_HU,
    no_range: features.NoRange = False,
    families: features.Families = features.FAMILIES,
    bin_widths: features.BinWidths = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    hu_offset: options.HuOffset = None,
    window: options.Window = None,
    age: options.Age = None,
    sex: options.Sex = None,
    overwrite: options.Overwrite = False,
    review: ThenReview = False,
    no_browser: NoBrowser = False,
) -> None:
    """Measure one chest CT: masks, severity score, aeration and a report."""
    if not review:
        refuse_given(context, ("no_browser",), "without --review")
    settings = features.analysis_radiomics(context)
    from pneumoct.io.reading import read_ahead

    drawn = {"lungs": lungs, "lobes": lobes, "lesions": lesions, "pleura": pleura}
    stated: dict[str, Any] = {
        "series": series,
        "orientation": orientation,
        "hu_offset": hu_offset,
        "window": window,
        "age_years": age,
        "sex": sex,
    }
    masks = (*drawn.values(), airway_mask, vessel_mask, region_mask)
    with read_ahead(scan, masks=masks, **stated) as being_read:
        from pneumoct.analysis.document import ResultDocument
        from pneumoct.results.folder import analyze_scan
        from pneumoct.segment.inference import load_networks

        if not (segmenter or (lesions and pleura)):
            load_networks()
        # Its checks are compiled at first use, for which there is time now.
        ResultDocument.model_rebuild()
        result = analyze_scan(
            being_read,
            output,
            lesion_kinds=lesion_kinds.value if lesion_kinds else None,
            removed=removed or (),
            airways=airway_mask or airways,
            vessels=vessel_mask or vessels,
            bands=bands or (),
            save_bands=save_bands,
            radiomics=settings,
            region_mask=region_mask,
            model=model,
            covariates=covariates_from(covariate),
            segmenter=segmenter,
            lobe_model=lobe_model,
            airway_model=airway_model,
            pdf=pdf,
            dicom=dicom,
            label=label,
            overwrite=overwrite,
            progress=show_step,
            **(drawn | stated),
        )
    _show_analysis(result, output)
    if review:
        serve_result(output, no_browser, scan=scan, model=model)


def _show_analysis(result: Analysis, output: Path) -> None:
    from pneumoct.analysis import NOTICE
    from pneumoct.analysis.tables import lobe_table, side_table, tree_tables
    from pneumoct.io.result_files import REPORT

    score = result.severity.score
    shown = "withheld" if score is None else f"{score} / {result.severity.maximum}"
    say(result.document.heading)
    say(f"Severity score: {shown}", style="bold")
    if (ends := result.severity.score_range) and ends[0] < ends[1]:
        say(f"With a plausible shift of the lobe boundaries: {ends[0]} to {ends[1]}")
    for sentence in result.findings or ():
        say(sentence)
    _show_figures(lobe_table(result))
    _show_figures(side_table(result))
    for table in tree_tables(result):
        _show_figures(table)
    for tree in (result.airways, result.vessels):
        if tree and tree.withheld:
            say(tree.withheld)
    both = dict(result.lungs.density or {})
    for name, band in result.document.provenance.settings.bands.items():
        percent, ml, grams = (both[f"{name}_{unit}"] for unit in ("percent", "ml", "g"))
        say(f"{name}, {band}: {figure(percent)}%, {figure(ml, 0)} ml, {figure(grams, 0)} g")
    if answer := result.classification:
        if answer.abstained:
            say(f"The classifier abstains: {answer.abstained}.", style="bold")
        else:
            say(f"Classifier: {answer.verdict}", style="bold")
        show_votes(answer)
        show_card_results(answer)
    show_notes(result.notes)
    say(f"Report: {output / REPORT}\n{NOTICE}")


def _show_figures(table: FigureTable) -> None:
    show_table(
        (table.corner, *(f"{column.title} {column.unit}".strip() for column in table.columns)),
        (
            (title, *(figure(figures[column.key], column.digits) for column in table.columns))
            for title, figures in table.rows.items()
        ),
    )
