"""Every chosen family at every bin width, spread over the cores."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.radiomics import glcm, neighbourhoods
from pneumoct.radiomics.firstorder import first_order
from pneumoct.radiomics.region import Region
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.zones import zone_tally
from pneumoct.threads import thread_count

Values = dict[str, float]

# Each gives one set of values for each direction, or a single set if it has no direction.
_AT_ONE_WIDTH = {
    "glszm": lambda region, width: [zone_tally(region, width).features("glszm")],
    "glrlm": neighbourhoods.run_features,
    "gldm": lambda region, width: [neighbourhoods.dependence_features(region, width)],
    "ngtdm": lambda region, width: [neighbourhoods.tone_features(region, width)],
}


def compute_features(region: Region, voxel_mm3: float, settings: Settings) -> Values:
    """Values named like `glcm_Contrast_25`."""
    widths = settings.widths_hu
    region.level_count(min(map(min, widths.values())))
    found: dict[tuple[str, float], list[Values]] = {(f, w): [] for f in widths for w in widths[f]}
    with ThreadPoolExecutor(thread_count()) as pool:
        single = {
            key: pool.submit(_AT_ONE_WIDTH[key[0]], region, key[1])
            for key in found
            if key[0] in _AT_ONE_WIDTH
        }
        shared: list[tuple[str, Future[Any]]] = []
        if "firstorder" in widths:
            shared.append(
                ("firstorder", pool.submit(first_order, region, widths["firstorder"], voxel_mm3))
            )
        for fine, group in glcm.share_widths(widths.get("glcm", [])).items():
            levels = region.levels(fine)
            shared += [
                ("glcm", pool.submit(glcm.direction_features, region, levels, offset, group))
                for offset in region.offsets
            ]
        for family, job in shared:
            for width, values in job.result().items():
                found[family, width].append(values)
        found |= {key: job.result() for key, job in single.items()}
    if not all(found.values()):
        raise InputError("No two voxels of the mask are neighbours, so it has no texture.")
    return {
        f"{family}_{name}_{width:g}": float(np.mean([values[name] for values in sets]))
        for (family, width), sets in found.items()
        for name in sorted(sets[0])
    }
