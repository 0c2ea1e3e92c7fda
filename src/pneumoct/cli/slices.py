"""pneumoct slices"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from pneumoct.cli import options
from pneumoct.cli.terminal import figure, progress, say, show_table

_MOST_ROWS_SHOWN = 30


def slices(
    pictures: Annotated[Path, Argument(help="A PNG, JPEG or other picture, or a folder of them.")],
    output: options.Output,
    segmenter: options.Segmenter = None,
    overwrite: options.Overwrite = False,
) -> None:
    """The affected share of axial slices that were saved as pictures in a lung window."""
    from pneumoct.analysis import NOTICE
    from pneumoct.results.slice_folder import TABLE, measure_slices

    with progress("Measuring") as advance:
        rows = measure_slices(
            pictures, output, segmenter=segmenter, overwrite=overwrite, progress=advance
        )
    if len(rows) <= _MOST_ROWS_SHOWN:
        # By number, since a file's name may be a patient's.
        cells = (
            (n, *map(figure, (r.opacity_percent, r.ground_glass_percent, r.consolidation_percent)))
            for n, r in enumerate(rows, 1)
        )
        show_table(("Picture", "Opacity %", "Ground glass %", "Consolidation %"), cells)
    measured = sum(row.problem is None for row in rows)
    say(f"{measured} of {len(rows)} pictures measured.\nTable: {output / TABLE}\n{NOTICE}")
