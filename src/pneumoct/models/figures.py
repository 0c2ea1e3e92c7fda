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


# What a reader calls each figure, in the order of a table's columns.
FIGURE_NAMES = {
    "auc": "AUC",
    "r2": "R\u00b2",
    "c_index": "C-index",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "mae": "Mean absolute error",
    "rmse": "Root mean square error",
}


class MainFigure(Document):
    """What models are ranked by: `auc` for classes, `r2` for a number, `c_index` for a time.

    With several classes, `auc` is the mean of each class against the rest. `c_index` is Harrell's.
    """

    auc: Estimate = optional(NOT_APPLICABLE)
    r2: Estimate = optional(NOT_APPLICABLE)
    c_index: Estimate = optional(NOT_APPLICABLE)

    @property
    def named(self) -> dict[str, Estimate]:
        """The figures that this kind of outcome has, with the main one first."""
        found = {name: getattr(self, key, NOT_APPLICABLE) for key, name in FIGURE_NAMES.items()}
        return {name: figure for name, figure in found.items() if figure != NOT_APPLICABLE}

    @property
    def main_name(self) -> str:
        return next(iter(self.named), "AUC")

    @property
    def main(self) -> Estimate:
        return self.named.get(self.main_name, NOT_APPLICABLE)

    @property
    def chance(self) -> float:
        """The main figure of a blind guess."""
        return 0.5 if self.r2 == NOT_APPLICABLE else 0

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

    `model_lead` and `beaten` are of the saved model, and `ct_lead` is of the nested model that the
    verdict rests on. In a lead, a shortcut that did worse than chance counts as chance.
    """

    name: str
    model_lead: Estimate
    beaten: bool
    ct_lead: Estimate | None = optional()


class Audit(Document):
    """`verdict` is the study's one verdict, and so the same in every set."""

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
    """`verdict` and `ct_adds` are the study's, and so the same in every set.

    `ct_adds` is None if that could not be tested.
    """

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
