"""pneumoct compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from pneumoct.cli import options
from pneumoct.cli.classifiers import show_results
from pneumoct.cli.terminal import figure, say, show_table


def compare(
    folders: Annotated[
        list[Path], Argument(metavar="OUT...", help="Folders written by `evaluate` or by `train`.")
    ],
    test: Annotated[
        bool,
        Option(
            "--test", help="Compare models on their independent test, not their cross-validation."
        ),
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write this HTML file.")
    ] = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Classifiers side by side, with DeLong's test for each pair."""
    from pneumoct.evaluate.comparison import SavedEvaluation, pairwise_tests
    from pneumoct.io.output import publish_file

    if len(folders) < 2:
        raise BadParameter("Give two folders or more.")
    evaluations = [SavedEvaluation.open(folder, test=test) for folder in folders]
    tests = pairwise_tests(evaluations)
    show_results((each.name, each.summary) for each in evaluations)
    show_table(
        ("First", "Second", "Difference in AUC", "DeLong z", "p"),
        (
            (
                t["first"],
                t["second"],
                figure(t["difference"], 3),
                figure(t["z"], 2),
                t["p"] and f"{t['p']:.3g}",
            )
            for t in tests
        ),
        left=2,
    )
    if not all(t["same_cases"] for t in tests):
        say("Pairs without a p were not tested on the same cases. Evaluate both on one manifest.")
    if output:
        from pneumoct.report.classifier_folder import comparison_page

        publish_file(output, comparison_page(evaluations, tests), overwrite=overwrite)
        say(f"Report: {output}")
