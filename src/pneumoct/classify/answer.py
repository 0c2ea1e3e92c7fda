"""A classifier's answer for one case."""

from pydantic import Field

from pneumoct.classify.verdict import verdict_of
from pneumoct.models.document import Document
from pneumoct.models.figures import Headline, optional


class MemberAnswer(Document):
    """`probability` is of the positive class or, with several classes, of the case's answer."""

    name: str
    probability: float
    label: str


class SliceAnswer(Document):
    """Slices count from the head. One that is unlike the training images gets no votes."""

    slice: int
    probability: float | None
    label: str | None
    votes: int | None
    voters: int


class Classification(Document):
    """A model's answer, and its own test results.

    Of two classes, it gives a `label` and the calibrated `probability` of the `positive` one. Of
    several `classes`, it gives a `label` and their `probabilities`. Of a number, it gives `value`.
    Of a time to an event, it gives the `probability` of the event by the time `horizon`, and the
    risk group as its `label`. A model that abstains gives only its reason. `members`, `slices` and
    `lung_slices` are filled by image models.
    """

    probability: float | None
    label: str | None
    abstained: str | None
    probabilities: dict[str, float] | None = optional()
    value: float | None = optional()
    members: list[MemberAnswer] = Field(default_factory=list)
    slices: list[SliceAnswer] = Field(default_factory=list)
    lung_slices: int | None = None
    model_sha256: str
    outcome: str | None = optional()
    classes: list[str] | None = optional()
    positive: str | None
    negative: str | None
    threshold: float | None
    horizon: float | None = optional()
    results: dict[str, Headline]

    @property
    def title(self) -> str:
        """What is predicted, such as "covid against other"."""
        return self.outcome or f"{self.positive} against {self.negative}"

    @property
    def predicted_event(self) -> str | None:
        """What `probability` is the probability of."""
        return f"the event by time {self.horizon:g}" if self.horizon else self.positive

    @property
    def model_verdict(self) -> str:
        """Whether CT adds anything, by the strongest of the model's own tests."""
        return verdict_of(self.results).text

    @property
    def shown_class(self) -> str | None:
        """The class whose probability the members give."""
        return self.positive or self.label

    @property
    def verdict(self) -> str:
        """A majority need not lie on the side of the mean probability, so both are named."""
        if self.abstained:
            return f"abstains: {self.abstained}"
        if self.value is not None:
            return f"{self.title} {rounded(self.value)}"
        chances = self.probabilities or {self.predicted_event or "": self.probability or 0.0}
        mark = ":" if self.horizon else ""
        chance = "probability of " + ", ".join(f"{of}{mark} {p:.3f}" for of, p in chances.items())
        if len(self.members) < 2:
            return f"{self.label} ({chance})"
        votes = sum(member.label == self.label for member in self.members)
        return f"{self.label} ({votes} of {len(self.members)} members; mean {chance})"

    def to_row(self) -> dict[str, float | str | None]:
        """As columns of a table. `predicted` is the label or the number."""
        by_class = self.probabilities or {}
        return {
            "probability": self.probability,
            "predicted": self.label if self.value is None else self.value,
            "abstained": self.abstained,
            **{f"probability_{name}": by_class.get(name) for name in self.classes or ()},
        }


def rounded(number: float) -> str:
    """To three digits, or to whole units if it has more."""
    return f"{number:z.0f}" if abs(number) >= 100 else f"{number:z.3g}"
