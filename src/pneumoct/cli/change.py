"""pneumoct change"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pneumoct.cli import options
from pneumoct.cli.terminal import say, show_notes, show_step, show_table

_MOVED = "If {} is a result whose scan has moved: that scan."
_SHOWN_FOCI = 5


def change(
    before: Annotated[Path, Argument(help="The earlier scan, or the folder of its result.")],
    after: Annotated[Path, Argument(help="The later scan, or the folder of its result.")],
    output: options.Output,
    days: Annotated[
        float | None,
        Option(
            min=0,
            help="The days from BEFORE to AFTER, in place of the headers' interval.",
        ),
    ] = None,
    same_patient: Annotated[
        bool,
        Option(
            "--same-patient", help="Go on even if the headers or chests speak for two patients."
        ),
    ] = False,
    before_scan: Annotated[Path | None, Option(help=_MOVED.format("BEFORE"))] = None,
    after_scan: Annotated[Path | None, Option(help=_MOVED.format("AFTER"))] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare two scans of one patient: better or worse, and where."""
    from pneumoct.analysis import NOTICE
    from pneumoct.io.result_files import REPORT
    from pneumoct.report import change_tables as tables
    from pneumoct.results.change_folder import compare_scans

    result = compare_scans(
        before,
        after,
        output,
        before_scan=before_scan,
        after_scan=after_scan,
        days=days,
        same_patient=same_patient,
        overwrite=overwrite,
        progress=show_step,
    )
    say(result.summary, style="bold")
    document = result.document
    if document.foci_summary:
        say(document.foci_summary)
    show_table(*tables.region_table(document, brief=True), left=2)
    if changed := [focus for focus in document.foci or () if focus.has_changed]:
        show_table(*tables.focus_table(changed[:_SHOWN_FOCI], brief=True), left=2)
    show_table(*tables.lung_table(document))
    for table in tables.protocol_tables(document, brief=True):
        show_table(*table)
    for reason in tables.not_compared(document):
        say(reason)
    show_notes(result.notes)
    for which, scan in (("Earlier", result.before), ("Later", result.after)):
        if doubts := [note for note in scan.notes if note.level == "warning"]:
            say(f"{which} scan:")
            show_notes(doubts)
    say(f"Report: {output / REPORT}\n{NOTICE}")
