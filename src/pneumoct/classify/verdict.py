"""Whether CT adds anything: the one rule, and the one place that puts it into words.

The verdict rests on the independent test if there is one, and else on the cross-validation. CT adds
if a nested model with CT gains over the same model without it, and also leads every shortcut that
tells something of the outcome. A gain or a lead counts if its 95% interval lies above 0.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pneumoct.models.figures import Estimate, Headline, MainFigure, NestedStep, Shortcut

CROSS_VALIDATION, TEST = "cross_validation", "test"
# The nested models. A model of images has the first and the last.
COVARIATES, WITH_SCORE, WITH_RADIOMICS = "Covariates", "With the score", "With radiomics"
WITH_IMAGES = "With the images"

_LISTED, _NAMED_SHORTCUTS = 12, 3

Results = TypeVar("Results", bound=Headline)


@dataclass(frozen=True)
class Verdict:
    """`set` is the one that it rests on. `ct_adds` is None if that could not be tested."""

    text: str
    ct_adds: bool | None
    set: str


def verdict_of(results: Mapping[str, Headline]) -> Verdict:
    """From a model's results by set. A set whose cases all have one outcome is the last resort."""
    name = min(results, key=lambda name: (results[name].main.value is None, name != TEST))
    tested = results[name]
    where = f"In the {tested.title.lower()} of {tested.patients} patients"
    if not tested.nested or not (best := best_step(tested.nested.steps)):
        reason = ": no input is known to come from it" if tested.nested else ""
        text = f"Whether CT adds anything was not tested{reason}. {_on_model(where, tested)}"
        return Verdict(text, None, name)
    base, *later = tested.nested.steps
    known = listed(base.adds) if base.adds else "a blind guess"
    sources = listed([each for step in later[: later.index(best) + 1] for each in _source(step)])
    opening = f"{where}, the gain in {best.main_name} with {sources} is"
    if _adds(tested):
        sentences = [f"CT adds to {known}.", *_in_favour(opening, tested, best)]
        return Verdict(" ".join(sentences), True, name)
    gain = f"{opening} {_gain(best.gain_over_covariates)}"
    if _is_clear(best.gain_over_covariates):
        sentences = [
            "CT is not shown to add anything to what is known without the lungs.",
            f"{gain} over {known}, but that model ({_brief(best)}) does not clearly beat "
            f"{_named(_rivals(tested, by_ct=True))}.",
        ]
    else:
        sentences = [f"CT is not shown to add anything to {known}.", f"{gain}."]
        if _unbeaten(tested):
            sentences.append(_on_model("There", tested))
    if any(map(_adds, results.values())):
        sentences.append("The gain seen in the cross-validation is thus not confirmed.")
    return Verdict(" ".join(sentences), False, name)


def with_verdict(results: Mapping[str, Results]) -> dict[str, Results]:
    """Every set gets the same verdict, so that none can be quoted against another."""
    verdict, judged = verdict_of(results), {}
    said = {"verdict": verdict.text}
    for name, tested in results.items():
        nested = tested.nested and tested.nested.model_copy(
            update=said | {"ct_adds": verdict.ct_adds}
        )
        audit = tested.audit.model_copy(update=said)
        judged[name] = tested.model_copy(update={"audit": audit, "nested": nested})
    return judged


def best_step(steps: Sequence[NestedStep]) -> NestedStep | None:
    """The step with CT whose gain is surest. That is at most two looks, each with a chance of 2.5%
    of a false yes.
    """
    gains = [step for step in steps if step.gain_over_covariates]
    return max(gains, key=lambda step: _low(step.gain_over_covariates), default=None)


def listed(names: Sequence[str]) -> str:
    """Such as "age, CRP and the score"."""
    shown = ["the score" if name.casefold() == "score" else name for name in names[:_LISTED]]
    if len(names) > _LISTED:
        shown.append(f"{len(names) - _LISTED} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def _adds(tested: Headline) -> bool:
    best = best_step(tested.nested.steps) if tested.nested else None
    is_gain = best is not None and _is_clear(best.gain_over_covariates)
    return is_gain and not _rivals(tested, by_ct=True)


def _unbeaten(tested: Headline) -> list[Shortcut]:
    return [row for row in _ranked(tested) if not row.beaten]


def _rivals(tested: Headline, *, by_ct: bool = False) -> list[Shortcut]:
    """The shortcuts that may account for the saved model, or for the best step with CT.

    One that is no clearer than chance need only be passed. Otherwise a sheet with enough useless
    columns would have one that is lucky. Older cards have only the saved model's leads.
    """
    rivals = []
    for row in _ranked(tested):
        lead = (row.ct_lead if by_ct else None) or row.model_lead
        if not (_is_clear(lead) if _low(row.main) > row.chance else (lead.value or 0) > 0):
            rivals.append(row)
    return rivals


def _in_favour(opening: str, tested: Headline, best: NestedStep) -> list[str]:
    assert tested.nested
    base, *later = tested.nested.steps
    gain = _gain(best.gain_over_covariates)
    # The covariates' model can do worse than one of its own columns. That part is not the CT's.
    telling = [row for row in _ranked(tested) if _low(row.main) > row.chance]
    if telling and (telling[0].main.value or 0) > (base.main.value or 0):
        lead = telling[0].ct_lead or telling[0].model_lead
        gain = f"{_gain(lead)} over the best without the lungs, which is {_named(telling[:1])}"
    elif tested.audit.shortcuts:
        gain += ", and no shortcut accounts for it"
    sentences = [f"{opening} {gain}."]
    if len(later) > 1:
        further = "adds further" if _is_clear(later[1].gain) else "adds nothing clear"
        sentences.append(f"Beyond {listed(later[0].adds)}, radiomics {further}.")
    if rivals := _rivals(tested):
        sentences.append(
            f"That is shown by a nested model ({_brief(best)}). The saved model has "
            f"{_brief(tested)}, beside {_brief(rivals[0])} from {rivals[0].name} alone."
        )
    return sentences


def _on_model(where: str, tested: Headline) -> str:
    if not tested.audit.shortcuts:
        return f"{where}, no shortcut could be checked."
    subject = f"{where}, the model ({_brief(tested)})"
    if rivals := _unbeaten(tested):
        return f"{subject} does not clearly beat what is known without the lungs: {_named(rivals)}."
    return f"{subject} beats every shortcut checked; the best is {_named(_ranked(tested)[:1])}."


def _ranked(tested: Headline) -> list[Shortcut]:
    return sorted(tested.audit.shortcuts, key=lambda row: -(row.main.value or 0))


def _named(shortcuts: list[Shortcut]) -> str:
    return ", ".join(f"{row.name} ({_brief(row)})" for row in shortcuts[:_NAMED_SHORTCUTS])


def _brief(figure: MainFigure) -> str:
    return f"{figure.main_name} {figure.main.value or 0:z.2f}"


def _source(step: NestedStep) -> list[str]:
    return ["radiomics"] if step.name == WITH_RADIOMICS else step.adds


def _gain(gain: Estimate | None) -> str:
    """With enough digits to show on which side of 0 the interval ends."""
    assert gain
    return gain.text(min(max(2, -math.floor(math.log10(abs(gain.low or 1)))), 5))


def _low(estimate: Estimate | None) -> float:
    return -math.inf if estimate is None or estimate.low is None else estimate.low


def _is_clear(estimate: Estimate | None) -> bool:
    return _low(estimate) > 0
