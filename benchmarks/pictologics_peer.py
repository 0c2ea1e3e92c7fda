"""pictologics' side of the comparison. Runs in its own environment (make peers).

Usage: pictologics_peer.py FOLDER OUT.json
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from radiomics_work import CHOICES, MASKS, PAPER, RANGE_HU, median_seconds

# Its import would otherwise compile every kernel that it has.
os.environ["PICTOLOGICS_DISABLE_WARMUP"] = "1"
from pictologics import features, preprocessing


def paper_features(image, mask, families):
    """Crop once, bin once for each width, and call the families directly: its quickest way."""
    plane = mask.any(axis=0)
    profiles = map(np.flatnonzero, (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)))
    box = tuple(slice(filled[0], filled[-1] + 1) for filled in profiles)
    low, high = RANGE_HU
    image = image[box]
    mask = (mask[box] & (image >= low) & (image <= high)).view(np.uint8)
    image, found = image.astype(float), []
    for width in sorted({width for family in families for width in PAPER[family]}):
        levels = preprocessing.discretise_image(image, "FBS", mask, bin_width=width, min_val=low)
        count = (high - low) // width + 1
        for family in (family for family in families if width in PAPER[family]):
            if family == "firstorder":
                values, binned = (
                    preprocessing.apply_mask(volume, mask) for volume in (image, levels)
                )
                found.append(features.calculate_intensity_features(values))
                found.append(features.calculate_intensity_histogram_features(binned, count))
            else:
                found.append(getattr(features, f"calculate_{family}_features")(levels, mask, count))
    return found


if __name__ == "__main__":
    seconds = {}
    for name, repeats in MASKS.items():
        arrays = np.load(Path(sys.argv[1], f"{name}.npz"))
        work = partial(paper_features, arrays["image"], arrays["mask"])
        for choice, families in CHOICES.items():
            seconds[f"{name}, {choice}"] = median_seconds(partial(work, families), repeats)
    Path(sys.argv[2]).write_text(json.dumps(seconds))
