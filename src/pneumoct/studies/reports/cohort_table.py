"""A paper's first table: the patients by group, with standardised differences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pneumoct.classify.answer import rounded
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import Outcome
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE
from pneumoct.volume.geometry import Array

# Of the other columns, only these are shown: free text could name somebody.
_CIRCUMSTANCES = ("site", "scanner", "kernel", "slice_thickness_mm")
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
    """A number is cut at its median."""
    labels = outcome.labels(cohort.table)
    if outcome.names:
        groups = {name: labels == label for label, name in enumerate(outcome.names)}
    else:
        median = float(np.median(labels))
        low, high = (f"{outcome.column} {word} {rounded(median)}" for word in ("up to", "over"))
        groups = {low: labels <= median, high: labels > median}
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
    first_rows = np.unique(cohort.patients, return_index=True)[1]
    groups = [first_rows[marked[first_rows]] for marked in everyone]
    rows = [
        Characteristic("Patients", "n", [str(len(group)) for group in groups]),
        Characteristic("Scans", "n", [str(marked.sum()) for marked in everyone]),
    ]
    columns = _characteristics(cohort, outcome)
    if with_outcome or not outcome.names:
        truth = np.array([outcome.name_of(label) for label in outcome.labels(cohort.table)])
        columns = {outcome.column: truth} | columns
    for name, column in columns.items():
        rows += (_of_number if column.dtype.kind == "f" else _of_category)(name, column, groups)
    return CohortTable(title, list(marks), rows)


def _characteristics(cohort: Cohort, outcome: Outcome) -> dict[str, Array]:
    sex = cohort.features["sex"]
    found = {
        "age": cohort.features["age"],
        "sex": np.select([sex == 0, sex == 1], ["female", "male"], ""),
    }
    if SCORE in cohort.inputs:
        found[SCORE] = cohort.inputs[SCORE]
    found.pop(outcome.key, None)
    for covariate, values in cohort.covariates.items():
        if covariate.key not in (*DEMOGRAPHICS, SCORE):
            texts = np.array([value or "" for value in values])
            found[covariate.name] = np.array(values, float) if covariate.levels is None else texts
    for key in _CIRCUMSTANCES:
        if key in cohort.columns and key != outcome.key:
            found[cohort.names.get(key, key)] = cohort.columns[key]
    return found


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
