"""How often the verdict is "CT adds" in made-up cohorts, when it should be and when it should not.

Usage: python recipes/null_cohorts.py [--cohorts 6]

Each row has that many cohorts of each of the four kinds of outcome. The nested models, the audit
and the verdict are the product's. The saved model has no part in the verdict, so none is trained:
the fullest nested model stands for it in `compare`.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from pneumoct.classify.outcome import Outcome
from pneumoct.classify.verdict import verdict_of
from pneumoct.io.table_writer import csv_text
from pneumoct.studies.assessment.classifiers import Assessment
from pneumoct.studies.assessment.metrics import fair_test
from pneumoct.studies.cohorts.cohort import Cohort, load_cohort, read_labelled
from pneumoct.studies.cohorts.splits import patient_folds
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of, survival_of
from pneumoct.studies.learners.radiomics import Inputs, fit_steps, scored_steps
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.studies.learners.study import Study

OUTCOMES = (("severe",), ("grade",), ("stay",), ("days", "died"))
# What the outcome depends on: the weights of CRP, the score and the site, beside noise of weight 1.
TRUTHS = {
    "nothing": (0, 0, 0),
    "CRP alone": (1.5, 0, 0),
    "the site alone": (0, 0, 1),
    "CRP and CT": (0.5, 1.5, 0),
    "the site and CT": (0, 1.5, 1),
}
CROSS_VALIDATED, TESTED, AT_NEW_SITES = "cross-validation", "independent test", "test at new sites"
ROWS = (
    ("nothing", 22, CROSS_VALIDATED),
    ("CRP alone", 100, CROSS_VALIDATED),
    ("the site alone", 200, CROSS_VALIDATED),
    ("the site alone", 300, TESTED),
    ("the site alone", 300, AT_NEW_SITES),
    ("CRP and CT", 22, CROSS_VALIDATED),
    ("CRP and CT", 100, CROSS_VALIDATED),
    ("the site and CT", 300, TESTED),
)
FEATURES, SITES = 20, 4
PROTOCOL = RadiomicsSettings(repeats=1)


def made_up_rows(patients: int, truth: str, seed: int) -> list[dict[str, object]]:
    """The score goes with CRP, and features with the score. Every fifth patient has two scans.

    Where the site matters to the outcome, it also shifts the score and every feature.
    """
    rng = np.random.default_rng([seed, patients, list(TRUTHS).index(truth)])
    inflammation, apart, noise = rng.normal(size=(3, patients))
    extent, sites = 0.5 * inflammation + 0.87 * apart, rng.integers(SITES, size=patients)
    of_site = np.linspace(-1.3, 1.3, SITES)[sites] * TRUTHS[truth][2]
    illness = np.dot(TRUTHS[truth], (inflammation, extent, of_site)) + noise
    ranks, seen = illness.argsort().argsort() / patients, extent + of_site
    features = rng.normal(size=(patients, FEATURES)) + np.outer(seen, rng.random(FEATURES) / 2)
    death, last_contact = 30 * np.exp(-0.5 * illness), rng.uniform(10, 90, patients)
    rows = []
    for n in range(patients):
        about = {
            "patient": n,
            "severe": "yes" if ranks[n] >= 0.6 else "no",
            "grade": ("mild", "moderate", "severe")[int(3 * ranks[n])],
            "stay": round(10 * np.exp(0.3 * illness[n]), 1),
            "days": round(min(death[n], last_contact[n])),
            "died": int(death[n] <= last_contact[n]),
            "age": rng.integers(30, 85),
            "sex": rng.choice(["F", "M"]),
            "site": sites[n] if TRUTHS[truth][2] else 0,
            "CRP": round(40 * np.exp(0.7 * inflammation[n]), 1),
            "score": np.clip(round(11 + 3 * seen[n]), 0, 25),
        }
        for _ in range(1 if n % 5 else 2):
            scan = features[n] + rng.normal(0, 0.2, FEATURES)
            rows.append(about | {f"f{k}": round(value, 4) for k, value in enumerate(scan)})
    return rows


def read(rows: list[dict[str, object]], columns: tuple[str, ...]) -> tuple[Cohort, Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "cohort.csv")).write_text(csv_text(rows))
        table, _ = read_labelled(path, (), *columns)
    table = table.without(name for other in OUTCOMES if other != columns for name in other)
    if columns[1:]:
        outcome = survival_of(table, *columns, positive=None, horizon=None)
    else:
        outcome, _ = outcome_of(table, *columns)
    covariates, _ = covariates_of(table, ["CRP"], outcome)
    return load_cohort(table, not_features=columns, covariates=covariates), outcome


def assessed(cohort: Cohort, outcome: Outcome, design: str) -> Assessment:
    study = Study(cohort, outcome, 0.2 * (design == TESTED), seed=0)
    cohort, labels, patients, rng = study.cohort, study.labels, study.patients, study.rng
    if design == AT_NEW_SITES:
        is_new = np.isin(cohort.circumstances["site"], ("0", "3"))
        study.development, study.test = np.flatnonzero(~is_new), np.flatnonzero(is_new)
    splits = [(study.development, study.test)]
    if design == CROSS_VALIDATED:
        splits = patient_folds(study.strata, patients, PROTOCOL.folds, rng)
    inputs, fitted = Inputs.of(cohort, outcome, PROTOCOL, study.development), []
    for train, _ in splits:
        columns = {key: column[train] for key, column in inputs.columns.items()}
        fitted.append(
            fit_steps(inputs.steps, columns, outcome, labels[train], patients[train], rng)
        )
    steps = scored_steps(study, inputs, [splits], fitted)
    return Assessment(cohort, [splits], steps[-1].scored, np.empty(0), steps=steps)


def claims(truth: str, patients: int, design: str, seeds: range) -> Counter[str]:
    """In how many cohorts each claim is made. The kinds of outcome take turns."""
    counts: Counter[str] = Counter()
    for seed in seeds:
        rows = made_up_rows(patients, truth, seed)
        found = assessed(*read(rows, OUTCOMES[seed % len(OUTCOMES)]), design)
        test = fair_test(found.scored, found.steps[0].scored)
        counts["CT adds"] += bool(verdict_of({found.name: found.summary}).ct_adds)
        counts["compare"] += (test.difference or 0) > 0 and test.p is not None and test.p < 0.05
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=6)
    seeds = range(len(OUTCOMES) * parser.parse_args().cohorts)
    print('| Depends on | Patients | Verdict from | Cohorts | "CT adds" | `compare` p < 0.05 |')
    print("|---" * 6 + "|")
    for row in ROWS:
        print("", *row, len(seeds), *claims(*row, seeds).values(), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
