"""What metrics.json and predictions.csv hold."""

from typing import Literal

from pydantic import ConfigDict, Field

from pneumoct.classify.outcome import Outcome, TwoClasses, WithOutcome
from pneumoct.models.document import Document
from pneumoct.models.figures import Estimate, Figures, Headline, optional
from pneumoct.version import __version__

METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
FORMAT_VERSION = 1
# The sets of a training run; `evaluate` writes a test set alone.
CROSS_VALIDATION, TEST = "cross_validation", "test"


def probability_columns(outcome: Outcome) -> list[str]:
    if isinstance(outcome, TwoClasses):
        return ["probability"]
    return [f"probability_{name}" for name in outcome.names]


class Metrics(Document):
    """`files` holds the SHA-256 of the files that were written with this one."""

    format: Literal["pneumoct-evaluation"] = "pneumoct-evaluation"
    format_version: int = FORMAT_VERSION
    kind: str
    version: str = __version__
    files: dict[str, str] = Field(default_factory=dict)


class Confusion(Document):
    """Counts of cases, as the mean over repeats."""

    true_positive: float
    false_negative: float
    false_positive: float
    true_negative: float


class SiteFigures(Figures):
    cases: int
    patients: int
    positives: int | None = optional()


class SetSummary(Headline):
    """A model on one set of held-out cases. `logistic` is a plain linear model of its features.

    Two classes have `positives` and `confusion`. Several have `by_class`, each against the rest,
    and `confusion_matrix`, by true class and then by called class.
    """

    positives: int | None = optional()
    repeats: int
    cohort_fingerprint: str
    brier: float | None = optional()
    confusion: Confusion | None = optional()
    confusion_matrix: list[list[float]] | None = optional()
    by_class: dict[str, SiteFigures] | None = optional()
    would_abstain: int | None
    logistic: Figures | None
    by_site: dict[str, SiteFigures]


class ClassifierMetrics(WithOutcome, SetSummary, Metrics):
    """The figures of `set`. After a cross-validation, the independent test is under `test`."""

    set: str
    test: SetSummary | None = None
    model_sha256: str | None = None
    remarks: list[str] = Field(default_factory=list)


class MeanScore(Estimate):
    """The mean over `n` scans. A bias has its 95% limits of agreement."""

    n: int
    limits_of_agreement: tuple[float, float] | None = None


class MaskMetrics(Metrics):
    """Each measure that could be taken, such as `lung_dice`, is a further field."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, MeanScore]

    model_sha256: str
    scans: int
    patients: int
    by_source: dict[str, dict[str, MeanScore]]

    @property
    def means(self) -> dict[str, MeanScore]:
        return self.model_extra or {}
