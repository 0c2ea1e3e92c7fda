"""Telling from a table what kind of input each named column is."""

from collections.abc import Sequence

from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate, level_names
from pneumoct.classify.outcome import Outcome
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import MEASUREMENTS
from pneumoct.io.table import BEYOND_LIMIT, Table, column_key
from pneumoct.studies.datasets.columns import (
    holds_dates,
    is_numeric,
    lists_scans,
    on_renamed_column,
    radiomics_name,
)
from pneumoct.studies.datasets.outcomes import refuse_two_spellings

MOST_LEVELS = 20


def covariates_of(
    table: Table, names: Sequence[str], outcome: Outcome
) -> tuple[list[Covariate], list[str]]:
    """The named columns as covariates, with a remark on how each is read."""
    covariates, remarks = [], []
    for key, name in {column_key(name): name for name in names}.items():
        if key == outcome.key:
            raise InputError(f"'{name}' is the outcome, so it cannot be a `covariate` too.")
        if key in DEMOGRAPHICS:
            covariates.append(Covariate(name=key))
        elif key in table.headings:
            remarks += on_renamed_column(table, name)
            covariates.append(covariate := _of_column(table, key, name))
            remarks += [] if covariate.measured else [_how_read(table, covariate)]
        elif key in MEASUREMENTS and lists_scans(table):
            covariates.append(Covariate(name=key, measured=True))
        else:
            raise InputError(f"{table.path.name} has no column named '{name}'.")
    return covariates, remarks


def _of_column(table: Table, key: str, typed: str) -> Covariate:
    # A batch writes its headings in lower case.
    heading = typed if table.headings[key] == key else table.headings[key]
    levels = sorted(set(level_names(table, key)) - {""})
    if len(levels) < 2:
        raise InputError(f"The covariate '{heading}' is empty, or the same in every row.")
    if key in ("patient", "case", "path", "split"):
        raise InputError(f"'{heading}' says which case a row is, so it cannot be a `covariate`.")
    if holds_dates(table, key):
        raise InputError(f"The covariate '{heading}' holds dates. Give a number of days instead.")
    if is_numeric(table, key):
        # In a manifest of scans, a column called `score` is the user's own.
        is_of_ct = key in MEASUREMENTS or bool(radiomics_name(table.headings[key]))
        return Covariate(name=heading, measured=is_of_ct and not lists_scans(table))
    if len(levels) > min(MOST_LEVELS, len(set(table.texts("patient"))) // 2):
        raise InputError(
            f"The covariate '{heading}' is text with {len(levels)} different values, such as "
            f"'{levels[0]}': too many for a category. Merge them, or write numbers without a unit."
        )
    refuse_two_spellings(heading, levels)
    return Covariate(name=heading, levels=tuple(levels))


def _how_read(table: Table, covariate: Covariate) -> str:
    levels = covariate.levels
    parts = [f"a category ({', '.join(levels)})" if levels else "a number"]
    beyond = sum(bool(BEYOND_LIMIT.match(text)) for text in table.texts(covariate.key))
    if beyond and not levels:
        parts.append(f"{beyond} value(s) such as <5 or >200 count as 2.5 or 200")
    if missing := covariate.read(table).count(None):
        parts.append(f"{missing} missing value(s) get the median of the training patients")
    return f"{covariate.name} is read as {'; '.join(parts)}."
