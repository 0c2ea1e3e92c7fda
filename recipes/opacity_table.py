"""Print the slice ensemble's test on the other cohort, beside the segmentation's affected share.

Usage: python recipes/opacity_table.py WORK TRAINED_ON TESTED_ON
"""

import csv
import sys
from pathlib import Path

import numpy as np

from pneumoct.classify.classifier import open_classifier
from pneumoct.errors import InputError
from pneumoct.evaluate.documents import PREDICTIONS
from pneumoct.io.pictures import read_slice
from pneumoct.models.figures import Estimate
from pneumoct.results.slice_folder import segment_picture
from pneumoct.segment.segmenter import shipped_segmenter
from pneumoct.studies.assessment.metrics import Scored

COMPARISONS = {"5% or more": ["affected"], "under 5%": ["small"], "any": ["small", "affected"]}


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def affected_share(path: str) -> float:
    """As `pneumoct slices` gives it. A picture that gets no figures counts as clear."""
    try:
        lungs, lesions = segment_picture(read_slice(Path(path)), shipped_segmenter())
    except InputError:
        return 0.0
    return float(np.mean(lesions[lungs] > 0))


def interval(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"


work, trained_on, tested_on = Path(sys.argv[1]), *sys.argv[2:]
model = open_classifier(work / f"from-{trained_on}")
cases = read_rows(work / f"{tested_on}-test.csv")
group_of = {row["path"]: row["group"] for row in read_rows(work / f"{tested_on}.csv")}
groups = np.array([group_of[row["path"]] for row in cases])
patients = np.array([row["patient"] for row in cases])
answers = read_rows(work / f"from-{trained_on}-on-{tested_on}" / PREDICTIONS)
answers.sort(key=lambda row: int(row["line"]))
calls = np.array([row["predicted"] == "opacity" for row in answers])

columns = {"Vote": "probability"} | {
    name: f"probability_{name}" for name in model.card.rule.members
}
scores = {name: [float(row[column]) for row in answers] for name, column in columns.items()}
scores["Segmentation's share"] = [affected_share(row["path"]) for row in cases]

print(f"From {trained_on} to {tested_on}: {len(cases)} slices of {len(set(patients))} patients")
print(f"| AUC, clear against | {' | '.join(COMPARISONS)} |")
for name, values in scores.items():
    predictions = np.array(values)[None, :, None]
    scored = Scored(groups != "clear", patients, predictions, calls[None], model.card.outcome)
    parts = (np.isin(groups, ["clear", *others]) for others in COMPARISONS.values())
    print("|", " | ".join([name, *(interval(scored.where(rows).main()) for rows in parts)]), "|")
for group in ("clear", "small", "affected"):
    print(f"{group}: {calls[groups == group].sum()} of {np.sum(groups == group)} called opacity")
print(f"Would abstain on {sum(bool(row['would_abstain']) for row in answers)}")
