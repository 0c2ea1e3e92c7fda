"""Printing a classifier's results."""

from collections.abc import Iterable, Mapping
from typing import Any

from pneumoct.cli.terminal import interval, say, show_table

_COLUMNS = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}


def show_results(named: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    """Each set's figures, and the audit's verdict on it."""
    named = list(named)
    rows = (
        (name, own["patients"], *(interval(own[key], 2) for key in _COLUMNS)) for name, own in named
    )
    show_table(("", "Patients", *_COLUMNS.values()), rows)
    for name, own in named:
        say(f"{name}: {own['audit']['verdict']}")
        if pairs := own["duplicate_lines"]:
            listed = "; ".join(f"{first} and {second}" for first, second in pairs[:10])
            say(
                f"{name}: duplicates under two patient ids were kept together as one patient "
                f"(lines {listed}).",
                style="yellow",
            )


def show_card_results(about: Mapping[str, Any]) -> None:
    say(
        f"The model's own results, for {about['positive']} against {about['negative']} at a "
        f"threshold of {about['threshold']:.2f}:"
    )
    show_results((own["title"], own) for own in about["results"].values())
