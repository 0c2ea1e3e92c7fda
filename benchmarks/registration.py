"""Our registration beside SimpleITK's and elastix's: the error at known points, and the time.

Each scan is compared with itself after a simulated breath, once as it is and once with a lobe
painted solid. All get the same two chests on the working grid, with their lung masks, and one
thread. The libraries start from an affine guess like the first of ours.

Usage: OMP_NUM_THREADS=1 PNEUMOCT_THREADS=1 python benchmarks/registration.py SCAN...
"""

import sys
import time
from pathlib import Path

import itk
import numpy as np
import SimpleITK
from scipy import ndimage

from pneumoct import analyze
from pneumoct.followup.chest import common_voxel_mm, working_chest
from pneumoct.followup.registration.register import register
from pneumoct.volume.anatomy import Lobe

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import follow_ups

POINTS = 2000
KNOTS_APART_VOXELS = 8


def ours(earlier, later, points):
    return register(earlier, later).spline.at(points)


def lungs_alone(chest, gain):
    """Prepared for a library: without the chest wall, along which the lungs slide, as dense as the
    breath leaves them, and with opacity painted over as clear lung."""
    clear = float(np.median(chest.density[chest.lungs - chest.opacity > 0.5]))
    density = chest.density * (chest.lungs - chest.opacity) + clear * chest.opacity
    return (gain * density + 1 - chest.lungs).clip(0, 1)


def by_library(displacements):
    """`displacements(moving, fixed, mask)` gives them at each voxel, in ITK's order of axes."""

    def method(earlier, later, points):
        (mean, spread), (later_mean, later_spread) = (
            (voxels.mean(axis=0), voxels.std(axis=0))
            for voxels in (np.argwhere(chest.lungs > 0.5) for chest in (earlier, later))
        )
        scale = spread / later_spread
        offset = mean - scale * later_mean
        moving, fixed = lungs_alone(earlier, float(scale.prod())), lungs_alone(later, 1)
        moving = ndimage.affine_transform(moving, scale, offset, fixed.shape, order=1, cval=1)
        mask = ndimage.binary_dilation(later.lungs > 0.5, iterations=4).astype(np.uint8)
        field = np.moveaxis(displacements(moving, fixed, mask), -1, 0)[::-1]
        shifts = [ndimage.map_coordinates(along, points.T, order=1) for along in field]
        return (points + np.transpose(shifts)) * scale + offset

    return method


def demons(moving, fixed, mask):
    images = [SimpleITK.GetImageFromArray(volume) for volume in (fixed, moving)]
    field = SimpleITK.Image(images[0].GetSize(), SimpleITK.sitkVectorFloat64)
    for factor, iterations in ((8, 100), (4, 100), (2, 50), (1, 20)):
        small = [SimpleITK.BinShrink(image, [factor] * 3) for image in images]
        field = SimpleITK.Resample(field, small[0], useNearestNeighborExtrapolator=True)
        method = SimpleITK.FastSymmetricForcesDemonsRegistrationFilter()
        method.SetNumberOfIterations(iterations)
        method.SetStandardDeviations(1.5)
        method.SetMaximumRMSError(0)
        field = method.Execute(*small, field)
    return SimpleITK.GetArrayFromImage(field)


def elastix(iterations, *penalties):
    def displacements(moving, fixed, mask):
        fixed, moving, mask = map(itk.image_from_array, (fixed, moving, mask))
        settings = itk.ParameterObject.New()
        settings.AddParameterMap(settings.GetDefaultParameterMap("bspline", 4, KNOTS_APART_VOXELS))
        settings.SetParameter(0, "Metric", ["AdvancedNormalizedCorrelation", *penalties])
        settings.SetParameter(0, "GridSpacingSchedule", ["8", "4", "2", "1"])
        settings.SetParameter(0, "MaximumNumberOfIterations", str(iterations))
        method = itk.ElastixRegistrationMethod.New(
            fixed, moving, fixed_mask=mask, parameter_object=settings, number_of_threads=1
        )
        method.Update()
        field = itk.transform_to_displacement_field_filter(
            method.ConvertToItkTransform(method.GetCombinationTransform()),
            reference_image=fixed,
            use_reference_image=True,
        )
        return itk.array_from_image(field)

    return displacements


METHODS = {
    "pneumoct": ours,
    "SimpleITK, demons": by_library(demons),
    "elastix, quick": by_library(elastix(100)),
    "elastix, thorough": by_library(elastix(500, "TransformBendingEnergyPenalty")),
}


def cases(path):
    first = analyze(path)
    breath = follow_ups.Breath.of(first, seed=10, turn_degrees=(4, -3, 8))
    ct, masks = follow_ups.breathed(first, breath)
    sick = follow_ups.painted(ct, masks, masks["lobes"] == Lobe.RIGHT_LOWER, 1)
    for title, (ct_then, masks_then) in (("breath", (ct, masks)), ("solid lobe", sick)):
        yield title, first, follow_ups.measured(ct_then, masks_then), breath


if __name__ == "__main__":
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    # ITK loads its modules on first use, which is not to be timed.
    _ = itk.ElastixRegistrationMethod, itk.transform_to_displacement_field_filter
    print("| Scan | Case | Method | Mean error mm | 95th percentile mm | Processor s |")
    for path in sys.argv[1:]:
        for title, before, after, breath in cases(path):
            voxel_mm, thickness_mm = common_voxel_mm(before, after), before.ct.slice_thickness_mm
            chests = [working_chest(scan, None, voxel_mm, thickness_mm) for scan in (before, after)]
            voxels = np.random.default_rng(0).choice(np.argwhere(after.segmentation.lungs), POINTS)
            points_mm = after.ct.geometry.to_patient(voxels)
            for name, method in METHODS.items():
                start = time.process_time()
                found = method(*chests, chests[1].geometry.to_index(points_mm))
                seconds = time.process_time() - start
                apart_mm = chests[0].geometry.to_patient(found) - breath(points_mm)
                errors_mm = np.linalg.norm(apart_mm, axis=1)
                figures = errors_mm.mean(), np.quantile(errors_mm, 0.95), seconds
                cells = Path(path).name, title, name, *(f"{figure:.1f}" for figure in figures)
                print("|", " | ".join(cells), "|", flush=True)
