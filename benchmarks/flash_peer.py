"""flash-radiomics' side of radiomics_speed.py. Runs in its own environment (make peers).

Usage: flash_peer.py time CT MASK OUT.json
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import SimpleITK
from flash_radiomics import RadiomicsFeatureExtractor

# The paper's families at each bin width, so that the extractor runs once for each width.
FAMILIES = {
    5: ("firstorder", "glcm"),
    25: ("glcm", "glszm"),
    50: ("glcm",),
    100: ("glszm",),
    200: ("glszm",),
}

if __name__ == "__main__":
    image, mask = map(SimpleITK.ReadImage, sys.argv[2:4])
    values = {}
    start = time.perf_counter()
    for width, families in FAMILIES.items():
        extractor = RadiomicsFeatureExtractor(
            backend="cpu", binWidth=width, resegmentRange=[-1020, 180], additionalInfo=False
        )
        extractor.disableAllFeatures()
        for family in families:
            extractor.enableFeatureClassByName(family)
        with tempfile.TemporaryDirectory() as scratch:
            found = extractor.execute(image, mask, output_hdf5_path=f"{scratch}/out.h5")
        own = {
            name.removeprefix("original_"): v
            for name, v in found.items()
            if name.startswith("original_")
        }
        values |= {f"{name}_{width}": float(value) for name, value in own.items()}
    Path(sys.argv[4]).write_text(
        json.dumps({"seconds": time.perf_counter() - start, "values": values})
    )
