"""Columns that a user names as inputs of a model: how they are read, and turned into numbers."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pneumoct.classify.outcome import class_name
from pneumoct.errors import InputError
from pneumoct.io.table import Table, column_key
from pneumoct.models.document import Document
from pneumoct.models.figures import optional
from pneumoct.volume.geometry import Array

# Every model is offered these, from the table or from the scan's header.
DEMOGRAPHICS = ("age", "sex")

# A number, a category's level, or None where it is missing.
Value = float | str | None


def sex_number(sex: str | None) -> float:
    return {"female": 0.0, "male": 1.0}.get(sex or "", np.nan)


class Covariate(Document):
    """A number or, if it has `levels`, a category. One that is `measured` comes from the CT."""

    name: str
    levels: tuple[str, ...] | None = optional()
    measured: bool = False

    @property
    def key(self) -> str:
        return column_key(self.name)

    @property
    def input_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}={level}" for level in self._marked_levels]

    def column_in(self, table: Table) -> str | None:
        """A batch renames a manifest's column that is called like one of its own.

        A clinical sheet never gives a measurement.
        """
        if self.key in table.joined:
            return None if self.measured else self.key
        keys = [self.key] if self.measured else [f"manifest_{self.key}", self.key]
        return next((key for key in keys if key in table.headings), None)

    def read(self, table: Table) -> list[Value]:
        key = self.column_in(table) or self.key
        if self.levels is not None:
            return [level or None for level in level_names(table, key)]
        if key == "age":
            return list(table.ages_years())
        numbers = map(sex_number, table.sexes()) if key == "sex" else table.laboratory_numbers(key)
        return [None if math.isnan(number) else number for number in numbers]

    def parse(self, given: Value) -> Value:
        """One value, as it would be read in a table."""
        if given is None or (isinstance(given, float) and math.isnan(given)):
            return None
        if self.levels is None and not isinstance(given, str) and math.isfinite(given):
            return float(given)
        cell = Table(Path(), {self.key: self.name}, {self.key: [str(given).strip()]}, [1], None)
        if self.levels and class_name(str(given)) in self.levels:
            return class_name(str(given))
        try:
            return self.read(cell)[0]
        except InputError as error:
            raise InputError(
                f"'{given}' is no clear value of {self.name}. Write a number as 1234.5, without "
                "a unit."
            ) from error

    def encoded(self, values: Sequence[Value]) -> dict[str, Array]:
        """The model's inputs by key. A missing value or an unknown level gives NaN."""
        if self.levels is None:
            return {self.key: np.array(values, float)}
        known = np.array([value in self.levels for value in values])
        return {
            column_key(name): np.where(known, [value == level for value in values], np.nan)
            for name, level in zip(self.input_names, self._marked_levels, strict=True)
        }

    def reason_to_abstain(self, value: Value) -> str | None:
        if value is None:
            return f"it needs {self.name}"
        if self.levels is not None and value not in self.levels:
            return f"it knows {self.name} only as {' or '.join(self.levels)}, not as '{value}'"
        return None

    @property
    def _marked_levels(self) -> tuple[str, ...]:
        """Each has an input of 0 or 1. Of two levels, the second says all."""
        levels = self.levels or ()
        return levels if len(levels) > 2 else levels[1:]


def level_names(table: Table, key: str) -> list[str]:
    """A category's cells, empty where missing. Beside "+", a "-" is a finding and not a gap."""
    cells, texts = table.texts(key), table.optional_texts(key)
    signs = "+" in cells
    return [
        class_name(cell if signs and cell == "-" else text)
        for cell, text in zip(cells, texts, strict=True)
    ]


def encoded_covariates(values: Mapping[Covariate, Sequence[Value]]) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    for covariate, cells in values.items():
        inputs |= covariate.encoded(cells)
    return inputs
