"""pneumoct predict"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pneumoct.cli import options
from pneumoct.cli.classifiers import CovariateValues, covariates_from, show_card_results, show_votes
from pneumoct.cli.terminal import figure, progress, say, show_table, tell
from pneumoct.cli.usage import with_flags


def predict(
    model: options.Model,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Scans, pictures, manifests or feature tables."),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the answers to this CSV file.")
    ] = None,
    age: options.Age = None,
    sex: options.Sex = None,
    covariate: CovariateValues = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Apply a classifier. It abstains on input that is unlike its training data."""
    from pneumoct.analysis import NOTICE
    from pneumoct.studies import prediction

    with progress("Classifying") as advance:
        answers = prediction.predict(
            model,
            inputs,
            age=age,
            sex=sex,
            covariates=covariates_from(covariate),
            output=output,
            overwrite=overwrite,
            progress=advance,
        )
    answered = []
    for case in answers:
        if case.classification:
            name = f"{case.input}, line {case.line}" if case.line else case.input
            answered.append((name, case.classification))
        else:
            tell(f"Error: {case.input}: {with_flags(case.error or '')}", style="red")
    if answered:
        first = answered[0][1]
        if first.positive:
            rows = [
                (name, answer.label or answer.verdict, figure(answer.probability, 3))
                for name, answer in answered
            ]
            show_table(("Input", "Answer", f"Probability of {first.positive}"), rows, left=2)
        else:
            show_table(
                ("Input", "Answer"), ((name, answer.verdict) for name, answer in answered), left=2
            )
        if len(answered) == 1:
            show_votes(first)
        show_card_results(first)
        say(NOTICE)
    if len(answered) < len(answers):
        raise Exit(1)
