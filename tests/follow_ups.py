"""The same chest on another day: another breath, pose or field of view, and painted opacity.

The breath is a closed formula of a diaphragm's push, waves and Gaussian bumps, applied with SciPy.
It shares neither its family of deformations nor any code with the registration.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pneumoct import CTVolume, Geometry, LabelMap, read_ct, read_mask
from pneumoct.analysis import measure
from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES, paint_opacities
from pneumoct.measure.kinds import classify_lesions
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.anatomy import SIDE_OF_LOBE
from pneumoct.volume.geometry import bounding_box
from pneumoct.volume.resample import interpolated, resize_planes


def measured(ct, masks, *, made_by="network", turn_degrees=0.0):
    """An analysis under these masks, for which no network runs."""
    maps = {name: LabelMap(mask, ct.geometry, made_by=made_by) for name, mask in masks.items()}
    return measure(ct, Segmentation(maps, {}, turn_degrees=turn_degrees))


def masks_of(scan):
    return {name: mask.labels for name, mask in scan.segmentation.masks.items()}


@dataclass
class Breath:
    """Takes a later position in the patient to where that tissue lay before, in LPS mm.

    `push_mm` is how far the diaphragm has risen, and `squeeze` how much the ribs have closed in.
    """

    centre_mm: np.ndarray
    half_mm: np.ndarray
    push_mm: float
    squeeze: float
    seed: int
    bump_mm: float = 6.0
    turn_degrees: tuple = (0, 0, 0)

    @classmethod
    def of(cls, scan, push_mm=30.0, squeeze=0.12, seed=0, **pose):
        box = bounding_box(scan.segmentation.lungs)
        low, high = scan.ct.geometry.to_patient(np.array([[s.start, s.stop] for s in box]).T)
        return cls((low + high) / 2, (high - low) / 2, push_mm, squeeze, seed, **pose)

    def __call__(self, points_mm):
        rng = np.random.default_rng(self.seed)
        turn = Rotation.from_euler("xyz", self.turn_degrees, degrees=True).as_matrix()
        offsets = (points_mm - self.centre_mm) @ turn
        x, y, z = np.moveaxis(offsets / self.half_mm, -1, 0)
        depth = np.clip((1 - z) / 1.7, 0, None)
        dome = 0.85 + 0.1 * np.tanh(y) + 0.05 * np.sin(3 * x + rng.uniform(0, 6))
        shift = offsets * [0.7 * self.squeeze, 1.3 * self.squeeze, 0]
        shift[..., 2] = -self.push_mm * np.tanh(depth**1.5) / np.tanh(1) * dome
        for place, direction in zip(
            rng.uniform(-0.7, 0.7, (8, 3)), rng.normal(size=(8, 3)), strict=True
        ):
            distance2 = ((offsets - place * self.half_mm) ** 2).sum(axis=-1, keepdims=True)
            bump = np.exp(-distance2 / (2 * 30.0**2)) * direction / np.linalg.norm(direction)
            shift += self.bump_mm * bump
        return self.centre_mm + offsets + shift


def breathed(scan, breath, *, keep_mass=True, noise_hu=20):
    """The scan and its masks after the breath. Lung that is squeezed grows denser."""
    grid = scan.ct.geometry
    # The formula is smooth, so it is evaluated every 4 mm or so and interpolated.
    coarse = tuple(
        max(2, min(n, round(n * mm / 4))) for n, mm in zip(grid.shape, grid.spacing_mm, strict=True)
    )
    ratio = np.divide(grid.shape, coarse)
    index = (np.moveaxis(np.indices(coarse), 0, -1) + 0.5) * ratio - 0.5
    source = (breath(grid.to_patient(index)) - grid.origin_mm) @ np.linalg.inv(grid.steps_mm)
    jacobian = np.linalg.det(np.stack(np.gradient(source, *ratio, axis=(0, 1, 2)), axis=-1))
    shifts = np.moveaxis(source - index, -1, 0).astype(np.float32)
    places = np.indices(grid.shape, np.float32) + [
        interpolated(shift, grid.shape) for shift in shifts
    ]
    hu = ndimage.map_coordinates(scan.ct.hu, places, np.float32, order=1, mode="nearest")
    nearest = np.ravel_multi_index(np.rint(places).astype(np.int32), grid.shape, mode="clip")
    masks = {name: mask.take(nearest) for name, mask in masks_of(scan).items()}
    if keep_mass:
        denser = (hu + 1000) * interpolated(jacobian.astype(np.float32), grid.shape) - 1000
        # Vessels and solid lung have no air to lose.
        hu = np.where((masks["lungs"] > 0) & (hu < -100), np.minimum(denser, 0), hu)
    hu += noise_hu * np.random.default_rng(breath.seed).standard_normal(grid.shape, np.float32)
    return CTVolume.from_array(np.rint(hu).clip(-1024).astype(np.int16), grid), masks


def ball(grid, centre, ml):
    """A sphere of this volume around a voxel."""
    axes = zip(np.ogrid[tuple(map(slice, grid.shape))], centre, grid.spacing_mm, strict=True)
    distance2 = sum((((indices - at) * mm) ** 2).astype(np.float32) for indices, at, mm in axes)
    return distance2 <= (750 * ml / np.pi) ** (2 / 3)


def clear_place(grid, masks, side):
    """The voxel of one lung that is farthest from its surface and from any opacity."""
    every = tuple(max(1, round(4 / mm)) for mm in grid.spacing_mm)
    sample = tuple(np.s_[::n] for n in every)
    clear = (masks["lungs"][sample] == side) & (masks["lesions"][sample] == 0)
    depth = ndimage.distance_transform_edt(np.pad(clear, 1), np.multiply(grid.spacing_mm, every))
    return (np.array(np.unravel_index(depth.argmax(), depth.shape)) - 1) * every


def painted(ct, masks, where, fill=0.45):
    """Tissue takes the place of this share of the air: 0.45 is ground glass, and 1 solid."""
    where = where & (masks["lungs"] > 0)
    hu = np.where(where, ct.hu + fill * np.maximum(30 - ct.hu, 0), ct.hu).astype(np.int16)
    kinds = classify_lesions(hu, where, ct.geometry.spacing_mm)
    return replace(ct, hu=hu), masks | {"lesions": np.where(where, kinds, masks["lesions"])}


def cropped(ct, masks, box):
    box = tuple(slice(*side.indices(n)[:2]) for side, n in zip(box, ct.hu.shape, strict=True))
    part = CTVolume.from_array(ct.hu[box], ct.geometry.cropped(box))
    return part, {name: mask[box] for name, mask in masks.items()}


@cache
def small_chest():
    """The bundled chest with painted opacities, in voxels of 5 x 3.6 x 3.6 mm for speed."""
    clean = read_ct(SAMPLE_CT)
    lobes = clean.aligned(read_mask(SAMPLE_LOBES))[::2, 1::3, 1::3]
    hu = resize_planes(clean.hu[::2], lobes.shape[1:]).astype(np.int16)
    grid = Geometry.from_spacing(hu.shape, np.multiply(clean.geometry.spacing_mm, (2, 3, 3)))
    ct, lesions = paint_opacities(CTVolume.from_array(hu, grid), lobes)
    kinds = classify_lesions(ct.hu, lesions > 0, grid.spacing_mm)
    masks = {"lungs": SIDE_OF_LOBE[lobes], "lobes": lobes, "lesions": kinds, "pleura": 0 * lobes}
    return measured(ct, {name: np.ascontiguousarray(mask) for name, mask in masks.items()})


def with_other_vessels(scan):
    """The same outline and opacity around a texture that has nothing to do with the scan's."""
    found = scan.segmentation
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=found.lungs.shape), 1)
    clear = (found.lungs > 0) & (found.lesions == 0)
    hu = np.where(clear, scan.ct.hu[clear].mean() + 60 * texture / texture.std(), scan.ct.hu)
    return measured(replace(scan.ct, hu=hu.astype(np.int16)), masks_of(scan))
