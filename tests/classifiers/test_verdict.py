"""One verdict, from one rule."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from pneumoct.classify.classifier import open_classifier
from pneumoct.classify.outcome import TwoClasses
from pneumoct.classify.verdict import verdict_of, with_verdict
from pneumoct.models.figures import Estimate, Headline
from pneumoct.studies.assessment.baselines import ScoredStep, adjusted, compare_steps
from pneumoct.studies.assessment.metrics import Scored

ROOT = Path(__file__).parents[2]
CLEAR, UNCLEAR = 0.05, -0.01


def results(title, gain, ct_lead, model_lead=None, shortcut=0.55):
    """With the lower ends of these intervals."""

    def interval(low):
        return Estimate(value=low + 0.1, low=low, high=low + 0.2)

    model_lead = ct_lead if model_lead is None else model_lead
    leads = {"ct_lead": interval(ct_lead), "model_lead": interval(model_lead)}
    site = {"name": "site", "auc": interval(shortcut), "beaten": model_lead > 0, **leads}
    gains = dict.fromkeys(("gain", "gain_over_covariates"), interval(gain))
    steps = [
        {"name": "Covariates", "adds": ["age", "site"], "auc": interval(0.55)},
        {"name": "With the score", "adds": ["score"], "auc": interval(0.65), **gains},
    ]
    return Headline(
        title=title,
        cases=50,
        patients=50,
        auc=interval(0.6),
        duplicate_lines=[],
        audit={"verdict": "", "shortcuts": [site]},
        nested={"verdict": "", "ct_adds": None, "steps": steps},
    )


@pytest.mark.parametrize("model_lead", [CLEAR, UNCLEAR])
@pytest.mark.parametrize("lead", [CLEAR, UNCLEAR])
@pytest.mark.parametrize("gain", [CLEAR, UNCLEAR])
@pytest.mark.parametrize("weaker", [CLEAR, UNCLEAR])
def test_the_independent_test_decides_and_nothing_contradicts_it(weaker, gain, lead, model_lead):
    sets = {
        "cross_validation": results("Cross-validation", weaker, weaker),
        "test": results("Independent test", gain, lead, model_lead),
    }
    verdict = verdict_of(sets)
    assert verdict.ct_adds == (gain == lead == CLEAR) == verdict.text.startswith("CT adds to")
    against = ("not shown", "not clearly", "not confirmed", "(-0.")
    barred = against if verdict.ct_adds else ("CT adds", "beats every")
    assert not [words for words in barred if words in verdict.text]
    assert ("not confirmed" in verdict.text) == (weaker == CLEAR and not verdict.ct_adds)
    for tested in with_verdict(sets).values():
        assert tested.audit.verdict == tested.nested.verdict == verdict.text
        assert tested.nested.ct_adds == verdict.ct_adds


@pytest.mark.parametrize(("lead", "adds"), [(UNCLEAR, True), (-0.15, False)])
def test_a_shortcut_that_may_be_luck_need_only_be_passed(lead, adds):
    assert verdict_of({"test": results("Test", CLEAR, lead, shortcut=0.45)}).ct_adds == adds


def test_a_gain_is_stated_over_the_site_if_that_alone_does_better_than_the_covariates():
    text = verdict_of({"test": results("Test", 0.2, 0.02, shortcut=0.6)}).text
    assert "is 0.12 (0.02 to 0.22) over the best without the lungs, which is site" in text
    assert "0.30" not in text


def test_a_claim_never_rests_on_an_interval_that_is_printed_as_reaching_zero():
    assert "(0.0004 to" in verdict_of({"test": results("Test", 0.0004, CLEAR)}).text


def test_a_test_set_of_one_class_decides_nothing():
    unknown = {"auc": Estimate(value=None, low=None, high=None), "nested": None}
    sets = {
        "cross_validation": results("Cross-validation", CLEAR, CLEAR),
        "test": results("Independent test", CLEAR, CLEAR).model_copy(update=unknown),
    }
    assert verdict_of(sets).set == "cross_validation"


@pytest.mark.parametrize("name", ["classifier-1", "classifier-3", "image-model-1-whole"])
def test_a_released_model_gets_one_verdict_too(name):
    assert "In the independent test" in open_classifier(ROOT / "tests/stored" / name).card.verdict


@pytest.mark.parametrize(("of_patient", "adds"), [(0, False), (2, True), (-2, False)])
def test_what_a_model_tells_of_new_sites_is_not_credited_to_it(of_patient, adds):
    rng, outcome = np.random.default_rng(0), TwoClasses(negative="no", positive="yes")
    site = np.arange(120) % 2
    labels = rng.random(120) < 0.2 + 0.6 * site
    scores = 6 * site - 3 + of_patient * labels + rng.normal(size=120)
    predictions = outcome.expected(scores)[None, :, None]
    model = Scored(labels, np.arange(120), predictions, outcome.calls(predictions, None), outcome)
    blind = model.with_predictions(0 * predictions + 0.5)
    steps = [ScoredStep("", [], blind), ScoredStep("", [], model)]
    assert of_patient < 0 or compare_steps(steps).steps[1].gain.low > 0
    first, second = compare_steps(adjusted(steps, {"site": site.astype(str)})).steps
    assert (first.adds, second.gain.low > 0) == (["site"], adds)


def test_null_cohorts_rarely_get_a_yes_and_a_planted_effect_does():
    pytest.importorskip("optuna")
    recipe = runpy.run_path(str(ROOT / "recipes/null_cohorts.py"))
    claims, folds = recipe["claims"], recipe["CROSS_VALIDATED"]
    false = claims("nothing", 22, folds, range(8))
    for design in (folds, recipe["AT_NEW_SITES"]):
        false += claims("the site alone", 120, design, range(4))
    assert max(false.values(), default=0) <= 1
    assert set(claims("the site and CT", 160, folds, range(1)).values()) == {1}
