import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

from pneumoct.classify.outcome import SeveralClasses, TwoClasses
from pneumoct.studies.assessment.metrics import Scored, paired_test
from pneumoct.studies.cohorts.splits import patient_folds, patient_share
from pneumoct.studies.reports.charts import net_benefit

TWO = TwoClasses(negative="no", positive="yes")


def scored(labels, probabilities, patients=None):
    probabilities = np.atleast_2d(probabilities)
    patients = np.arange(len(labels)) if patients is None else patients
    return Scored(
        np.asarray(labels, bool), patients, probabilities[..., None], probabilities >= 0.5, TWO
    )


def noisy(seed, count=80, models=1):
    """Labels, and probabilities with many ties."""
    rng = np.random.default_rng(seed)
    labels = rng.random(count) < 0.4
    shared = labels + rng.normal(0, 0.8, count)
    return labels, special.expit(shared + rng.normal(-0.5, 0.7, (models, count))).round(1)


@pytest.mark.parametrize("seed", range(4))
def test_figures_equal_scikit_learns_mean_over_repeats(seed):
    labels, repeats = noisy(seed, models=3)
    expected = {
        "auc": lambda p: reference.roc_auc_score(labels, p),
        "accuracy": lambda p: reference.accuracy_score(labels, p >= 0.5),
        "sensitivity": lambda p: reference.recall_score(labels, p >= 0.5),
        "specificity": lambda p: reference.recall_score(~labels, p < 0.5),
        "precision": lambda p: reference.precision_score(labels, p >= 0.5),
        "f1": lambda p: reference.f1_score(labels, p >= 0.5),
    }
    figures = scored(labels, repeats).metrics()
    for name in expected:
        found = getattr(figures, name)
        assert found.value == pytest.approx(np.mean([expected[name](p) for p in repeats]))
        assert found.low < found.value < found.high


def test_more_scans_of_the_same_patients_do_not_narrow_the_interval():
    labels, (probabilities,) = noisy(0)
    once = scored(labels, probabilities)
    copied = once.where(np.arange(80).repeat(9))
    assert dict(copied.main()) == pytest.approx(dict(once.main()))
    unrelated = scored(copied.labels, copied.predictions[..., 0]).main()
    assert unrelated.high - unrelated.low < 0.4 * (once.main().high - once.main().low)


def test_one_class_gives_what_can_be_computed():
    found = scored([1, 1, 1, 1], [0.9, 0.8, 0.7, 0.1]).metrics()
    assert {name: one.value for name, one in found if one.value is not None} == {
        "accuracy": 0.75,
        "sensitivity": 0.75,
    }


def test_a_perfect_result_on_few_patients_is_not_certain():
    found = scored([1, 1, 0, 0], [0.9, 0.8, 0.2, 0.1]).metrics().sensitivity
    assert found.low == pytest.approx(
        stats.binomtest(2, 2).proportion_ci(method="wilson").low, abs=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_delong_equals_the_definition(seed):
    labels, models = noisy(seed, models=2)
    wins = np.sign(models[:, labels, None] - models[:, None, ~labels]) / 2 + 0.5
    covariance = (
        np.cov(wins.mean(axis=2)) / labels.sum() + np.cov(wins.mean(axis=1)) / (~labels).sum()
    )
    contrast = np.array([1, -1])
    z = contrast @ wins.mean(axis=(1, 2)) / np.sqrt(contrast @ covariance @ contrast)
    found = paired_test(scored(labels, models[0]), scored(labels, models[1]))
    assert (found.z, found.p) == pytest.approx((z, 2 * stats.norm.sf(abs(z))))


def test_delong_holds_its_level_with_several_scans_a_patient():
    rows, rejected = np.arange(60).repeat(4), 0
    for seed in range(300):
        labels, models = noisy(seed, 60, models=2)
        rejected += paired_test(*(scored(labels, p).where(rows) for p in models)).p < 0.05
    assert 5 <= rejected <= 28


def test_calibration_recovers_the_true_line():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 3, 20_000)
    line = TWO.calibration(
        scores[:, None], rng.random(len(scores)) < special.expit(0.4 * scores - 1)
    )
    assert (line.slope, *line.offsets) == pytest.approx((0.4, -1), abs=0.04)


def test_net_benefit():
    assert net_benefit(
        scored([1, 1, 0, 0], [0.9, 0.1, 0.3, 0.1]), np.array([0.2])
    ) == pytest.approx([1 / 4 - 1 / 4 * 0.25])


@pytest.mark.parametrize("seed", range(6))
def test_splits_never_part_a_patient_and_keep_both_classes(seed):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(np.arange(30).repeat(rng.integers(1, 6, 30)))
    labels = patients < 7
    folds = patient_folds(labels, patients, 4, rng)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(labels)))
    marked = patient_share(labels, patients, 0.2, rng)
    for train, test in [*folds, (~marked, marked)]:
        assert not set(patients[train]) & set(patients[test])
        assert set(labels[train]) == set(labels[test]) == {False, True}


@pytest.mark.parametrize("count", [10, 40])
def test_a_number_gets_as_many_folds_as_were_asked_for(count):
    rng = np.random.default_rng(0)
    folds = patient_folds(rng.normal(size=40), np.arange(40), count, rng)
    assert [len(test) for _, test in folds] == [40 // count] * count


def test_no_interval_of_a_few_patients_is_a_point():
    labels = np.arange(6) % 2
    perfect = scored(labels, labels)
    assert perfect.main().low == pytest.approx(3 / (3 + 1.96**2))
    assert perfect.lead_over(perfect).high == 0.5

    three = SeveralClasses(class_names=("a", "b", "c"))
    always_first = np.tile([0.5, 0.3, 0.2], (1, 27, 1))
    found = Scored(np.arange(27) % 3, np.arange(27), always_first, np.zeros((1, 27), int), three)
    wilson = stats.binomtest(3, 9).proportion_ci(method="wilson")
    sensitivity = found.metrics().sensitivity
    assert (sensitivity.low, sensitivity.high) == pytest.approx(wilson, abs=1e-4)
