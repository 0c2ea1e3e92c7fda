"""The shipped networks on chests that none of them saw, each made hard in many ways.

Usage: python recipes/sickest.py DATA
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from pneumoct import Analysis, CTVolume, analyze
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.measure.overlap import dice
from pneumoct.volume.anatomy import Side

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sick_chests import SickChest

UNLABELLED = ("normal_md002", "cap_md002", "covid_ricord_001012")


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


def solid(ct: CTVolume, painted: np.ndarray) -> str:
    result = analyze(ct)
    warned = any(note.code == "central_opacity" for note in result.notes)
    return f"{np.mean(result.segmentation.lesions[painted] > 0):.0%}{'*' * warned}"


def as_lung(ct: CTVolume, painted: np.ndarray) -> str:
    result = analyze(ct)
    air_ml = sum(side.pneumothorax_ml for side in result.sides.values())
    return f"{np.mean(result.segmentation.lungs[painted] > 0):.0%}, {air_ml:.0f} ml"


def cropped(ct: CTVolume) -> str:
    result = analyze(ct)
    wrong = [note.code for note in result.notes if note.code in ("turned_upright", "child")]
    return " ".join([score(result), *wrong])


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
    for title, paint in {
        "Hilar mass": chest.hilar_mass,
        "Hilar mass with collapse": partial(chest.hilar_mass, collapse=True),
        "Upper lobe collapsed": partial(chest.collapsed_lobe, upper=True),
        "Lower lobe collapsed": partial(chest.collapsed_lobe, upper=False),
        "Island of 3 cm": chest.island,
    }.items():
        cells[title] = ", ".join(solid(*paint(side)) for side in Side)
    cells["Bulla at the base"] = "; ".join(as_lung(*chest.bulla(side)) for side in Side)
    cells["Wide trachea"] = as_lung(*chest.wide_trachea())
    cells["Fill of 0 HU, of air"] = ", ".join(
        score(analyze(chest.registered(hu))) for hu in (0, -1024)
    )
    cells["Cropped to one lung"] = ", ".join(cropped(chest.one_lung(side)) for side in Side)
    print(name, cells, file=sys.stderr)
print("|", *(f"| `{name}`" for name in columns), "|")
for row in cells:
    print("|", row, *(f"| {column[row]}" for column in columns.values()), "|")
