"""A classifier's answer for one case."""

from pydantic import Field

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
    A model that abstains gives only its reason. `members`, `slices` and `lung_slices` are filled
    by image models.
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
    results: dict[str, Headline]

    @property
    def title(self) -> str:
        """What is predicted, such as "covid against other"."""
        return self.outcome or f"{self.positive} against {self.negative}"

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
        chances = self.probabilities or {self.positive or "": self.probability or 0.0}
        chance = "probability of " + ", ".join(f"{name} {p:.3f}" for name, p in chances.items())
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
