"""Reading, scoring and comparing two classes, several, or a number."""

import pickle

import numpy as np
import pytest
from cohorts import write_rows
from scipy import special, stats
from sklearn import linear_model
from sklearn import metrics as reference

from pneumoct.classify.covariates import Covariate
from pneumoct.classify.outcome import Quantity, SeveralClasses, TwoClasses
from pneumoct.errors import InputError
from pneumoct.io.table import read_table
from pneumoct.studies.assessment.metrics import Scored, fair_test, paired_test
from pneumoct.studies.cohorts.cohort import load_cohort, read_labelled
from pneumoct.studies.cohorts.columns import join_keys
from pneumoct.studies.cohorts.leakage import without_outcome_copies
from pneumoct.studies.cohorts.splits import patient_folds
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of
from pneumoct.studies.reports.cohort_table import standardised_difference

TWO = TwoClasses(negative="no", positive="yes")
THREE = SeveralClasses(class_names=("a", "b", "c"))
NUMBER = Quantity()


def scored(outcome, labels, predictions):
    predictions = np.reshape(predictions, (-1, len(labels), outcome.width))
    calls = outcome.calls(predictions, None)
    return Scored(np.asarray(labels), np.arange(len(labels)), predictions, calls, outcome)


@pytest.fixture
def table(tmp_path):
    def written(**columns):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        rows = [{"patient": f"p{n}"} | row for n, row in enumerate(rows)]
        return read_table(write_rows(tmp_path / "table.csv", rows), ["patient"])

    return written


@pytest.mark.parametrize(
    ("cells", "kind", "names", "remark"),
    [
        (["Mild", "severe", "moderate", "mild "], None, ("mild", "moderate", "severe"), ""),
        (["0", "1.0", "2", "1"], None, ("0", "1", "2"), "read as 3 classes"),
        (["0", "1", "2"], "number", (), ""),
        (range(3, 11), None, (), "read as a number"),
        (range(8, 14), "classes", ("8", "9", "10", "11", "12", "13"), ""),
        (["1,5", "2,25", "7"], None, (), ""),
        (["+", "-", "", "+"], None, ("-", "+"), ""),
        (["a", "b", "NA", "c"], None, ("a", "b", "c"), ""),
    ],
)
def test_kind_of_outcome_is_never_guessed_in_silence(table, cells, kind, names, remark):
    labelled, _ = read_labelled(table(y=cells).path, (), "Y")
    outcome, remarks = outcome_of(labelled, "Y", kind=kind)
    assert outcome.names == names
    assert remark in remarks[0] if remark else not remarks


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([*range(20), ">30"], "line 22: '>30' in column 'y' is only a limit"),
        ([*range(20), "died"], "line 22: 'died' in column 'y' is no number"),
        ([f"{n} days" for n in range(20)], "a number without a unit"),
        (["a", "A"], "nothing can be learned"),
    ],
)
def test_unusable_outcome_names_the_cause(table, cells, cause):
    with pytest.raises(InputError, match=cause):
        outcome_of(table(y=cells), "y")


def test_laboratory_values_and_categories(table):
    sheet = table(
        CRP=["12,5", "<5", "", "> 200", "'-", "≤0,6"], PCR=["'+", "'-", "", "+", "-", "+"]
    )
    (crp, pcr), remarks = covariates_of(sheet, ["crp", "pcr"], TWO)
    assert crp.read(sheet) == [12.5, 2.5, None, 200, None, 0.3]
    assert pcr.read(sheet) == ["+", "-", None, "+", "-", "+"]
    assert "3 value(s) such as <5" in remarks[0]
    assert [crp.parse(value) for value in ("12,5", "<5", 7, "")] == [12.5, 2.5, 7, None]
    with pytest.raises(InputError, match="no clear value"):
        crp.parse("1,234")


def test_a_category_has_no_order_and_knows_its_levels():
    ward = Covariate(name="ward", levels=("a", "b", "c"))
    encoded = np.array(list(ward.encoded(["c", "a", "d", None]).values())).T
    np.testing.assert_equal(encoded, [[0, 0, 1], [1, 0, 0], [np.nan] * 3, [np.nan] * 3])
    assert "not as 'd'" in ward.reason_to_abstain("d")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"2020-03-{n + 1:02}" for n in range(20)], "holds dates"),
        ([f"{n} mg/l" for n in range(20)], "without a unit"),
        ([*range(19), "haemolysed"], "line 21: 'haemolysed'"),
        ([4] * 20, "the same in every row"),
    ],
)
def test_unusable_covariate_names_the_cause(table, cells, cause):
    with pytest.raises(InputError, match=cause):
        covariates_of(table(x=cells), ["x"], TWO)


def test_outcome_in_another_form_is_no_input(table):
    rng = np.random.default_rng(0)
    days = rng.integers(1, 40, 30)
    sheet = table(
        days=days,
        hours=24 * days,
        long=np.where(days > 20, "yes", "no"),
        code=np.where(days > 20, 7, 3),
        noise=rng.normal(size=30),
    )

    def checked(column, *named):
        outcome, _ = outcome_of(sheet, column, positive="7" if column == "code" else None)
        covariates, _ = covariates_of(sheet, named, outcome)
        cohort = load_cohort(sheet, not_features=[column], covariates=covariates)
        return without_outcome_copies(cohort, outcome)

    assert "hours" not in checked("days").features
    cohort = checked("long")
    assert set(cohort.features) == {"days", "hours", "noise", "age", "sex"}
    assert "almost without error from days, hours" in cohort.remarks[1]
    for column, covariate in (("days", "hours"), ("code", "long"), ("days", "Days")):
        with pytest.raises(InputError, match="is the outcome"):
            checked(column, covariate)


@pytest.mark.parametrize(
    ("patient", "case", "copied"),
    [
        ("7", "case-7e8a07c1", True),
        ("7", "7a", False),
        ("P01", "p01_day3", False),
        ("4410293", "ct4410293x1", False),
        ("P01", "scan-4", True),
    ],
)
def test_case_is_copied_unless_it_holds_the_patients_id(table, patient, case, copied):
    sheet = table(patient=[patient], case=[case])
    assert join_keys(sheet, None, named=False) == {2: {"case": case} if copied else {}}
    assert join_keys(sheet, "Case", named=False) == {2: {"case": case}}


def test_figures_of_several_classes_and_of_a_number_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=60)
    probabilities = special.softmax(np.eye(3)[labels] + rng.normal(size=(60, 3)), axis=1)
    found, calls = scored(THREE, labels, probabilities).metrics(), probabilities.argmax(axis=1)
    assert (found.auc.value, found.accuracy.value, found.f1.value) == pytest.approx(
        (
            reference.roc_auc_score(labels, probabilities, multi_class="ovr"),
            reference.accuracy_score(labels, calls),
            reference.f1_score(labels, calls, average="macro"),
        )
    )
    assert pickle.loads(pickle.dumps(found)).main_name == "AUC"
    days = rng.gamma(3, 3, 60)
    predicted = days + rng.normal(1, 3, 60)
    found = scored(NUMBER, days, predicted).metrics()
    assert (found.r2.value, found.mae.value) == pytest.approx(
        (reference.r2_score(days, predicted), reference.mean_absolute_error(days, predicted))
    )
    assert set(found.model_copy(deep=True).model_dump()) == {"r2", "mae", "rmse"}
    other = days + rng.normal(0, 4, 60)
    assert paired_test(
        scored(NUMBER, days, predicted), scored(NUMBER, days, other)
    ).z == pytest.approx(stats.ttest_rel((other - days) ** 2, (predicted - days) ** 2).statistic)


@pytest.mark.parametrize("outcome", [TWO, THREE, NUMBER])
def test_linear_model_equals_scikit_learns(outcome):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(80, 3))
    hidden = inputs[:, 0] + rng.normal(size=80)
    labels = {TWO: hidden > 0, THREE: np.digitize(hidden, (-1, 1)), NUMBER: hidden}[outcome]
    targets = outcome.encoded(labels)
    ours = outcome.expected(outcome.ridge(inputs, labels)(inputs))
    if outcome.names:
        theirs = linear_model.LogisticRegression(tol=1e-8).fit(inputs, labels).predict_proba(inputs)
        ours = outcome.class_probabilities(ours)
    else:
        theirs = linear_model.Ridge().fit(inputs, targets).predict(inputs).reshape(80, 1)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("outcome", [TWO, THREE])
def test_linear_model_of_a_fold_without_inputs_or_without_a_class(outcome):
    labels = np.array([0, 1, 1, 1]).astype(bool if outcome is TWO else int)
    blind = outcome.ridge(np.zeros((4, 0)), labels)
    shares = outcome.class_probabilities(outcome.expected(blind(np.zeros((1, 0)))))
    np.testing.assert_allclose(shares[0, :2], (0.25, 0.75), atol=0.01)
    inputs = np.arange(3.0)[:, None]
    alike = outcome.ridge(inputs, labels[1:])
    assert outcome.class_probabilities(outcome.expected(alike(inputs)))[:, 1].min() > 0.99


def test_calibration_of_several_classes_and_of_a_number_recovers_the_truth():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 3, (4000, 3))
    labels = (0.4 * scores + (1, 0, 0) + rng.gumbel(size=scores.shape)).argmax(axis=1)
    line = THREE.calibration(scores, labels)
    assert (line.slope, line.offsets[0] - line.offsets[1]) == pytest.approx((0.4, 1), rel=0.12)
    line = NUMBER.calibration(scores[:, :1], 2 * scores[:, 0] + 10 + rng.normal(size=4000))
    assert (line.slope, *line.offsets) == pytest.approx((2, 10), abs=0.05)


def test_a_baseline_below_chance_flatters_no_model():
    labels = np.arange(20) >= 10
    ranks = np.arange(10.0)
    model = scored(TWO, labels, np.r_[ranks, ranks + 2])
    baseline = scored(TWO, labels, np.r_[ranks + 3.5, ranks])
    assert (model.main().value, baseline.main().value) == pytest.approx((0.68, 0.21))
    assert paired_test(model, baseline).p < 0.01
    lead, test = model.lead_over(baseline), fair_test(model, baseline)
    assert lead.value == pytest.approx(0.18) == test.difference
    assert lead.low < 0
    assert test.p > 0.05
    assert fair_test(baseline, scored(TWO, labels, np.r_[ranks + 9, ranks])).p == 1


def test_a_perfect_ranking_of_six_patients_beats_nothing():
    # One in twenty blind guesses does as well.
    labels = np.arange(6) >= 3
    assert scored(TWO, labels, np.arange(6.0)).lead_over(scored(TWO, labels, np.ones(6))).low < 0


def test_folds_of_a_number_spread_it_and_never_part_a_patient():
    rng = np.random.default_rng(0)
    patients = np.arange(40).repeat(2)
    days = patients + rng.random(80) / 2
    for train, test in patient_folds(days, patients, 4, rng):
        assert not set(patients[train]) & set(patients[test])
        assert np.bincount(patients[test] // 8).tolist() == [4] * 5


def test_standardised_differences():
    low, middle, high = (np.array([0.0, 2, 4]) + shift for shift in (0, 1, 3))
    assert standardised_difference([middle, low], binary=False) == -0.5
    assert standardised_difference([middle, high, low], binary=False) == 1.5
    shares = [np.repeat([0.0, 1], counts) for counts in ((8, 2), (5, 5))]
    assert standardised_difference(shares, binary=True) == round(0.3 / np.sqrt(0.41 / 2), 3)
