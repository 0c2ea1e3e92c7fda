"""What a cohort's scans have in common, and whether their densities can be compared."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pneumoct.analysis.findings import joined_with_and
from pneumoct.batch.records import Row
from pneumoct.io.dicom.protocol import is_sharp
from pneumoct.measure.noise import noise_differs, thickness_differs
from pneumoct.notes import protocol_summary

_NOISE_PERCENTILES = (5, 95)
_NAMED_KERNELS = 3


def protocol_traits(rows: Sequence[Row]) -> list[str]:
    """Such as how many scans have contrast, from the rows of cohort.csv."""
    return protocol_summary(str(row["notes"]).split() for row in _measured(rows))


def protocol_warning(rows: Sequence[Row]) -> str | None:
    measured = _measured(rows)
    if not (differences := [*_kernels(measured), *_slices(measured), *_noise(measured)]):
        return None
    return (
        "These scans differ too much for their densities to be compared: "
        f"{'; '.join(differences)}. That moves LAA, HAA, Perc15 and the aeration bands, so compare "
        "those only within one protocol."
    )


def _measured(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["notes"] is not None]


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
    if not sizes_mm or not thickness_differs(*sizes_mm):
        return []
    return [f"slices are from {min(sizes_mm):g} to {max(sizes_mm):g} mm thick"]


def _noise(rows: Sequence[Row]) -> list[str]:
    """It tells kernels and doses apart where no header names them."""
    if not (noises_hu := _numbers(rows, "noise_hu")):
        return []
    low, high = np.percentile(noises_hu, _NOISE_PERCENTILES, method="nearest")
    if not noise_differs(low, high):
        return []
    return [f"the noise is from {low:.0f} to {high:.0f} HU"]


def _numbers(rows: Sequence[Row], column: str) -> list[float]:
    return [value for row in rows if isinstance(value := row[column], int | float)]
