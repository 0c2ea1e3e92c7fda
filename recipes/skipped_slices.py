"""What leaving out the slices without lung costs: Dice against the masks from every slice.

Usage: python recipes/skipped_slices.py SCAN...
"""

import sys

from pneumoct import read_ct
from pneumoct.evaluate.segmentation import dice
from pneumoct.segment import slices
from pneumoct.segment.lungs import find_lungs_and_lesions
from pneumoct.segment.segmenter import shipped_segmenter
from pneumoct.segment.working_grid import WorkingGrid

strides = (slices.FIRST_STRIDE, 1)
for scan in sys.argv[1:]:
    ct, masks = read_ct(scan), []
    grid = WorkingGrid.around_body(ct.hu, ct.geometry)
    for slices.FIRST_STRIDE in strides:
        masks.append(find_lungs_and_lesions(shipped_segmenter(), grid, grid.from_source(ct.hu)))
    print(scan, *(f"{dice(*pair):.4f}" for pair in zip(*masks, strict=True)))
