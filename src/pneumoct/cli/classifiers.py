"""pneumoct evaluate, compare and predict, and how the results of a model are printed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Exit, Option

from pneumoct.cli import options
from pneumoct.cli.terminal import figure, progress, say, show_table, tell
from pneumoct.cli.usage import given_settings, with_flags

if TYPE_CHECKING:
    from pneumoct.classify.answer import Classification
    from pneumoct.models.figures import Estimate, Figures, Headline

CovariateValues = Annotated[
    list[str] | None,
    Option(
        "--covariate",
        metavar="NAME=VALUE",
        help="A value that the model needs, such as CRP=48. May be repeated.",
    ),
]

Clinical = Annotated[
    Path | None,
    Option(metavar="SHEET", help="A spreadsheet to join, by its case or else its patient column."),
]
Ignore = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="Neither an input nor a shortcut, such as another outcome. May be repeated.",
    ),
]

# The report has these too. With them, a table would be too wide for a terminal.
_NOT_PRINTED = ("Precision", "F1", "Root mean square error")


def evaluate(
    context: Context,
    model: options.Model,
    manifest: options.Manifest,
    output: options.Output,
    fold: Annotated[
        int | None,
        Option(
            help=(
                "For mask models: test on this fold alone. The default is the one held out in "
                "training."
            )
        ),
    ] = None,
    clinical: Clinical = None,
    subset: options.Subset = None,
    ignore: Ignore = None,
    key: options.Key = None,
    cache: options.Cache = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Test a model on patients that it was not trained on."""
    from pneumoct.evaluate.documents import MaskMetrics
    from pneumoct.io.result_files import REPORT
    from pneumoct.studies.evaluation import EvaluationSettings, evaluate_model

    settings = given_settings(EvaluationSettings, context)
    with progress("Testing") as advance:
        outcome = evaluate_model(
            model, manifest, output, settings, overwrite=overwrite, progress=advance
        )
    metrics = outcome.metrics
    show_remarks(outcome.remarks)
    if isinstance(metrics, MaskMetrics):
        rows = ((name, interval(mean, 3), mean.n) for name, mean in metrics.means.items())
        show_table(("Measure", "Mean (95% interval)", "Scans"), rows)
    else:
        show_results([(metrics.title, metrics)])
        show_verdict(metrics.sets, with_steps=True)
    say(f"Report: {output / REPORT}")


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
    """Models side by side, with a paired test for each two: DeLong's, for classes."""
    from pneumoct.studies.comparison import compare_models

    if len(folders) < 2:
        raise BadParameter("Give two folders or more.")
    comparison = compare_models(folders, test=test, output=output, overwrite=overwrite)
    show_results((each.name, each.summary) for each in comparison.evaluations)
    for each in comparison.evaluations:
        say(f"{each.name}: {each.verdict}")
    names = " or ".join(dict.fromkeys(each.summary.main_name for each in comparison.evaluations))
    show_table(
        ("First", "Second", f"Difference in {names}", "DeLong z" if names == "AUC" else "z", "p"),
        (
            (
                pair.first,
                pair.second,
                figure(pair.main.difference, 3),
                figure(pair.main.z, 2),
                pair.main.p and f"{pair.main.p:.3g}",
            )
            for pair in comparison.tests
        ),
        left=2,
    )
    if any(
        (each.summary.main.value or 0) < each.scored.scoring.chance
        for each in comparison.evaluations
    ):
        say("A model that did worse than chance counts as chance.")
    if any(pair.main.p for pair in comparison.tests):
        say("p is never below that of the better model against chance, so it may exceed z's.")
    if not all(pair.same_cases for pair in comparison.tests):
        say(
            "Pairs without a p were not tested on the same cases and outcome. Evaluate both on "
            "one manifest."
        )
    if output:
        say(f"Report: {output}")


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
    clinical: Clinical = None,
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
            clinical=clinical,
            output=output,
            overwrite=overwrite,
            progress=advance,
        )
    show_remarks(dict.fromkeys(remark for case in answers for remark in case.remarks))
    answered = []
    for case in answers:
        if case.classification:
            name = f"{case.input}, line {case.line}" if case.line else case.input
            answered.append((name, case.classification))
        else:
            tell(f"Error: {case.input}: {with_flags(case.error or '')}", style="red")
    if answered:
        first = answered[0][1]
        if first.predicted_event:
            rows = [
                (name, answer.label or answer.verdict, figure(answer.probability, 3))
                for name, answer in answered
            ]
            show_table(("Input", "Answer", f"Probability of {first.predicted_event}"), rows, left=2)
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


def covariates_from(pairs: Iterable[str] | None) -> dict[str, str]:
    """What was typed as --covariate NAME=VALUE."""
    values: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name in values:
            raise BadParameter(f"Give each --covariate once, as NAME=VALUE; not '{pair}'.")
        values[name] = value
    return values


def show_verdict(results: Mapping[str, Headline], *, with_steps: bool = False) -> None:
    """`with_steps` puts the nested models that it rests on above it."""
    from pneumoct.classify.verdict import verdict_of

    verdict = verdict_of(results)
    tested = results[verdict.set]
    if with_steps and tested.nested and len(steps := tested.nested.steps) > 1:
        gains = (step.gain_over_covariates and step.gain_over_covariates.text(3) for step in steps)
        rows = (
            (step.name, ", ".join(step.adds), step.main.text(), gain)
            for step, gain in zip(steps, gains, strict=True)
        )
        show_table((tested.title, "Adds", tested.main_name, "Gain over the first"), rows, left=2)
    say(verdict.text, style="bold")


def show_remarks(remarks: Iterable[str]) -> None:
    for remark in remarks:
        say(with_flags(remark))


def show_results(named: Iterable[tuple[str, Headline]]) -> None:
    named = list(named)
    for kind, first in {results.main_name: results for _, results in named}.items():
        rows = []
        for name, results in named:
            if results.main_name == kind:
                parts = {name: results} | {
                    f"  {member}": part for member, part in results.members.items()
                }
                rows += [
                    (title, results.patients, *_cells(part).values())
                    for title, part in parts.items()
                ]
        show_table(("", "Patients", *_cells(first)), rows)
    for name, results in named:
        if results.duplicate_lines:
            listed = "; ".join(
                f"{first} and {second}" for first, second in results.duplicate_lines[:10]
            )
            say(
                f"{name}: duplicates under two patient ids were kept together as one patient "
                f"(lines {listed}).",
                style="yellow",
            )


def show_votes(answer: Classification) -> None:
    """An ensemble's members, and the slices of a model that reads them one by one."""
    if len(answer.members) > 1:
        rows = (
            (member.name, member.label, figure(member.probability, 3)) for member in answer.members
        )
        show_table(("Member", "Answer", f"Probability of {answer.shown_class}"), rows, left=2)
    if answer.slices:
        shown = answer.positive or "its answer"
        say(f"{len(answer.slices)} of the {answer.lung_slices} slice(s) with lung:")
        show_table(
            ("Slice", "Answer", f"Votes for {shown}", f"Probability of {shown}"),
            (
                (
                    vote.slice,
                    vote.label or "unlike the training images",
                    vote.label and f"{vote.votes} of {vote.voters}",
                    figure(vote.probability, 3),
                )
                for vote in answer.slices
            ),
            left=2,
        )


def show_card_results(answer: Classification) -> None:
    show_test_results(answer.title, answer.threshold, answer.results)
    show_verdict(answer.results)


def interval(estimate: Estimate, digits: int) -> str | None:
    value, low, high = (figure(n, digits) for n in (estimate.value, estimate.low, estimate.high))
    dash = " to " if (estimate.low or 0) < 0 else "-"
    return f"{value} ({low}{dash}{high})" if low else value


def show_test_results(title: str, threshold: float | None, results: dict[str, Headline]) -> None:
    rule = "" if threshold is None else f" at a threshold of {threshold:.2f}"
    say(f"The model's own results, for {title}{rule}:")
    show_results((tested.title, tested) for tested in results.values())


def _cells(figures: Figures) -> dict[str, str | None]:
    return {
        name: interval(one, 2) for name, one in figures.named.items() if name not in _NOT_PRINTED
    }
