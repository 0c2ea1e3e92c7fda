"""A model's test results, as its card keeps them."""

from typing import Any

from pydantic import Field

from pneumoct.models.document import Document


class Estimate(Document):
    """A value with its 95% interval. Whatever cannot be computed is None."""

    value: float | None
    low: float | None
    high: float | None

    def text(self, digits: int = 2) -> str:
        """Such as "0.81 (0.70 to 0.90)"."""
        if self.value is None:
            return "not known"
        if self.low is None or self.high is None:
            return f"{self.value:z.{digits}f}"
        return f"{self.value:z.{digits}f} ({self.low:z.{digits}f} to {self.high:z.{digits}f})"


class _NotApplicable(Estimate):
    """A figure that this kind of outcome does not have. It equals no other estimate."""


NOT_APPLICABLE = _NotApplicable(value=None, low=None, high=None)


def optional(absent: object = None) -> Any:
    """A field that is left out of the stored document unless it is given."""
    return Field(default=absent, exclude_if=lambda value: value == absent)


class MainFigure(Document):
    """What models are ranked by: `auc` for classes, and `r2` for a number.

    With several classes, `auc` is the mean of each class against the rest.
    """

    auc: Estimate = optional(NOT_APPLICABLE)
    r2: Estimate = optional(NOT_APPLICABLE)

    @property
    def of_number(self) -> bool:
        return self.r2 != NOT_APPLICABLE

    @property
    def main(self) -> Estimate:
        return self.r2 if self.of_number else self.auc

    @property
    def main_name(self) -> str:
        return "R\u00b2" if self.of_number else "AUC"

    @property
    def main_text(self) -> str:
        return f"{self.main_name} {self.main.text()}"


class Figures(MainFigure):
    """How well an outcome is predicted.

    With several classes, all but `accuracy` are means over the classes. `mae` and `rmse` are a
    number's mean absolute and root mean square error, in its own units.
    """

    accuracy: Estimate = optional(NOT_APPLICABLE)
    sensitivity: Estimate = optional(NOT_APPLICABLE)
    specificity: Estimate = optional(NOT_APPLICABLE)
    precision: Estimate = optional(NOT_APPLICABLE)
    f1: Estimate = optional(NOT_APPLICABLE)
    mae: Estimate = optional(NOT_APPLICABLE)
    rmse: Estimate = optional(NOT_APPLICABLE)


class Shortcut(MainFigure):
    """What can be achieved from one thing that is known without the lungs.

    In `model_lead`, a shortcut that did worse than chance counts as chance.
    """

    name: str
    model_lead: Estimate
    beaten: bool


class Audit(Document):
    verdict: str
    shortcuts: list[Shortcut]


class NestedStep(MainFigure):
    """A linear model that has the inputs of the step before it, and those that it `adds`.

    `gain` is over that step, which counts as no worse than chance.
    """

    name: str
    adds: list[str]
    mae: Estimate = optional(NOT_APPLICABLE)
    gain: Estimate | None = optional()
    gain_over_covariates: Estimate | None = optional()


class Nested(Document):
    """Whether CT adds to the covariates. `ct_adds` is None if that could not be tested."""

    verdict: str
    ct_adds: bool | None
    steps: list[NestedStep]


class Headline(Figures):
    """The results on one set of held-out cases, which are shown beside the model's answers."""

    title: str
    cases: int
    patients: int
    audit: Audit
    duplicate_lines: list[tuple[int, int]]
    members: dict[str, Figures] = Field(default_factory=dict)
    nested: Nested | None = optional()
