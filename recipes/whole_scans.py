"""Print a manifest of the whole scans whose diagnosis is COVID-19 or another pneumonia.

Usage: python recipes/whole_scans.py DATA
"""

import csv
import sys
from pathlib import Path

data = Path(sys.argv[1]).resolve()
rows = [(data / "dicom/covid_md002", "covid_md002", "covid")]
for label in ("covid", "cap"):
    found = sorted((data / "unlabelled").glob(f"{label}_*"))
    rows += [(path, path.name.removesuffix(".nii.gz"), label) for path in found]
with (data / "labelled/manifest.csv").open(newline="") as file:
    given = [row for row in csv.DictReader(file) if row["lesion"]]
rows += [(data / "labelled" / row["ct"], row["patient"], "covid") for row in given]
csv.writer(sys.stdout, lineterminator="\n").writerows([("path", "patient", "label"), *rows])
