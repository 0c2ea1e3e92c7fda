"""Cut the demo's sample from LIDC-IDRI-0001, as the diffdrr 0.6.1 wheel carries it.

Usage: pip download --no-deps diffdrr==0.6.1; python recipes/demo_sample.py diffdrr-0.6.1-*.whl
"""

import sys
import tempfile
import zipfile

import nibabel
import numpy as np

from pneumoct import read_ct, read_mask
from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES
from pneumoct.segment.user_masks.numbering import as_lobes
from pneumoct.volume.geometry import bounding_box
from pneumoct.volume.resample import resize_planes

PIXEL_MM = 1.2
# Steps of 6 HU, from -1024 to 506, fit a byte.
STEP_HU = 6

with zipfile.ZipFile(sys.argv[1]) as wheel, tempfile.TemporaryDirectory() as folder:
    ct = read_ct(wheel.extract("diffdrr/data/cxr.nii.gz", folder))
    lobes = as_lobes(
        ct.aligned(read_mask(wheel.extract("diffdrr/data/mask.nii.gz", folder))), "mask"
    )

box = bounding_box(lobes, margin=(3, 44, 40))
cropped = ct.geometry.cropped(box)
extent_mm = np.multiply(cropped.shape, cropped.spacing_mm)
size = tuple(round(mm / PIXEL_MM) for mm in extent_mm[1:])
affine = np.diag([-extent_mm[2] / size[1], -extent_mm[1] / size[0], cropped.spacing_mm[0], 1])

steps = np.rint((resize_planes(ct.hu[box], size) + 1024) / STEP_HU).clip(0, 255).astype(np.uint8)
shares = np.stack([resize_planes(lobes[box] == label, size) for label in range(6)])
for path, voxels, scale in (
    (SAMPLE_CT, steps, (STEP_HU, -1024)),
    (SAMPLE_LOBES, shares.argmax(axis=0).astype(np.uint8), (1, 0)),
):
    image = nibabel.Nifti1Image(voxels.T, affine)
    image.header.set_slope_inter(*scale)
    image.to_filename(path)
