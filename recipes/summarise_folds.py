"""Print the model card's tables from the four folds' tests.

Usage: python recipes/summarise_folds.py WORK
"""

import csv
import sys
from pathlib import Path

from pneumoct.studies.assessment.masks import IDENTITY, Row, mean_scores

# Their "no lesions" is an assumption made for training, and no reference to be scored against.
WITHOUT_PNEUMONIA = ("lctsc", "lidc")
PER_SCAN = {
    "lung_dice": 3,
    "lesion_dice": 3,
    "reference_percent": 2,
    "predicted_percent": 2,
    "reference_score": 0,
    "predicted_score": 0,
}


def held_out_rows(work: Path, kind: str, test: str = "test") -> list[Row]:
    rows = []
    for path in sorted(work.glob(f"{kind}-?-{test}/predictions.csv")):
        for row in csv.DictReader(path.read_text().splitlines()):
            kept = {k: v if k in IDENTITY else float(v) for k, v in row.items() if v}
            if row["source"] in WITHOUT_PNEUMONIA:
                kept = {
                    k: v
                    for k, v in kept.items()
                    if not k.startswith(("lesion", "reference", "percent", "score"))
                }
            rows.append(kept)
    return sorted(rows, key=lambda row: row["case"])


def print_summary(name: str, rows: list[Row]) -> None:
    for measure, mean in mean_scores(rows).items():
        print(
            f"{name:12} {measure:18} {mean.value:.3f} ({mean.low:.3f} to "
            f"{mean.high:.3f}), n = {mean.n}",
            *(f"{limit:.2f}" for limit in mean.limits_of_agreement or ()),
        )


if __name__ == "__main__":
    work = Path(sys.argv[1])
    print_summary("lobes", held_out_rows(work, "lobes"))
    print_summary("float32", held_out_rows(work, "tuned", "float32"))
    scans = held_out_rows(work, "tuned")
    print_summary("all", scans)
    for source in sorted({row["source"] for row in scans}):
        print_summary(source, [row for row in scans if row["source"] == source])
    for row in scans:
        cells = (
            f"{row[name]:.{digits}f}" if name in row else "" for name, digits in PER_SCAN.items()
        )
        print(f"| `{row['case']}` | {' | '.join(cells)} |")
