"""Made-up cohorts. They test the code, and say nothing about accuracy."""

import csv
import json

import numpy as np

QUICK = ("--repeats", 1, "--trials", 2)


def skip_rendering(patch):
    """Charts are still drawn, but not saved as pictures, which is most of a short training."""
    patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def feature_rows(count=120, *, features=12, signal=1.5, seed=0, prefix="p"):
    """Only f0 and f1 differ between the classes."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        values = rng.normal(size=features)
        values[:2] += signal * (index % 2)
        about = {"patient": f"{prefix}{index:03d}", "label": ("other", "COVID")[index % 2]}
        about |= {
            "age": rng.integers(30, 80),
            "sex": rng.choice(["F", "M"]),
            "site": rng.choice(["north", "south"]),
        }
        rows.append(about | {f"f{n}": value * 10.0 ** (n % 5) for n, value in enumerate(values)})
    return rows


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_json(path):
    return json.loads(path.read_text())
