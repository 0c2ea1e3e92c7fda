"""Time to an event. Each statistic is checked against statsmodels, on its example data."""

import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
from browser import opened
from cohorts import read_json, read_rows, write_rows
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.tests.results import survival_r_results

import pneumoct
from pneumoct.classify.outcome import TwoClasses
from pneumoct.classify.survival import Survival, cumulative_hazard, follow_up
from pneumoct.errors import InputError
from pneumoct.io.table import read_table
from pneumoct.studies.assessment.kaplan_meier import KaplanMeier
from pneumoct.studies.assessment.metrics import Scored, paired_test
from pneumoct.studies.assessment.ratios import few_events, ratios_of
from pneumoct.studies.cohorts.cohort import load_cohort
from pneumoct.studies.cohorts.leakage import without_outcome_copies
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of, survival_of

EXAMPLES = files("statsmodels.duration.tests.results")
DEATH = Survival(column="days", event=TwoClasses(column="died", negative="0", positive="1"))


def example(name):
    """The columns are the time, the event, a time of entry, and the inputs."""
    data = np.loadtxt(EXAMPLES / f"survival_data_{name}.csv")
    return follow_up(data[:, 0], data[:, 1]), data[:, 3:]


def scored(labels, risks):
    risks = np.reshape(risks, (-1, len(labels), 1))
    return Scored(labels, np.arange(len(labels)), risks, DEATH.calls(risks, None), DEATH)


def table_of(tmp_path, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    rows = [{"patient": f"p{n}"} | row for n, row in enumerate(rows)]
    return read_table(write_rows(tmp_path / "table.csv", rows), ["patient"])


def ratios(table, outcome, names):
    covariates, _ = covariates_of(table, names, outcome)
    cohort = load_cohort(table, not_features=outcome.columns, covariates=covariates)
    return ratios_of(cohort, outcome)


def test_hazard_ratios_equal_rs(tmp_path):
    labels, inputs = example("100_5")
    columns = dict(zip("abcde", inputs.T, strict=True))
    table = table_of(tmp_path, days=labels["time"], died=labels["event"] * 1, **columns)
    found = ratios(table, DEATH, columns)
    logs, errors = survival_r_results.coef_100_5_efr, survival_r_results.se_100_5_efr
    for term, log, error, column in zip(found.terms, logs, errors, inputs.T, strict=True):
        expected = np.exp(term.per * (log + error * np.array([0, -1.96, 1.96])))
        assert [*dict(term.adjusted).values()] == pytest.approx(expected, rel=1e-3)
        alone = PHReg(labels["time"], column, labels["event"] * 1, ties="efron").fit()
        assert term.alone.value == pytest.approx(np.exp(term.per * alone.params[0]), rel=1e-4)
    assert (found.kind, found.patients, found.events) == ("hazard", 100, labels["event"].sum())
    assert (few_events(found) is None) == (found.events >= 50)


def test_odds_ratios_equal_statas(tmp_path):
    # Spector and Mazzeo's data, with the coefficients and errors that Stata gives.
    data = np.loadtxt(files("statsmodels.datasets.spector") / "spector.csv", skiprows=1)
    _, gpa, tuce, taught, better = data.T
    table = table_of(tmp_path, label=better, gpa=gpa, tuce=tuce, psi=np.where(taught, "yes", "no"))
    found = ratios(table, outcome_of(table, "label")[0], ["gpa", "tuce", "psi"])
    titles = [term.title for term in found.terms]
    assert titles == ["gpa, per 0.1", "tuce, per 1", "psi, yes against no"]
    logs, errors = np.array([(0.2826113, 0.0951577, 2.378688), (0.1262941, 0.1415542, 1.064564)])
    assert [term.adjusted.value for term in found.terms] == pytest.approx(np.exp(logs), rel=1e-4)
    highs = np.exp(logs + 1.96 * errors)
    assert [term.adjusted.high for term in found.terms] == pytest.approx(highs, rel=1e-4)
    assert "11 patients of the rarer class for 3 term(s)" in few_events(found)


def test_the_terms_are_what_was_named_and_the_site_but_no_feature(tmp_path):
    rng = np.random.default_rng(0)
    columns = {k: rng.integers(25, size=40) for k in ("score", "mass_g", "f0", "f1", "f2", "age")}
    table = table_of(tmp_path, label=np.arange(40) % 2, site=np.arange(40) // 20, **columns)
    for named, measured in ([], ["score"]), (["mass_g"], ["mass_g"]):
        found = ratios(table, outcome_of(table, "label")[0], named)
        assert [term.name for term in found.terms] == ["age", *measured, "site"]


def test_a_term_that_separates_or_repeats_gets_no_ratio(tmp_path):
    rng = np.random.default_rng(0)
    ill, crp = np.arange(60) % 2, rng.normal(50, 20, 60).round()
    rare = np.where((np.arange(60) < 8) & (ill == 1), "yes", "no")
    ldh = np.where(np.arange(60) < 55, rng.normal(200, 30, 60).round(), np.nan)
    table = table_of(tmp_path, label=ill, crp=crp, again=2 * crp, rare=rare, ldh=ldh)
    found = ratios(table, outcome_of(table, "label")[0], ["crp", "again", "rare", "ldh"])
    assert [term.alone.value is None for term in found.terms] == [False, False, True, False]
    assert [term.adjusted.value is None for term in found.terms] == [True, True, True, False]
    assert (found.patients, [term.patients for term in found.terms]) == (55, [60, 60, 60, 55])


@pytest.mark.parametrize("seed", range(6))
def test_more_terms_than_events_give_no_error_and_no_narrow_interval(tmp_path, seed):
    rng = np.random.default_rng(seed)
    columns = dict(zip("abcdefgh", rng.normal(size=(8, 14)), strict=True))
    days, died = np.exp(-columns["a"]), rng.permutation(14) < 1 + seed
    found = ratios(table_of(tmp_path, days=days, died=died * 1, **columns), DEATH, columns)
    assert all(term.adjusted.value is None or term.adjusted.low < 1 for term in found.terms[1:])
    assert found.terms[0].alone.value is None
    assert few_events(found)


def test_ridge_model_is_the_penalised_optimum_and_coarse_times_change_little():
    labels, inputs = example("50_2")
    model = PHReg(labels["time"], inputs, labels["event"] * 1, ties="efron")
    weights = DEATH.ridge(inputs, labels, penalty=5).weights[:, 0]
    assert model.score(weights) == pytest.approx(5 * weights, abs=1e-3)
    free = DEATH.ridge(inputs, labels, penalty=0).weights[:, 0]
    assert free == pytest.approx(survival_r_results.coef_50_2_efr, abs=1e-4)
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(200, 2))
    labels = follow_up(rng.exponential(np.exp(-inputs[:, 0])), rng.random(200) < 0.7)
    exact = PHReg(labels["time"], inputs, labels["event"] * 1).fit().params
    assert DEATH.ridge(inputs, labels, penalty=0).weights[:, 0] == pytest.approx(exact, abs=0.04)


def test_baseline_hazard_and_residuals_equal_the_librarys():
    labels, inputs = example("100_5")
    model = PHReg(labels["time"], inputs, labels["event"] * 1)
    weights = survival_r_results.coef_100_5_bre
    # The library gives the hazard just before each event.
    times, before, _ = model.baseline_cumulative_hazard(weights)[0]
    assert cumulative_hazard(labels, inputs @ weights, times[:-1]) == pytest.approx(before[1:])
    assert inputs.T @ DEATH.encoded(labels)[:, 0] == pytest.approx(model.score(np.zeros(5)))


def test_kaplan_meier_equals_sass():
    marrow = [row for row in read_rows(EXAMPLES / "bmt.csv") if row["Group"] == "ALL"]
    curve = KaplanMeier.of(follow_up(*([float(r[k]) for r in marrow] for k in ("T", "Status"))))
    expected = np.genfromtxt(EXAMPLES / "bmt_results.csv", delimiter=",", names=True)
    steps = [curve.step_at(time) for time in expected["t"]]
    assert curve.survival[steps] == pytest.approx(expected["s"], abs=1e-4)
    reach = np.exp(1.96 * expected["se"] / expected["s"] / -np.log(expected["s"]))
    assert curve.low[steps] == pytest.approx(expected["s"] ** reach, abs=1e-3)
    assert curve.at_risk.tolist() == [sum(float(r["T"]) >= t for r in marrow) for t in curve.time]
    assert curve.step_at(curve.time[-1] + 1) is None


def test_c_index_of_the_heart_transplants_equals_the_definition():
    heart = np.loadtxt(files("statsmodels.datasets.heart") / "heart.csv", delimiter=",", skiprows=1)
    found = scored(follow_up(heart[:, 0], heart[:, 1]), heart[:, 2]).main()
    assert found.value == pytest.approx(by_definition(follow_up(*heart.T[:2]), heart[:, 2]))
    assert found.low < found.value < found.high


def by_definition(labels, risks):
    time, event = labels["time"], labels["event"]
    later = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    return (np.sign(risks[:, None] - risks) / 2 + 0.5)[event[:, None] & later].mean()


@pytest.mark.parametrize(("seed", "count", "days"), [(0, 30, 5), (1, 600, 40), (2, 600, 1)])
def test_c_index_of_a_resample_is_that_of_its_cases(seed, count, days):
    rng = np.random.default_rng(seed)
    labels = follow_up(rng.integers(days, size=count), rng.random(count) < 0.6)
    risks, times = rng.normal(size=(2, count)).round(1), rng.integers(3, size=count)
    drawn = np.arange(count).repeat(times)
    expected = np.mean([by_definition(labels[drawn], repeat[drawn]) for repeat in risks])
    assert scored(labels, risks).scoring.main(1.0 * times[None]) == pytest.approx([expected])


def test_blind_guesses_pass_the_limit_of_chance_and_the_paired_test_as_often_as_they_should():
    rng = np.random.default_rng(0)
    labels = example("50_1")[0]
    guesses = [scored(labels, rng.random(50)) for _ in range(400)]
    limit = guesses[0].scoring.chance_limit()
    assert 3 <= sum(by_definition(labels, g.predictions[0, :, 0]) > limit for g in guesses) <= 18
    pairs = zip(guesses[::2], guesses[1::2], strict=True)
    assert 3 <= sum(paired_test(*pair).p < 0.05 for pair in pairs) <= 20


def test_calibration_recovers_the_true_risk():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 1))
    death, last_contact = rng.exponential(50 / np.exp(0.6 * scores[:, 0])), rng.uniform(0, 90, 3000)
    labels = follow_up(np.minimum(death, last_contact).round(1), death < last_contact)
    line = DEATH.model_copy(update={"horizon": 30}).calibration(scores, labels)
    assert (line.slope, *line.offsets) == pytest.approx((0.6, np.log(30 / 50)), abs=0.06)


@pytest.mark.parametrize(
    ("cells", "event"),
    [("0 1", "1"), ("Alive DEAD", "dead"), ("censored event", "event"), ("1 1.0", "1")],
)
def test_which_value_is_the_event(tmp_path, cells, event):
    table = table_of(tmp_path, t=[0, 5], e=cells.split())
    assert survival_of(table, "t", "e", positive=None, horizon=None).event.positive == event


@pytest.mark.parametrize(
    ("times", "events", "cause"),
    [
        ("1 2", "1 2", "Name it with `positive`"),
        ("1 2", "0 0", "no event is known"),
        ("1 2 3", "0 1 2", "Competing risks"),
        ("1 -2", "0 1", "line 3: 't' is negative"),
        ("1 >30", "0 1", "only a limit"),
        ("2020-01-31 2020-02-14", "0 1", "holds dates"),
    ],
)
def test_unusable_follow_up_names_the_cause(tmp_path, times, events, cause):
    table = table_of(tmp_path, t=times.split(), e=events.split())
    with pytest.raises(InputError, match=cause):
        survival_of(table, "t", "e", positive=None, horizon=None)


def test_neither_the_time_nor_the_event_is_an_input_in_any_form(tmp_path):
    labels, inputs = example("50_1")
    days, died = labels["time"], labels["event"] * 1
    table = table_of(
        tmp_path, days=days, died=died, hours=24 * days, alive=1 - died, x=inputs[:, 0]
    )
    cohort = without_outcome_copies(load_cohort(table, not_features=DEATH.columns), DEATH)
    assert set(cohort.features) == {"x", "age", "sex"}
    for name in ("days", "Died", "hours", "alive"):
        with pytest.raises(InputError, match="is the outcome"):
            without_outcome_copies(
                load_cohort(table, covariates=covariates_of(table, [name], DEATH)[0]), DEATH
            )


def study_files(folder, patients, seed):
    """A table of features, of which f0 shortens life, and a sheet with the follow-up."""
    rng, features, sheet = np.random.default_rng(seed), [], []
    for n in range(patients):
        values, name = rng.normal(size=9), f"secret-{seed}-{n}"
        death, last_contact = rng.exponential(40 / np.exp(2.5 * values[0])), rng.uniform(20, 120)
        features.append({"patient": name} | {f"f{k}": value for k, value in enumerate(values)})
        sheet.append(
            {
                "Patient ID": name,
                "Name": f"secret name {n}",
                "Age": rng.integers(40, 90),
                "CRP": round(rng.gamma(2, 30)),
                "Days": int(min(death, last_contact)),
                "Status": "dead" if death < last_contact else "alive",
            }
        )
    return write_rows(folder / "features.csv", features), write_rows(folder / "sheet.csv", sheet)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pytest.importorskip("optuna")
    table, sheet = study_files(folder := tmp_path_factory.mktemp("survival"), 120, 0)
    named = {"outcome": "days", "event": "status", "covariate": "CRP", "horizon": 30}
    protocol = {"folds": 2, "repeats": 1, "trials": 2, "test_share": 0.4}
    settings = pneumoct.RadiomicsSettings(clinical=sheet, **named, **protocol)
    pneumoct.train_radiomics(table, folder / "model", settings)
    return folder / "model"


def test_a_planted_hazard_is_found(model):
    metrics, card = read_json(model / "metrics.json"), read_json(model / "card.json")
    assert (
        0.7 < metrics["c_index"]["low"] < metrics["c_index"]["value"] < metrics["c_index"]["high"]
    )
    assert metrics["verdict"].startswith("CT adds to age and CRP. In the independent test")
    assert card["inputs"]["names"] == [*(f"f{n}" for n in range(9)), "age", "CRP"]
    assert [row["name"] for row in metrics["audit"]["shortcuts"]] == [
        "age and sex",
        "the covariates",
    ]
    assert [term["name"] for term in metrics["ratios"]["terms"]] == ["age", "CRP"]
    assert not any(
        b"secret" in path.read_bytes().replace(b"secrets", b"") for path in model.iterdir()
    )


def test_risk_groups_are_cut_in_the_training_cases_and_counted_at_risk(model):
    limits = read_json(model / "card.json")["survival"]["risk_limits"]
    tested = [row for row in read_rows(model / "predictions.csv") if row["set"] == "test"]
    groups = ("low risk", "medium risk", "high risk")
    for row in tested:
        assert row["predicted"] == groups[np.searchsorted(limits, float(row["probability"]))]
    answers = pneumoct.predict(
        model, model.parent / "features.csv", clinical=model.parent / "sheet.csv"
    )
    lines = {int(row["line"]) for row in tested}
    trained = [case.classification.label for case in answers if case.line not in lines]
    assert all(abs(trained.count(group) - len(trained) / 3) < 2 for group in groups)
    for step in read_rows(model / "figure-test-kaplan-meier.csv"):
        times = [float(row["label"]) for row in tested if row["predicted"] == step["group"]]
        assert int(step["at_risk"]) == sum(time >= float(step["time"]) for time in times)


def test_report_opens_with_its_one_verdict(model):
    with opened(model / "report.html") as page:
        assert (
            page.inner_text("main > :first-child") == read_json(model / "metrics.json")["verdict"]
        )
        text = page.inner_text("main")
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert text.count("CT adds to") == 1
    assert text.index("Independent test: C-index") < text.index("Cross-validation: C-index")
    for part in ("Calibration at Days 30", "Kaplan-Meier", "Hazard ratios", "Forest plot"):
        assert part in text


def test_evaluate_compare_and_predict_without_a_training_library(model, run, tmp_path):
    table, sheet = study_files(tmp_path, 30, 1)
    shown = run("evaluate", model, table, "--clinical", sheet, "-o", out := tmp_path / "test").out
    assert "Too few events for the adjusted hazard ratios" in shown
    assert "secret" not in shown + (out / "report.html").read_text()
    comparison = pneumoct.compare_models([out, out])
    assert comparison.tests[0].c_index.p == 1
    c_index = comparison.evaluations[0].scored.main().value
    assert c_index == read_json(out / "metrics.json")["c_index"]["value"] > 0.7

    script = (
        "import sys; from pneumoct.cli.main import main; "
        "sys.modules.update(dict.fromkeys(['statsmodels', 'pandas', 'sklearn', 'optuna', 'onnx', "
        "'torch'])); main()"
    )
    command = ["predict", model, table, "--clinical", sheet, "-o", tmp_path / "answers.csv"]
    subprocess.run([sys.executable, "-c", script, *command], check=True, capture_output=True)
    tested = {row["line"]: row for row in read_rows(out / "predictions.csv")}
    answers = [row for row in read_rows(tmp_path / "answers.csv") if not row["abstained"]]
    assert len(answers) > 25
    for row in answers:
        assert float(row["probability"]) == pytest.approx(float(tested[row["line"]]["probability"]))
        assert row["predicted"] == tested[row["line"]]["predicted"]


def test_a_test_set_without_an_event_gets_no_figure_and_no_claim(model, run, tmp_path):
    table, sheet = study_files(tmp_path, 30, 1)
    run(
        "evaluate",
        model,
        table,
        "--clinical",
        sheet,
        "--subset",
        "status=alive",
        "-o",
        tmp_path / "a",
    )
    metrics = read_json(tmp_path / "a/metrics.json")
    assert metrics["c_index"] == {"value": None, "low": None, "high": None}
    assert metrics["verdict"].startswith("Whether CT adds anything was not tested.")


def test_the_horizon_lies_within_the_follow_up():
    labels = follow_up([2, 3, 5, 28, 28, 28, 28], [1, 1, 1, 0, 0, 0, 0])
    assert DEATH.for_cohort(labels).horizon == 28
    for horizon in (1, 29):
        with pytest.raises(InputError, match=r"first event \(days 2\) and the end .* \(28\)"):
            DEATH.model_copy(update={"horizon": horizon}).for_cohort(labels)
