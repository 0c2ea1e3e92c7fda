"""pneumoct batch"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from pneumoct.cli import options
from pneumoct.cli.features import analysis_radiomics
from pneumoct.cli.terminal import progress, say, show_table
from pneumoct.cli.usage import given_settings, refuse_given, with_flags

_LISTED_FAILURES = 20


def batch(
    context: Context,
    source: Annotated[
        Path,
        Argument(
            metavar="FOLDER|MANIFEST", help="A tree of studies, or a table with a path column."
        ),
    ],
    output: options.Output,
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
    pdf: options.Pdf = False,
    dicom: options.Dicom = False,
    changes: Annotated[
        bool, Option(help="Compare each study of a patient with the one before it.")
    ] = True,
    same_patient: Annotated[
        bool,
        Option(
            "--same-patient",
            help="Compare a patient's studies even if their headers or chests do not match.",
        ),
    ] = False,
    workers: Annotated[
        int | None, Option(min=1, help="Local workers. The default fits the cores and memory.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
    ] = None,
    timeout: options.Timeout = 900,
    list_only: Annotated[
        bool, Option("--list", help="Only show each case with the full path of its input.")
    ] = False,
    keep_paths: Annotated[
        bool,
        Option("--keep-paths", help="Show paths in the output, if they name no patient."),
    ] = False,
    keep_columns: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Copy this column of the manifest, although it holds dates, names or paths. May "
            "be repeated.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Analyse a cohort, to cohort.csv and index.html. Run it again to resume."""
    from pneumoct.batch.records import CHANGES_PAGE
    from pneumoct.batch.run import list_cases, run_batch
    from pneumoct.batch.settings import CaseSettings

    if list_only:
        unused = context.params.keys() - {"source", "output", "list_only"}
        refuse_given(context, unused, "with --list")
        show_table(("Case", "Input"), list_cases(source, output).items(), left=2)
        return
    if scheduler:
        refuse_given(context, ["workers"], "with --scheduler")
    if not changes:
        refuse_given(context, ["same_patient"], "with --no-changes")
    settings = given_settings(CaseSettings, context, radiomics=analysis_radiomics(context))
    with progress("Cases") as advance:
        result = run_batch(
            source,
            output,
            settings,
            changes=changes,
            same_patient=same_patient,
            workers=workers,
            scheduler=scheduler,
            progress=advance,
        )
    bad = [row for row in result.rows if row["status"] != "ok"]
    for row in bad[:_LISTED_FAILURES]:
        place = f" (line {row['line']})" if row["line"] else ""
        place = f" ({row['input']})" if row["input"] else place
        say(
            f"{row['case']}{place} {row['status']}: {with_flags(str(row['reason']))}",
            style="yellow",
        )
    uncompared = [row for row in result.changes if row["status"] != "ok"]
    for row in uncompared[:_LISTED_FAILURES]:
        say(f"{row['after']} was not compared: {with_flags(str(row['reason']))}", style="yellow")
    for remark in result.protocol:
        say(remark)
    if result.protocol_warning:
        say(result.protocol_warning, style="yellow")
    if result.private_columns:
        columns = ", ".join(result.private_columns)
        say(
            f"Not copied, since they hold dates, names or paths: {columns}. "
            "To copy one, name it with --keep-columns."
        )
    if result.left_out:
        say(
            f"The manifest no longer lists {len(result.left_out)} case(s) that a reader has worked "
            f"on, such as {result.left_out[0]}. Their folders stay in {output / 'cases'}.",
            style="yellow",
        )
    say(
        f"{len(result.rows) - len(bad)} of {len(result.rows)} cases measured.\n"
        f"Table: {output / result.table.name}\nOverview: {output / result.overview.name}"
    )
    if total := len(result.changes):
        say(f"{total - len(uncompared)} of {total} follow-ups compared: {output / CHANGES_PAGE}")
    if bad or any(row["status"] == "failed" for row in uncompared):
        raise Exit(1)
