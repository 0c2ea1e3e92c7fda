"""Whether CT adds to the covariates: nested models, scored on the same held-out cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from pneumoct.classify.nested import WITH_RADIOMICS, WITH_SCORE
from pneumoct.models.figures import Estimate, Nested, NestedStep
from pneumoct.studies.evaluate.metrics import Scored

_LISTED = 12


@dataclass(frozen=True)
class ScoredStep:
    name: str
    adds: list[str]
    scored: Scored


def compare_steps(steps: Sequence[ScoredStep]) -> Nested | None:
    """The first step has the covariates alone.

    CT adds if a later step's gain over the first lies above 0. That is at most two looks, each with
    a chance of 2.5% of a false yes.
    """
    if not steps or not steps[0].scored.varies:
        return None
    rows = []
    for before, step in zip([None, *steps], steps, strict=False):
        figures = step.scored.metrics()
        rows.append(
            NestedStep(
                name=step.name,
                adds=step.adds,
                auc=figures.auc,
                r2=figures.r2,
                mae=figures.mae,
                gain=step.scored.lead_over(before.scored) if before else None,
                gain_over_covariates=step.scored.lead_over(steps[0].scored) if before else None,
            )
        )
    if len(rows) == 1:
        verdict = "Whether CT adds anything was not tested: no figure from CT is among the inputs."
        return Nested(verdict=verdict, ct_adds=None, steps=rows)
    adds = any(_is_clear(row.gain_over_covariates) for row in rows)
    patients = len(set(steps[0].scored.patients))
    return Nested(verdict=_verdict(rows, adds, patients), ct_adds=adds, steps=rows)


def _is_clear(gain: Estimate | None) -> bool:
    return gain is not None and (gain.low or 0) > 0


def _verdict(steps: list[NestedStep], adds: bool, patients: int) -> str:
    base, *later = steps
    known = listed(base.adds) if base.adds else "a blind guess"
    sources = {WITH_SCORE: listed(later[0].adds), WITH_RADIOMICS: "radiomics"}
    gains = " and ".join(
        f"{step.gain_over_covariates.text()} with {sources[step.name]}{' too' if number else ''}"
        for number, step in enumerate(later)
        if step.gain_over_covariates
    )
    gains = f"the gain in {base.main_name} is {gains}"
    if not adds:
        return f"In these {patients} patients, CT is not shown to add anything to {known}: {gains}."
    if len(later) == 1:
        return f"CT adds to {known}: {gains}."
    further = "adds further" if _is_clear(later[1].gain) else "adds nothing clear beyond the score"
    return f"CT adds to {known}: {gains}. Radiomics {further}."


def listed(names: Sequence[str]) -> str:
    """Such as "age, CRP and the score"."""
    shown = ["the score" if name.casefold() == "score" else name for name in names[:_LISTED]]
    if len(names) > _LISTED:
        shown.append(f"{len(names) - _LISTED} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))
