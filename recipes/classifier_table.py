"""Print classifiers' results as the papers tabulate them, with each one's shortcut audit.

Usage: python recipes/classifier_table.py FOLDER...
"""

import json
import sys
from pathlib import Path
from typing import Any

SHARES = ("accuracy", "precision", "sensitivity", "specificity")


def interval(estimate: dict[str, float]) -> str:
    return "{value:.2f} ({low:.2f} to {high:.2f})".format(**estimate)


def print_row(name: str, parameters: str, figures: dict[str, Any]) -> None:
    shares = ("-" if (own := figures[key]["value"]) is None else f"{own:.2f}" for key in SHARES)
    print("|", " | ".join((name, parameters, *shares, interval(figures["auc"]))), "|")


results = {
    path: json.loads((path / "metrics.json").read_bytes()) for path in map(Path, sys.argv[1:])
}
print("| Model | Parameters | Accuracy | Precision | Sensitivity | Specificity | AUC |")
print("|---" * 7 + "|")
for path, metrics in results.items():
    card = path / "card.json"
    millions = f"{json.loads(card.read_bytes())['parameters'] / 1e6:.2f} M" if card.exists() else ""
    print_row(path.name, millions, metrics)
    for member, figures in metrics["members"].items():
        print_row(f"{path.name}: {member}", "", figures)
for path, metrics in results.items():
    shortcuts = (f"{row['name']} {interval(row['auc'])}" for row in metrics["audit"]["shortcuts"])
    card = path / "card.json"
    print(
        json.loads(card.read_bytes())["preparation"] if card.exists() else "",
        f"{path.name}: {metrics['cases']} cases of {metrics['patients']} patients, "
        f"{metrics['would_abstain']} abstentions. Shortcuts: {'; '.join(shortcuts)}",
    )
