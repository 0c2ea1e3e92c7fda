"""pneumoct analyze"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pneumoct.cli import features, options
from pneumoct.cli.classifiers import show_card_results, show_votes
from pneumoct.cli.terminal import figure, say, show_notes, show_table, tell
from pneumoct.subprocesses import started_early
from pneumoct.threads import thread_count

if TYPE_CHECKING:
    from pneumoct.analysis import Analysis

_EARLY_DECODERS = 2
_MASKS = "Your own masks, on the scan's grid"


def analyze(
    scan: options.Scan,
    output: options.Output,
    lungs: Annotated[
        Path | None, Option(help="Binary, or numbered by side or lobe.", rich_help_panel=_MASKS)
    ] = None,
    lobes: Annotated[
        Path | None,
        Option(help="Numbered as lungmask or TotalSegmentator does.", rich_help_panel=_MASKS),
    ] = None,
    lesions: Annotated[
        Path | None,
        Option(help="Binary, or 1 ground glass and 2 consolidation.", rich_help_panel=_MASKS),
    ] = None,
    segmenter: options.Segmenter = None,
    model: options.Classifier = None,
    pdf: options.Pdf = False,
    dicom: options.Dicom = False,
    radiomics: options.Radiomics = False,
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
) -> None:
    """Measure one chest CT: masks, severity score, aeration and a report."""
    decoders = _EARLY_DECODERS if scan.is_dir() and thread_count() > 1 else 0
    with started_early("pneumoct.io.dicom.decoder", decoders):
        from pneumoct import analysis
        from pneumoct.io.reading import read_ct
        from pneumoct.report.result_folder import result_folder, write_result

        settings = features.to_settings(
            resample, voxel_size, None if no_range else range_hu, families, bin_widths
        )
        result_folder(
            output, overwrite=overwrite, radiomics=radiomics, pdf=pdf, dicom=dicom
        ).check()
        tell("Reading the scan")
        ct = read_ct(
            scan,
            series=series,
            orientation=orientation,
            hu_offset=hu_offset,
            window=window,
            age_years=age,
            sex=sex,
        )
    if dicom:
        from pneumoct.report.dicom.source import require_origin

        require_origin(ct)
    tell("Segmenting and measuring")
    result = analysis.analyze(
        ct,
        lungs=lungs,
        lobes=lobes,
        lesions=lesions,
        radiomics=radiomics and settings,
        model=model,
        segmenter=segmenter,
    )
    notes = write_result(result, output, overwrite=overwrite, pdf=pdf, dicom=dicom)
    show_analysis(replace(result, notes=notes), output)


def show_analysis(result: Analysis, output: Path) -> None:
    from pneumoct.analysis import NOTICE
    from pneumoct.classify.classifier import verdict_text
    from pneumoct.report.diagram import READING_ORDER
    from pneumoct.report.result_folder import REPORT

    score = result.severity.score
    shown = "withheld" if score is None else f"{score} / {result.severity.maximum}"
    say(f"Severity score: {shown}", style="bold")
    if (ends := result.severity.score_range) and ends[0] < ends[1]:
        say(f"With a plausible shift of the lobe boundaries: {ends[0]} to {ends[1]}")
    regions = [
        (lobe.title_text, result.lobes[lobe.key].score, result.lobes[lobe.key])
        for lobe in READING_ORDER
    ]
    show_table(
        ("Lobe", "Points", "ml", "Opacity %", "Ground glass %", "Consolidation %", "HU"),
        (
            (
                name,
                points,
                figure(region.volume_ml, 0),
                figure(region.opacity_percent),
                figure(region.ground_glass_percent),
                figure(region.consolidation_percent),
                figure(region.mean_hu, 0),
            )
            for name, points, region in (*regions, ("Both lungs", score, result.lungs))
        ),
    )
    if answer := result.classification:
        if answer["abstained"]:
            say(f"The classifier abstains: {answer['abstained']}.", style="bold")
        else:
            say(f"Classifier: {verdict_text(answer)}", style="bold")
        show_votes(answer)
        show_card_results(answer)
    show_notes(result.notes)
    say(f"Report: {output / REPORT}\n{NOTICE}")
