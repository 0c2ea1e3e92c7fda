"""Saved evaluations, side by side."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.evaluate.metrics import Scored, delong
from pneumoct.io.output import file_sha256
from pneumoct.io.table import read_table

METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
FORMAT = {"format": "pneumoct-evaluation", "format_version": 1}
# The sets of a training run; `evaluate` writes a test set alone.
CROSS_VALIDATION, TEST = "cross_validation", "test"


@dataclass(frozen=True)
class SavedEvaluation:
    name: str
    summary: dict[str, Any]
    scored: Scored

    @classmethod
    def open(cls, folder: Path, *, test: bool) -> SavedEvaluation:
        try:
            document = json.loads((folder / METRICS).read_bytes())
            if document["format_version"] > FORMAT["format_version"]:
                raise InputError(f"{folder} was made by a later version of pneumoct.")
            which = TEST if test else document["set"]
            summary = document if which == document["set"] else document[which]
            positive = document["classes"]["positive"]
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{folder} holds no {METRICS} of a classifier.") from error
        if summary is None:
            raise InputError(f"{folder} has no independent test set.")
        table = read_table(
            folder / PREDICTIONS, ("set", "patient", "label", "probability", "predicted")
        )
        table = table.where([name == which for name in table.texts("set")])
        if file_sha256(folder / PREDICTIONS) != document["files"][PREDICTIONS]:
            raise InputError(f"{folder / PREDICTIONS} has been edited. Run `evaluate` again.")

        def by_repeat(values: list[Any]) -> np.ndarray[Any, Any]:
            return np.reshape(values, (summary["repeats"], -1))

        labels, calls = (
            by_repeat([text.removeprefix("'") == positive for text in table.texts(c)])
            for c in ("label", "predicted")
        )
        patients = by_repeat([name.casefold() for name in table.texts("patient")])[0]
        return cls(
            str(folder),
            summary,
            Scored(labels[0], patients, by_repeat(table.numbers("probability")), calls),
        )


def pairwise_tests(evaluations: list[SavedEvaluation]) -> list[dict[str, Any]]:
    """DeLong's test for each pair: paired on the same cases, and otherwise not made."""
    return [
        {"first": a.name, "second": b.name, "same_cases": same}
        | (delong(a.scored, b.scored) if same else dict.fromkeys(("difference", "z", "p")))
        for a, b in combinations(evaluations, 2)
        for same in [a.summary["cohort_fingerprint"] == b.summary["cohort_fingerprint"]]
    ]
