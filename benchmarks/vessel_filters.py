"""Finding the vessels of one lung, against the Hessian filters of SimpleITK and scikit-image.

Usage: python benchmarks/vessel_filters.py CT, with scikit-image installed

Ours is timed from the scan to the mask. Theirs are timed for the filter alone, on the lung's box
at 1 mm and at the same three scales. All are in processor seconds.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import SimpleITK
from measuring import machine
from skimage.filters import frangi

from pneumoct import read_ct
from pneumoct.analysis import segment
from pneumoct.measure.trees.grid import millimetre_shape, regridded
from pneumoct.segment.vessels import SCALES_MM, find_vessels
from pneumoct.volume.anatomy import Side
from pneumoct.volume.geometry import bounding_box


def seconds_of(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def objectness(cubic: np.ndarray) -> SimpleITK.Image:
    image, responses = SimpleITK.GetImageFromArray(cubic), []
    for scale in SCALES_MM:
        smooth = SimpleITK.SmoothingRecursiveGaussian(image, scale)
        responses.append(SimpleITK.ObjectnessMeasure(smooth, objectDimension=1) * scale**2)
    return SimpleITK.NaryMaximum(responses)


ct = read_ct(sys.argv[1])
found = segment(ct)
lung = found.lungs * (found.lungs == Side.RIGHT)
hu = ct.hu[bounding_box(lung)]
cubic = regridded(hu, millimetre_shape(hu.shape, ct.geometry.spacing_mm))
print(f"{machine()}; {cubic.size / 1e6:.1f} million voxels")
ours = seconds_of(lambda: find_vessels(ct, lung, found.lesions))
print(f"pneumoct {ours:.2f} s", flush=True)
for name, work in {
    "SimpleITK": lambda: objectness(cubic),
    "scikit-image": lambda: frangi(cubic, SCALES_MM, black_ridges=False),
}.items():
    seconds = seconds_of(work)
    print(f"{name} {seconds:.2f} s, {seconds / ours:.0f} times as long", flush=True)
