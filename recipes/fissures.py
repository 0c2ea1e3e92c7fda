"""Lobe Dice: from shape alone on the held-out masks, and by each step on real scans.

Usage: python recipes/fissures.py DATA [CT LOBES]
CT is a further scan. LOBES is its mask, numbered 1 to 5 or by TotalSegmentator.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from prepare_data import LOBE_SETS, LOBES_TEST_FOLD, lobe_rows

from pneumoct import read_ct, read_mask
from pneumoct.measure.overlap import dice
from pneumoct.segment.airway_tree import find_airways
from pneumoct.segment.lobes.bronchi import BronchialTree
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.lobes.uncertainty import shifted_counts
from pneumoct.segment.models import shipped_network
from pneumoct.segment.pipeline import segment
from pneumoct.segment.user_masks.numbering import as_lobes
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe
from pneumoct.volume.geometry import Geometry, bounding_box, reorient
from pneumoct.volume.resample import average_slices

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from synthetic_lungs import displaced

THICK_MM, DISPLACED_MM = 5.0, (-50, -25, 25, 50)


@dataclass(frozen=True)
class Scan:
    hu: np.ndarray
    lungs: np.ndarray
    true: np.ndarray
    spacing_mm: tuple[float, ...]

    @classmethod
    def read(cls, scan: Path, lobes: Path) -> "Scan":
        ct = read_ct(scan)
        true, lungs = as_lobes(ct.aligned(read_mask(lobes)), "The lobes"), segment(ct).lungs
        box = bounding_box(lungs, margin=20)
        return cls(ct.hu[box], lungs[box], true[box], ct.geometry.spacing_mm)

    def thick(self) -> "Scan":
        count = round(len(self.hu) * self.spacing_mm[0] / THICK_MM)
        kept = ((np.arange(count) + 0.5) * len(self.hu) / count).astype(int)
        spacing_mm = (THICK_MM, *self.spacing_mm[1:])
        return Scan(average_slices(self.hu, count), self.lungs[kept], self.true[kept], spacing_mm)

    def displaced(self, up_mm: float) -> "Scan":
        moved = displaced(self.hu, self.lungs, self.spacing_mm, up_mm, self.true)
        return Scan(*moved, self.spacing_mm)


def dices(found: np.ndarray, true: np.ndarray) -> list[float]:
    return [dice(found == lobe, true == lobe) for lobe in Lobe]


def cell(scores: list[list[float]]) -> str:
    means = np.mean(scores, axis=0)
    return f"{means.mean():.3f} ({means[Lobe.RIGHT_MIDDLE - 1]:.2f})"


def held_out_masks(data: Path, source: str) -> Iterator[tuple[np.ndarray, np.ndarray, tuple]]:
    """Each one's lobes from shape alone, its true lobes, and its spacing."""
    for row in lobe_rows(data):
        if (row["source"], row["fold"]) == (source, LOBES_TEST_FOLD):
            mask = read_mask(row["lobes"])
            geometry = mask.geometry.to_canonical()
            true, spacing_mm = reorient(mask.labels, mask.geometry, geometry), geometry.spacing_mm
            true = np.ascontiguousarray(true[bounding_box(true, margin=2)])
            found = find_lobes(shipped_network("lobes"), SIDE_OF_LOBE[true], spacing_mm)
            yield found.labels, true, spacing_mm


def on_scan(name: str, scan: Scan, *, white: bool = False) -> list[bool]:
    """Returns, for each lobe, whether the shifts behind `score_range` reach its true volume.

    `white` makes the lungs solid once their airways are found.
    """
    geometry = Geometry.from_spacing(scan.hu.shape, scan.spacing_mm)
    lines = find_airways(shipped_network("airways"), scan.hu, scan.lungs, geometry).lines
    airways = BronchialTree(lines, scan.lungs, geometry)
    hu = scan.hu
    if white:
        hu = np.where(scan.lungs > 0, np.random.default_rng(0).normal(20, 20, hu.shape), hu)
    found = [
        find_lobes(shipped_network("lobes"), scan.lungs, scan.spacing_mm, *given)
        for given in ((), (hu,), (hu, airways))
    ]
    print(f"| {name} |", " | ".join(cell([dices(one.labels, scan.true)]) for one in found), "|")
    lobes, both = found[1].labels, (scan.true > 0) & (scan.lungs > 0)
    shifts = shifted_counts(lobes, 0 * lobes, scan.spacing_mm, found[1].seen_percent)
    shifts = np.concatenate(shifts)[:, 1:, 0]
    errors = (np.bincount(scan.true[both], minlength=6) - np.bincount(lobes[both], minlength=6))[1:]
    return [*(shifts.min(axis=0) <= errors) & (errors <= shifts.max(axis=0))]


def main(data: Path, *further: Path) -> None:
    print("| Mean Dice (middle lobe) | Shape alone | With the image | With `--airways` |")
    for source in LOBE_SETS:
        scores = [dices(found, true) for found, true, _ in held_out_masks(data, source)]
        print(f"| {source}, {len(scores)} masks | {cell(scores)} |")
    thin = Scan.read(data / "thin/lidc_0009/ct.nii.gz", data / "thin/lidc_0009/lobes.nii.gz")
    covered = on_scan("lidc_0009", thin) + on_scan("at 5 mm", thin.thick())
    for up_mm in DISPLACED_MM:
        covered += on_scan(f"displaced by {up_mm} mm", moved := thin.displaced(up_mm))
        covered += on_scan("and at 5 mm", moved.thick())
    covered += on_scan("white lungs", thin, white=True)
    covered += on_scan("and displaced by 50 mm", thin.displaced(50), white=True)
    if further:
        covered += on_scan(further[0].name, Scan.read(*further))
    print(f"The shifts reach the true volume of {sum(covered)} of {len(covered)} lobes.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
