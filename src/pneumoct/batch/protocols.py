"""What a cohort's scans have in common, and whether their densities can be compared."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pneumoct.analysis.findings import joined_with_and
from pneumoct.batch.records import Row
from pneumoct.io.dicom.protocol import is_sharp
from pneumoct.notes import protocol_summary

# Slices of 1 and 1.25 mm, or of 2 and 3, give much the same figures.
THICKNESS_RATIO = 1.5
# Within one protocol, a heavier patient is noisier by less than this.
NOISE_RATIO, LEAST_NOISE_GAP_HU = 1.75, 15.0
_NOISE_PERCENTILES = (5, 95)
_NAMED_KERNELS = 3


def protocol_remarks(rows: Sequence[Row]) -> list[str]:
    """From the rows of cohort.csv."""
    measured = [row for row in rows if row["notes"] is not None]
    remarks = protocol_summary(str(row["notes"]).split() for row in measured)
    if not (differences := [*_kernels(measured), *_slices(measured), *_noise(measured)]):
        return remarks
    warning = (
        "These scans differ too much for their densities to be compared: "
        f"{'; '.join(differences)}. That moves LAA, HAA, Perc15 and the aeration bands, so compare "
        "those only within one protocol."
    )
    return [warning, *remarks]


def _kernels(rows: Sequence[Row]) -> list[str]:
    counts = Counter(str(row["kernel"]) for row in rows if row["kernel"])
    groups = [[name for name, _ in counts.most_common() if is_sharp(name) == s] for s in (1, 0)]
    if not all(groups):
        return []
    sharp, smooth = (
        f"{sum(counts[name] for name in names)} {kind} ({', '.join(names[:_NAMED_KERNELS])})"
        for kind, names in zip(("sharp", "smooth"), groups, strict=True)
    )
    return [f"the kernels are {joined_with_and([sharp, smooth])}"]


def _slices(rows: Sequence[Row]) -> list[str]:
    sizes_mm = [round(mm, 2) for mm in _numbers(rows, "slice_thickness_mm")]
    if not sizes_mm or max(sizes_mm) <= THICKNESS_RATIO * min(sizes_mm):
        return []
    return [f"slices are from {min(sizes_mm):g} to {max(sizes_mm):g} mm thick"]


def _noise(rows: Sequence[Row]) -> list[str]:
    """It tells kernels and doses apart where no header names them."""
    if not (noises_hu := _numbers(rows, "noise_hu")):
        return []
    low, high = np.percentile(noises_hu, _NOISE_PERCENTILES, method="nearest")
    if high < NOISE_RATIO * low or high - low < LEAST_NOISE_GAP_HU:
        return []
    return [f"the noise is from {low:.0f} to {high:.0f} HU"]


def _numbers(rows: Sequence[Row], column: str) -> list[float]:
    return [value for row in rows if isinstance(value := row[column], int | float)]
