"""What metrics.json and predictions.csv hold."""

from typing import Literal

from pydantic import ConfigDict, Field

from pneumoct.classify.cards import WithOutcome
from pneumoct.classify.verdict import TEST
from pneumoct.models.document import Document
from pneumoct.models.figures import Estimate, Figures, Headline, optional
from pneumoct.version import __version__

METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
# Version 2 gave classifiers the verdict, ratios and time to an event. Masks are still written as 1.
FORMAT_VERSION = 2


class Metrics(Document):
    """`files` holds the SHA-256 of the files that were written with this one."""

    format: Literal["pneumoct-evaluation"] = "pneumoct-evaluation"
    format_version: int = 1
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
    events: int | None = optional()


class SetSummary(Headline):
    """A model on one set of held-out cases. `logistic` is a plain linear model of its features.

    Two classes have `positives` and `confusion`. Several have `by_class`, each against the rest,
    and `confusion_matrix`, by true class and then by called class. A time has `events`.
    """

    positives: int | None = optional()
    events: int | None = optional()
    repeats: int
    cohort_fingerprint: str
    brier: float | None = optional()
    confusion: Confusion | None = optional()
    confusion_matrix: list[list[float]] | None = optional()
    by_class: dict[str, SiteFigures] | None = optional()
    would_abstain: int | None
    logistic: Figures | None
    by_site: dict[str, SiteFigures]


class Ratio(Document):
    """For an increase of `per` in a number, or for a `level` against its `reference`.

    `alone` is from the `patients` who have the term. A ratio that the data cannot give is None.
    """

    name: str
    per: float | None = optional()
    level: str | None = optional()
    reference: str | None = optional()
    patients: int
    alone: Estimate
    adjusted: Estimate

    @property
    def title(self) -> str:
        how = f"per {self.per:g}" if self.per else f"{self.level} against {self.reference}"
        return f"{self.name}, {how}"


class Ratios(Document):
    """The adjusted model has all `terms`, and the `patients` who lack none of them.

    Of two classes, `events` counts the rarer.
    """

    kind: Literal["odds", "hazard"]
    patients: int
    events: int
    terms: list[Ratio]


class ClassifierMetrics(WithOutcome, SetSummary, Metrics):
    """The figures of `set`. After a cross-validation, the independent test is under `test`.

    `verdict` rests on the strongest of the two. `ratios` are of all patients.
    """

    format_version: int = FORMAT_VERSION
    verdict: str | None = optional()
    ratios: Ratios | None = optional()
    set: str
    test: SetSummary | None = None
    model_sha256: str | None = None
    remarks: list[str] = Field(default_factory=list)

    @property
    def sets(self) -> dict[str, SetSummary]:
        return {self.set: self} | ({TEST: self.test} if self.test else {})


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
