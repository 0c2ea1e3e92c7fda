"""How often a report says "beats" or "CT adds" in made-up cohorts, when it should and should not.

Usage: python recipes/null_cohorts.py [--cohorts 45] [--network]

By default the fullest nested linear model stands for the model, which is quicker.
--network runs the null cohorts through the whole training, with one tuning trial.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from pneumoct.classify.outcome import Outcome
from pneumoct.io.table_writer import csv_text
from pneumoct.models.figures import Audit
from pneumoct.progress import silent
from pneumoct.studies.assessment.baselines import ScoredStep, audit, compare_steps
from pneumoct.studies.assessment.metrics import Scored, fair_test
from pneumoct.studies.cohorts.cohort import Cohort, load_cohort, read_labelled
from pneumoct.studies.cohorts.splits import patient_folds
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of
from pneumoct.studies.learners.radiomics import Inputs, fit_radiomics, fit_steps
from pneumoct.studies.learners.settings import RadiomicsSettings

OUTCOMES = ("severe", "grade", "stay")
# What the outcome depends on: the weights of CRP and of the score, beside noise of weight 1.
TRUTHS = {"nothing": (0, 0), "CRP alone": (1.5, 0), "CRP and CT": (0.5, 1.5)}
FEATURES = 40
PROTOCOL = RadiomicsSettings(repeats=2, trials=1, test_share=0)


def made_up_rows(patients: int, truth: str, seed: int) -> list[dict[str, object]]:
    """The score goes with CRP, and features with the score. Every fifth patient has two scans."""
    rng = np.random.default_rng([seed, patients, list(TRUTHS).index(truth)])
    inflammation, apart, noise = rng.normal(size=(3, patients))
    extent = 0.5 * inflammation + 0.87 * apart
    illness = np.dot(TRUTHS[truth], (inflammation, extent)) + noise
    ranks = illness.argsort().argsort() / patients
    features = rng.normal(size=(patients, FEATURES)) + np.outer(extent, rng.random(FEATURES) / 2)
    rows = []
    for n in range(patients):
        about = {
            "patient": n,
            "severe": "yes" if ranks[n] >= 0.6 else "no",
            "grade": ("mild", "moderate", "severe")[int(3 * ranks[n])],
            "stay": round(10 * np.exp(0.3 * illness[n]), 1),
            "age": rng.integers(30, 85),
            "sex": rng.choice(["F", "M"]),
            "CRP": round(40 * np.exp(0.7 * inflammation[n]), 1),
            "score": np.clip(round(11 + 4 * extent[n]), 0, 25),
        }
        for _ in range(1 if n % 5 else 2):
            scan = features[n] + rng.normal(0, 0.2, FEATURES)
            rows.append(about | {f"f{k}": round(value, 4) for k, value in enumerate(scan)})
    return rows


def read(rows: list[dict[str, object]], column: str) -> tuple[Cohort, Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "cohort.csv")).write_text(csv_text(rows))
        table, _ = read_labelled(path, (), column)
    outcome, _ = outcome_of(table, column)
    covariates, _ = covariates_of(table, ["CRP"], outcome)
    cohort = load_cohort(table, not_features=OUTCOMES, covariates=covariates)
    cohort.columns.clear()
    return cohort, outcome


def with_linear_model(cohort: Cohort, outcome: Outcome) -> tuple[Scored, list[ScoredStep], Audit]:
    labels, patients, rng = outcome.labels(cohort.table), cohort.patients, np.random.default_rng(0)
    steps = Inputs.of(cohort, outcome, PROTOCOL, np.arange(len(labels))).steps
    repeats = [
        patient_folds(labels, patients, PROTOCOL.folds, rng) for _ in range(PROTOCOL.repeats)
    ]
    predictions = np.zeros((len(steps), len(repeats), len(labels), outcome.width))
    for repeat, folds in enumerate(repeats):
        for train, test in folds:
            columns = {key: column[train] for key, column in cohort.inputs.items()}
            models = fit_steps(steps, columns, outcome, labels[train], patients[train], rng)
            for of_step, model in zip(predictions, models, strict=True):
                of_step[repeat, test] = outcome.expected(model.scores(cohort.inputs, test))
    scored = [
        ScoredStep(
            step.name, step.adds, Scored(labels, patients, p, outcome.calls(p, None), outcome)
        )
        for step, p in zip(steps, predictions, strict=True)
    ]
    return scored[-1].scored, scored, audit(cohort, scored[-1].scored, repeats)


def with_network(cohort: Cohort, outcome: Outcome) -> tuple[Scored, list[ScoredStep], Audit]:
    found = fit_radiomics(cohort, outcome, PROTOCOL, silent).assessments[0]
    return found.scored, found.steps, found.summary.audit


def claims(
    column: str, truth: str, patients: int, seeds: range, *, network: bool = False
) -> Counter[str]:
    """In how many cohorts each claim is made."""
    counts: Counter[str] = Counter()
    for seed in seeds:
        cohort, outcome = read(made_up_rows(patients, truth, seed), column)
        model, steps, audited = (with_network if network else with_linear_model)(cohort, outcome)
        # Age and sex are truly beaten by a model that has a telling CRP.
        rivals = [
            row for row in audited.shortcuts if truth == "nothing" or row.name != "age and sex"
        ]
        test, nested = fair_test(model, steps[0].scored), compare_steps(steps)
        counts["beats"] += any(rival.beaten for rival in rivals)
        counts["CT adds"] += bool(nested and nested.ct_adds)
        counts["compare"] += (test.difference or 0) > 0 and test.p is not None and test.p < 0.05
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=45)
    parser.add_argument("--network", action="store_true")
    arguments = parser.parse_args()
    count = arguments.cohorts
    cells = [("nothing", 22, count), ("CRP alone", 22, count)]
    if not arguments.network:
        cells += [
            ("CRP alone", 100, count // 3),
            *(("CRP and CT", n, count // 3) for n in (22, 100)),
        ]
    print(
        '| Outcome | Depends on | Patients | Cohorts | "beats" | "CT adds" | `compare` p < 0.05 |'
    )
    print("|---" * 7 + "|")
    for truth, patients, cohorts in cells:
        for number, column in enumerate(OUTCOMES):
            seeds = range(number * cohorts, (number + 1) * cohorts)
            found = claims(column, truth, patients, seeds, network=arguments.network)
            print("", column, truth, patients, cohorts, *found.values(), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
