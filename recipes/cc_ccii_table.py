"""Print the mean figures of runs that were repeated on several splits.

Usage: python recipes/cc_ccii_table.py WORK RUN...

An interval resamples the splits, and then the patients within each, so it includes retraining.
Every run has the same resamples, which pairs its difference from the first run.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from pneumoct.classify.classifier import open_classifier
from pneumoct.evaluate.documents import METRICS, PREDICTIONS, ClassifierMetrics

SPLITS, RESAMPLES = 3, 2000


def read_predictions(folder: Path) -> dict[str, np.ndarray]:
    with (folder / PREDICTIONS).open(newline="", encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["line"]))
    return {
        "patient": np.array([row["patient"] for row in rows]),
        "covid": np.array([row["label"] == "covid" for row in rows]),
        "probability": np.array([float(row["probability"]) for row in rows]),
    }


def resampled_rows(test: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Patients are drawn within their class, so that every resample has both."""
    drawn = []
    for covid in (False, True):
        patients = np.unique(test["patient"][test["covid"] == covid])
        drawn += list(rng.choice(patients, len(patients)))
    return np.concatenate([np.flatnonzero(test["patient"] == patient) for patient in drawn])


def auc(test: dict[str, np.ndarray], rows: np.ndarray | slice) -> float:
    covid, ranks = test["covid"][rows], rankdata(test["probability"][rows])
    return float((ranks[covid].mean() - (covid.sum() + 1) / 2) / (~covid).sum())


def with_interval(value: float, draws: np.ndarray, sign: str = "") -> str:
    low, high = np.percentile(draws, (2.5, 97.5))
    return f"{value:{sign}.2f} ({low:{sign}.2f} to {high:{sign}.2f})"


work, *runs = sys.argv[1:]
folders = {run: [Path(work, f"{run}-{split}") for split in range(SPLITS)] for run in runs}
tests = {run: [read_predictions(folder) for folder in splits] for run, splits in folders.items()}
rng, first = np.random.default_rng(0), runs[0]
resamples = [
    [
        (split, resampled_rows(tests[first][split], rng))
        for split in rng.integers(SPLITS, size=SPLITS)
    ]
    for _ in range(RESAMPLES)
]
by_split = {run: [auc(test, slice(None)) for test in splits] for run, splits in tests.items()}
draws = {
    run: np.array(
        [np.mean([auc(splits[split], rows) for split, rows in each]) for each in resamples]
    )
    for run, splits in tests.items()
}
results = {
    run: [ClassifierMetrics.model_validate_json((path / METRICS).read_bytes()) for path in splits]
    for run, splits in folders.items()
}

shares = ("accuracy", "precision", "sensitivity", "specificity")
print(f"| Run | Parameters | {' | '.join(shares)} | AUC | By split | Against {first} | Verdicts |")
for run in runs:
    lead = np.mean(by_split[run]) - np.mean(by_split[first])
    beaten = sum(all(row.beaten for row in metrics.audit.shortcuts) for metrics in results[run])
    cells = [
        run,
        f"{open_classifier(folders[run][0]).card.parameters / 1e6:.2f} M",
        *(
            f"{np.mean([getattr(metrics, n).value or 0 for metrics in results[run]]):.2f}"
            for n in shares
        ),
        with_interval(float(np.mean(by_split[run])), draws[run]),
        ", ".join(f"{value:.2f}" for value in by_split[run]),
        with_interval(float(lead), draws[run] - draws[first], "+"),
        f"beats every shortcut in {beaten} of {SPLITS}",
    ]
    print("|", " | ".join(cells), "|")
for rows in zip(*(metrics.audit.shortcuts for metrics in results[first]), strict=True):
    values = [row.auc.value for row in rows]
    print(f"{rows[0].name}: {np.mean(values):.2f};", ", ".join(f"{value:.2f}" for value in values))
print(
    "Tested:",
    ", ".join(f"{metrics.cases} scans of {metrics.patients}" for metrics in results[first]),
)
