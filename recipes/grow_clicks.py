"""Dice of the editor's "Grow from a click" and "Fill between slices" on drawn findings.

Each connected piece of over 5 ml starts from an empty mask, in the lungs that `analyze` finds. A
simulated reader clicks on the deepest point of what is still missing, and moves the reach to where
it fits best, up to three times. All that is taken outside the piece counts as wrong, even if it
is another drawn piece. For the fill, every fourth slice of the piece is given.

The settings were chosen on the patients of folds 0 and 1, and are tested on the others.
Usage: python recipes/grow_clicks.py DATA, the folder that holds labelled/ and effusions/
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from pneumoct import CTVolume, read_ct, read_mask
from pneumoct.analysis import segment
from pneumoct.measure.overlap import dice
from pneumoct.review.growing import REACHES, Finding, Growth
from pneumoct.review.selections import between_slices
from pneumoct.volume.geometry import bounding_box

SETS: dict[Finding, tuple[str, str]] = {
    "opacity": ("labelled", "lesion"),
    "effusion": ("effusions", "effusion"),
}
SETTING_FOLDS = ("0", "1")
SMALLEST_ML, CLICKS, GOOD_DICE, DRAWN_EVERY = 5, 3, 0.75, 4
COLUMNS = ("1 click, reach as offered", "1 click", "2 clicks", "3 clicks", "fill")


def pieces_of(drawn: np.ndarray, voxel_ml: float) -> Iterator[np.ndarray]:
    pieces = ndimage.label(drawn, np.ones((3, 3, 3)))[0]
    for number in np.flatnonzero(np.bincount(pieces.ravel()) * voxel_ml > SMALLEST_ML)[1:]:
        yield pieces == number


def deepest_voxel(mask: np.ndarray, spacing_mm: tuple[float, ...]) -> tuple[int, ...]:
    box = bounding_box(mask, margin=1)
    depth = ndimage.distance_transform_edt(mask[box], spacing_mm)
    place = np.unravel_index(depth.argmax(), depth.shape)
    return tuple(int(index + side.start) for index, side in zip(place, box, strict=True))


def grown_dices(
    ct: CTVolume, lobes: np.ndarray, piece: np.ndarray, finding: Finding
) -> list[float]:
    """After one click with the reach that is offered, and after each click with the best."""
    taken, dices, size = np.zeros_like(piece), [], np.count_nonzero(piece)
    for _ in range(CLICKS):
        clickable = lobes > 0 if finding == "opacity" else ct.hu > -200
        if not (missing := piece & ~taken & clickable).any():
            dices.append(dices[-1])
            continue
        growth = Growth.of(ct, lobes, deepest_voxel(missing, ct.geometry.spacing_mm), finding)
        right, count, tried = np.count_nonzero(taken & piece), np.count_nonzero(taken), []
        for reach in range(len(REACHES)):
            grown = growth.within(reach)
            new = grown.inside & ~taken[grown.box]
            added = np.count_nonzero(new)
            tried.append(
                2 * (right + np.count_nonzero(new & piece[grown.box])) / (size + count + added)
            )
            if added > 2 * size and (dices or reach >= growth.likeliest_reach):
                break
        if not dices:
            dices.append(tried[growth.likeliest_reach])
        best = growth.within(int(np.argmax(tried)))
        taken[best.box] |= best.inside
        dices.append(max(tried))
    return dices


def filled_dice(piece: np.ndarray, spacing_mm: tuple[float, ...]) -> float:
    """On the slices that were not given."""
    piece = piece[bounding_box(piece, margin=(0, 10, 10))]
    given = {index: piece[index] for index in {*range(0, len(piece), DRAWN_EVERY), len(piece) - 1}}
    filled = between_slices(given, spacing_mm[1:])
    others = [index for index in range(len(piece)) if index not in given]
    blank = np.zeros_like(piece[0])
    return dice(np.array([filled.get(index, blank) for index in others]), piece[others])


def main(data: Path) -> None:
    for finding, (folder, column) in SETS.items():
        scores: dict[str, list[tuple[str, list[float]]]] = defaultdict(list)
        with (data / folder / "manifest.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row[column]]
        for row in rows:
            ct = read_ct(data / folder / row["ct"])
            drawn, lobes = ct.aligned(read_mask(data / folder / row[column])) > 0, segment(ct).lobes
            for piece in pieces_of(drawn, ct.geometry.voxel_ml):
                dices = grown_dices(ct, lobes, piece, finding)
                dices.append(filled_dice(piece, ct.geometry.spacing_mm))
                part = "settings" if row["fold"] in SETTING_FOLDS else "test"
                scores[part].append((row["patient"], dices))
        for part, found in scores.items():
            patients, dices = zip(*found, strict=True)
            print(f"{finding}, {part}: {len(dices)} pieces of {len(set(patients))} patients")
            for title, values in zip(COLUMNS, np.transpose(dices), strict=True):
                print(
                    f"  {title:<28}mean {values.mean():.3f}  median {np.median(values):.3f}  "
                    f"{np.count_nonzero(values >= GOOD_DICE)} at {GOOD_DICE} or more"
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
