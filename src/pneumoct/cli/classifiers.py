"""What the classifier commands print."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Context, Option

from pneumoct.cli.terminal import figure, progress, say, show_table
from pneumoct.cli.usage import given_settings, with_flags

if TYPE_CHECKING:
    from pneumoct.classify.answer import Classification
    from pneumoct.models.document import WorkflowSettings
    from pneumoct.models.figures import Estimate, Figures, Headline, Nested
    from pneumoct.studies.training import TrainingOutcome

CovariateValues = Annotated[
    list[str] | None,
    Option(
        "--covariate",
        metavar="NAME=VALUE",
        help="A value that the model needs, such as CRP=48. May be repeated.",
    ),
]

_OF_CLASSES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
_OF_NUMBER = {"r2": "R\u00b2", "mae": "Mean absolute error"}


def covariates_from(pairs: Iterable[str] | None) -> dict[str, str]:
    """What was typed as --covariate NAME=VALUE."""
    values: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name in values:
            raise BadParameter(f"Give each --covariate once, as NAME=VALUE; not '{pair}'.")
        values[name] = value
    return values


def show_nested(name: str, nested: Nested | None) -> None:
    if not nested:
        return
    if len(nested.steps) > 1:
        rows = (
            (step.name, ", ".join(step.adds), step.main.text(), step.gain and step.gain.text())
            for step in nested.steps
        )
        show_table((name, "Adds", nested.steps[0].main_name, "Gain"), rows, left=2)
    say(f"{name}: {nested.verdict}", style="bold")


def show_remarks(remarks: Iterable[str]) -> None:
    for remark in remarks:
        say(with_flags(remark))


def show_results(named: Iterable[tuple[str, Headline]]) -> None:
    """Each set's figures, and the audit's verdict on it."""
    named = list(named)
    for of_number in dict.fromkeys(results.of_number for _, results in named):
        rows = []
        for name, results in named:
            if results.of_number == of_number:
                parts = {name: results} | {
                    f"  {member}": part for member, part in results.members.items()
                }
                rows += [(title, results.patients, *_cells(part)) for title, part in parts.items()]
        show_table(("", "Patients", *(_OF_NUMBER if of_number else _OF_CLASSES).values()), rows)
    for name, results in named:
        say(f"{name}: {results.audit.verdict}")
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
    _show_test_results(answer.title, answer.threshold, answer.results)


def run_training(
    context: Context, train: Callable[..., TrainingOutcome], kind: type[WorkflowSettings]
) -> None:
    from pneumoct.io.result_files import REPORT

    given, settings = context.params, given_settings(kind, context)
    manifest, output = Path(given["manifest"]), Path(given["output"])
    with progress("Training") as advance:
        outcome = train(manifest, output, settings, overwrite=given["overwrite"], progress=advance)
    show_remarks(outcome.remarks)
    card = outcome.card
    _show_test_results(card.outcome.title, card.threshold, card.results)
    for results in card.results.values():
        show_nested(results.title, results.nested)
    say(f"Model: {output}\nReport: {output / REPORT}")


def interval(estimate: Estimate, digits: int) -> str | None:
    value, low, high = (figure(n, digits) for n in (estimate.value, estimate.low, estimate.high))
    dash = " to " if (estimate.low or 0) < 0 else "-"
    return f"{value} ({low}{dash}{high})" if low else value


def _show_test_results(title: str, threshold: float | None, results: dict[str, Headline]) -> None:
    rule = "" if threshold is None else f" at a threshold of {threshold:.2f}"
    say(f"The model's own results, for {title}{rule}:")
    show_results((tested.title, tested) for tested in results.values())


def _cells(figures: Figures) -> list[str | None]:
    names = _OF_NUMBER if figures.of_number else _OF_CLASSES
    return [interval(getattr(figures, name), 2) for name in names]
