"""The shipped networks on chests that none of them saw, each made as sick as the sickest.

Usage: python recipes/sickest.py DATA
"""

import sys
from pathlib import Path

import numpy as np

from pneumoct import Analysis, analyze
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.measure.overlap import dice
from pneumoct.volume.anatomy import Side

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sick_chests import SickChest

UNLABELLED = ("normal_md002", "cap_md002", "covid_ricord_000082", "covid_ricord_001012")


def score(result: Analysis) -> str:
    return "withheld" if result.severity.withheld else str(result.severity.score)


def white_lung(chest: SickChest, side: Side) -> str:
    result = analyze(chest.white_lung(side))
    points = sum(lobe.score or 0 for key, lobe in result.lobes.items() if key.startswith(side.key))
    overlap = dice(result.segmentation.lungs == side, chest.lungs == side)
    return "withheld" if result.severity.withheld else f"{points} ({overlap:.2f})"


def collection(chest: SickChest, side: Side, kind: str) -> str:
    ct, true = getattr(chest, kind)(side)
    result = analyze(ct)
    found_ml = getattr(result.sides[side.key], f"{kind}_ml")
    as_opacity = np.mean(result.segmentation.lesions[true] > 0)
    return f"{found_ml / chest.ml(true):.0%}, {as_opacity:.0%}, {score(result)}"


folder = Path(sys.argv[1]) / "unlabelled"
columns = {}
for name, scan in ({n: folder / f"{n}.nii.gz" for n in UNLABELLED} | {"sample": SAMPLE_CT}).items():
    chest = SickChest.of(result := analyze(scan))
    cells = columns[name] = {"As it is": score(result)}
    for side in Side:
        cells[f"White {side.key} lung"] = white_lung(chest, side)
    cells["Both nearly white"] = score(analyze(chest.white_lungs()))
    cells["Ground glass everywhere"] = score(analyze(chest.ground_glass()))
    cells["Breathed out"] = score(analyze(chest.breathed_out(0.7)))
    for kind in ("effusion", "pneumothorax"):
        for side in Side:
            cells[f"{kind.capitalize()}, {side.key}"] = collection(chest, side, kind)
    for degrees in (90, -55):
        cells[f"Rolled by {degrees} degrees"] = score(analyze(chest.rolled(degrees)))
    print(name, cells, file=sys.stderr)
print("|", *(f"| `{name}`" for name in columns), "|")
for row in cells:
    print("|", row, *(f"| {own[row]}" for own in columns.values()), "|")
