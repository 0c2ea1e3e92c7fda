"""A paper's first table: the patients by group, with standardised differences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pneumoct.classify.answer import rounded
from pneumoct.classify.outcome import Outcome
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import is_circumstance
from pneumoct.volume.geometry import Array

_MOST_LEVELS = 20


@dataclass(frozen=True)
class Characteristic:
    """`cells` are of all patients, and then of each group."""

    name: str
    statistic: str
    cells: list[str]
    missing: int | None = None
    difference: float | None = None


@dataclass(frozen=True)
class CohortTable:
    title: str
    groups: list[str]
    rows: list[Characteristic]

    def to_rows(self) -> list[dict[str, object]]:
        return [
            {"characteristic": row.name, "statistic": row.statistic}
            | dict(zip(["all patients", *self.groups], row.cells, strict=True))
            | {"missing": row.missing, "standardised_difference": row.difference}
            for row in self.rows
        ]


def by_outcome(cohort: Cohort, outcome: Outcome) -> CohortTable:
    groups = outcome.groups(outcome.labels(cohort.table))
    return _table("The cohort, by outcome", cohort, outcome, groups)


def by_set(cohort: Cohort, outcome: Outcome, test_rows: Array) -> CohortTable:
    is_test = np.isin(np.arange(len(cohort.table)), test_rows)
    sets = {"training": ~is_test, "test": is_test}
    return _table("The cohort, by set", cohort, outcome, sets, with_outcome=True)


def standardised_difference(groups: list[Array], *, binary: bool) -> float | None:
    """The later mean less the earlier, over the root of their mean variance (Austin).

    With more than two groups, it is the size of the largest between any two.
    """
    found = []
    for first, second in combinations([group for group in groups if len(group) > 1], 2):
        variance = np.mean([group.var(ddof=0 if binary else 1) for group in (first, second)])
        if variance > 1e-12 * first.mean() ** 2:
            found.append(float((second.mean() - first.mean()) / np.sqrt(variance)))
    if not found:
        return None
    return round(found[0] if len(groups) == 2 else max(map(abs, found)), 3)


def _table(
    title: str,
    cohort: Cohort,
    outcome: Outcome,
    marks: dict[str, Array],
    *,
    with_outcome: bool = False,
) -> CohortTable:
    """A patient counts once, with the first of their rows, so the groups add up."""
    marks = {name: rows for name, rows in marks.items() if rows.any()}
    everyone = [np.ones(len(cohort.table), bool), *marks.values()]
    groups = [cohort.first_rows[marked[cohort.first_rows]] for marked in everyone]
    rows = [
        Characteristic("Patients", "n", [str(len(group)) for group in groups]),
        Characteristic("Scans", "n", [str(marked.sum()) for marked in everyone]),
    ]
    columns = _outcome_columns(cohort, outcome, with_classes=with_outcome)
    columns |= cohort.characteristics(outcome)
    # Of the other columns, only these are shown: free text could name somebody.
    for key, column in cohort.columns.items():
        if is_circumstance(key) and key not in outcome.keys:
            columns[cohort.names.get(key, key)] = column
    for name, column in columns.items():
        rows += (_of_number if column.dtype.kind == "f" else _of_category)(name, column, groups)
    return CohortTable(title, list(marks), rows)


def _outcome_columns(cohort: Cohort, outcome: Outcome, *, with_classes: bool) -> dict[str, Array]:
    return {
        name: np.array([part.name_of(label) for label in part.labels(cohort.table)])
        for name, part in outcome.by_column.items()
        if with_classes or not part.names
    }


def _of_number(name: str, column: Array, groups: list[Array]) -> Iterator[Characteristic]:
    known = [column[group][~np.isnan(column[group])] for group in groups]
    if not len(known[0]):
        return
    means = [
        f"{rounded(group.mean())} ({rounded(group.std(ddof=1))})" if len(group) > 1 else ""
        for group in known
    ]
    medians = [
        "{} ({} to {})".format(*map(rounded, np.percentile(group, (50, 25, 75))))
        if len(group)
        else ""
        for group in known
    ]
    difference = standardised_difference(known[1:], binary=False)
    yield Characteristic(name, "mean (SD)", means, len(groups[0]) - len(known[0]), difference)
    yield Characteristic(name, "median (quartiles)", medians)


def _of_category(name: str, column: Array, groups: list[Array]) -> Iterator[Characteristic]:
    known = [column[group][column[group] != ""] for group in groups]
    for number, level in enumerate(np.unique(known[0])[:_MOST_LEVELS]):
        has = [(group == level).astype(float) for group in known]
        cells = [f"{group.sum():.0f} ({group.mean():.0%})" if len(group) else "" for group in has]
        missing = None if number else len(groups[0]) - len(known[0])
        difference = standardised_difference(has[1:], binary=True)
        yield Characteristic(f"{name}: {level}", "n (%)", cells, missing, difference)
