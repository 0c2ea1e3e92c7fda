"""Evaluations, side by side."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from pneumoct.evaluate.documents import SetSummary
from pneumoct.studies.evaluate.metrics import PairedDifference, Scored, fair_test


@dataclass(frozen=True)
class NamedEvaluation:
    name: str
    summary: SetSummary
    scored: Scored


@dataclass(frozen=True)
class PairTest:
    """The test is paired, so it is made only on the same cases with the same outcome.

    Classes are compared by `auc`, and a number by `r2`.
    """

    first: str
    second: str
    same_cases: bool
    auc: PairedDifference = field(default_factory=PairedDifference)
    r2: PairedDifference = field(default_factory=PairedDifference)

    @property
    def main(self) -> PairedDifference:
        return self.auc if self.r2.difference is None else self.r2


@dataclass(frozen=True)
class Comparison:
    evaluations: list[NamedEvaluation]

    @cached_property
    def tests(self) -> list[PairTest]:
        tests = []
        for first, second in combinations(self.evaluations, 2):
            same_cases = first.summary.cohort_fingerprint == second.summary.cohort_fingerprint
            found = fair_test(first.scored, second.scored) if same_cases else PairedDifference()
            figure = {first.scored.scoring.main_key: found}
            tests.append(PairTest(first.name, second.name, same_cases, **figure))
        return tests
