"""The opacity of each lobe in the scans without pneumonia, by networks not trained on them.

Usage: python recipes/score_floor.py WORK, after networks.sh
"""

import sys
from pathlib import Path

from summarise_folds import WITHOUT_PNEUMONIA

from pneumoct import analyze, read_ct
from pneumoct.train.masks.cases import read_cases

work, shares = Path(sys.argv[1]), []
for case in read_cases(work / "segmentation.csv", needs="path"):
    if case.source in WITHOUT_PNEUMONIA:
        ct = read_ct(case.ct)
        result = analyze(ct, segmenter=work / f"tuned-{case.fold}")
        shares += (own := [lobe.opacity_percent for lobe in result.lobes.values()])
        print(
            f"{case.name:10} {result.lungs.opacity_percent:.2f}%, by lobe",
            *(f"{s:.2f}" for s in own),
        )
print(*(f"{share:.2f}" for share in sorted(shares)))
