"""Print classifiers' results as the papers tabulate them, with each one's shortcut audit.

Usage: python recipes/classifier_table.py FOLDER...
"""

import sys
from pathlib import Path

from pneumoct.classify.cards import CapsuleCard, EnsembleCard
from pneumoct.evaluate.documents import METRICS, ClassifierMetrics
from pneumoct.models.figures import Estimate, Figures
from pneumoct.models.folder import CARD, ModelFolder


def interval(estimate: Estimate) -> str:
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


def print_row(name: str, parameters: str, figures: Figures) -> None:
    shares = (figures.accuracy, figures.precision, figures.sensitivity, figures.specificity)
    cells = ("-" if share.value is None else f"{share.value:.2f}" for share in shares)
    print("|", " | ".join((name, parameters, *cells, interval(figures.auc))), "|")


folders = [Path(name) for name in sys.argv[1:]]
results = {
    path: ClassifierMetrics.model_validate_json((path / METRICS).read_bytes()) for path in folders
}
cards = {
    path: ModelFolder.open(path, CapsuleCard, EnsembleCard).card
    for path in folders
    if (path / CARD).exists()
}
print("| Model | Parameters | Accuracy | Precision | Sensitivity | Specificity | AUC |")
print("|---" * 7 + "|")
for path, metrics in results.items():
    print_row(path.name, f"{cards[path].parameters / 1e6:.2f} M" if path in cards else "", metrics)
    for member, figures in metrics.members.items():
        print_row(f"{path.name}: {member}", "", figures)
for path, metrics in results.items():
    shortcuts = (f"{row.name} {interval(row.auc)}" for row in metrics.audit.shortcuts)
    print(
        f"{path.name}: {metrics.cases} cases of {metrics.patients} patients, "
        f"{metrics.would_abstain} abstentions. Shortcuts: {'; '.join(shortcuts)}",
    )
