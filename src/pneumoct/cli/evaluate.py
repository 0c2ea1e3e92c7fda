"""pneumoct evaluate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pneumoct.cli import options
from pneumoct.cli.terminal import figure, progress, say, show_table


def evaluate(
    model: Annotated[Path, Argument(help="A folder written by `pneumoct train`.")],
    manifest: options.Manifest,
    output: options.Output,
    fold: Annotated[
        int | None,
        Option(
            help="Test on this fold alone. The default is the fold held out in training, if any."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Test a model on patients that it was not trained on."""
    from pneumoct.evaluate.segmentation import evaluate_masks
    from pneumoct.io.model_folder import ModelFolder
    from pneumoct.report.evaluation_folder import evaluation_folder, write_mask_evaluation

    opened = ModelFolder.open(model)
    destination = evaluation_folder(output, overwrite=overwrite)
    destination.check()
    with progress("Testing") as advance:
        result = evaluate_masks(opened, manifest, fold=fold, advance=advance)
    write_mask_evaluation(result, destination)
    show_table(
        ("Measure", "Mean", "95% interval", "Scans"),
        (
            (
                name,
                figure(m["value"], 3),
                f"{figure(m['low'], 3) or '-'} to {figure(m['high'], 3) or '-'}",
                m["n"],
            )
            for name, m in result.summary.items()
        ),
    )
    say(f"Report: {output / 'report.html'}")
