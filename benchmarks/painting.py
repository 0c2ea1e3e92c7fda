"""How many training crops one core paints in a second.

Usage: python benchmarks/painting.py DATA
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

from pneumoct import read_ct
from pneumoct.models.cards import DEFAULT_ARCHITECTURE
from pneumoct.segment.pipeline import segment
from pneumoct.threads import reuse_freed_memory
from pneumoct.train.masks.augment import Augmentation
from pneumoct.train.masks.slice_examples import Example, draw_batch

SCANS = ("cap_md002", "covid_ricord_000082", "lidc_0003", "nsclc_002")
BATCHES, BATCH_SIZE = 100, 12

reuse_freed_memory()
cv2.setNumThreads(1)
examples = []
for name in SCANS:
    found = segment(ct := read_ct(Path(sys.argv[1], f"unlabelled/{name}.nii.gz")))
    masks = (found.lungs > 0, found.lesions > 0, found.pleura == 1, found.pleura == 2)
    examples.append(Example.from_scan(ct.hu, ct.geometry, masks, 1))
rng, start = np.random.default_rng(0), time.process_time()
for _ in range(BATCHES):
    draw_batch(examples, BATCH_SIZE, Augmentation.FULL, DEFAULT_ARCHITECTURE, rng)
print(f"{BATCHES * BATCH_SIZE / (time.process_time() - start):.0f} crops a second")
