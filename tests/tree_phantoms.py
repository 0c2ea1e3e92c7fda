"""Trees of tubes whose radii are known, and scans of them as a scanner would make them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Geometry
from pneumoct.volume.images import CTVolume
from pneumoct.volume.resample import resized

FINE_MM = 0.35
LUNG_HU = -860


@dataclass(frozen=True)
class Tube:
    """From one place to another, in mm along the array's axes."""

    start: np.ndarray
    end: np.ndarray
    radius_mm: float
    generation: int = 0

    @property
    def length_mm(self):
        return float(np.linalg.norm(np.subtract(self.end, self.start)))


def branching(trunk, rng, *, thinnest_mm, slenderness=7.0, within_mm=np.inf, beside=()):
    """Forks by Murray's law. A branch that would touch another, or leave the box, is left out."""
    tubes, growing = [trunk], [trunk]
    while growing:
        parent = growing.pop(0)
        along = (parent.end - parent.start) / parent.length_mm
        aside = np.cross(along, rng.normal(size=3))
        aside /= np.linalg.norm(aside)
        flow, others = rng.uniform(0.3, 0.5), [tube for tube in tubes if tube is not parent]
        for share, angle in ((flow, rng.uniform(0.7, 0.9)), (1 - flow, -rng.uniform(0.4, 0.6))):
            radius_mm = parent.radius_mm * np.cbrt(share)
            heading = along * np.cos(angle) + aside * np.sin(angle)
            end = parent.end + heading * max(slenderness * radius_mm, 9)
            probes = np.linspace(parent.end, end, 6)[2:]
            is_free = all(
                _distances(probes, other).min() > other.radius_mm + radius_mm + 2.5
                for other in (*others, *beside)
            )
            if radius_mm >= thinnest_mm and is_free and np.all((end > 6) & (end < within_mm - 6)):
                tubes.append(Tube(parent.end, end, radius_mm, parent.generation + 1))
                growing.append(tubes[-1])
    return tubes


def _distances(places, tube):
    axis = np.subtract(tube.end, tube.start)
    along = ((places - tube.start) @ axis / (axis @ axis)).clip(0, 1)
    return np.linalg.norm(places - tube.start - along[..., None] * axis, axis=-1)


@dataclass
class Phantom:
    tubes: list[Tube]
    size_mm: tuple[float, float, float]
    fine_mm: float = FINE_MM

    @cached_property
    def _drawn(self):
        """The share of each fine voxel that lies in a tube, and the widest such tube's radius."""
        shape = np.rint(np.divide(self.size_mm, self.fine_mm)).astype(int)
        shares, radii = np.zeros((2, *shape), np.float32)
        for tube in sorted(self.tubes, key=lambda tube: tube.radius_mm):
            ends, reach = np.array([tube.start, tube.end]), tube.radius_mm + 1
            first, last = (ends.min(axis=0) - reach, ends.max(axis=0) + reach) / np.array(
                self.fine_mm
            )
            box = tuple(map(slice, first.astype(int).clip(0), np.minimum(last.astype(int), shape)))
            places = (np.moveaxis(np.mgrid[box], 0, -1) + 0.5) * self.fine_mm
            share = ((tube.radius_mm - _distances(places, tube)) / self.fine_mm + 0.5).clip(0, 1)
            radii[box][share >= np.maximum(shares[box], 1e-6)] = tube.radius_mm
            np.maximum(shares[box], share, out=shares[box])
        return shares, radii

    def volume_ml(self, below_mm2=np.inf):
        shares, radii = self._drawn
        return float(shares[np.pi * radii**2 < below_mm2].sum()) * self.fine_mm**3 / 1000

    def radii_near(self, places_mm):
        """The radius of the tube in or beside which each place lies, or 0."""
        beyond_mm = np.array([_distances(places_mm, tube) - tube.radius_mm for tube in self.tubes])
        radii_mm = np.array([tube.radius_mm for tube in self.tubes])
        return np.where(beyond_mm.min(axis=0) < 2, radii_mm[beyond_mm.argmin(axis=0)], 0)

    def grid(self, spacing_mm):
        shape = tuple(np.rint(np.divide(self.size_mm, spacing_mm)).astype(int))
        return Geometry.from_spacing(shape, tuple(np.divide(self.size_mm, shape)))

    def mask(self, spacing_mm):
        """The voxels whose middle lies in a tube."""
        shares, shape = self._drawn[0], self.grid(spacing_mm).shape
        middles = (
            (np.arange(n) + 0.5) * fine / n for n, fine in zip(shape, shares.shape, strict=True)
        )
        return shares[np.ix_(*(middle.astype(int) for middle in middles))] >= 0.5

    def scan(self, spacing_mm, *, blur_mm=0.5, noise_hu=30.0, tube_hu=40, lung_hu=LUNG_HU, seed=0):
        """Blurred, cut into slabs, and with noise that neighbouring pixels share."""
        grid = self.grid(spacing_mm)
        shares = resized(
            blurred(self._drawn[0], np.divide((0.3, blur_mm), self.fine_mm)), grid.shape
        )
        noise = blurred(np.random.default_rng(seed).normal(size=grid.shape), (0, 0.6))
        hu = lung_hu + shares * (tube_hu - lung_hu) + noise * noise_hu / noise.std()
        return CTVolume.from_array(np.rint(hu).astype(np.int16), grid)


def straight_vessels(radii_mm):
    """Of each radius, one nearly along each axis and one slanting, all well apart."""
    headings = np.array([(1, 0.15, 0.1), (0.12, 1, 0.1), (0.1, 0.2, 1), (0.6, 0.6, 0.5)])
    tubes = []
    for (row, radius_mm), (column, heading) in product(enumerate(radii_mm), enumerate(headings)):
        middle = np.array((22, 22 + 36 * row, 22 + 36 * column))
        tubes.append(Tube(middle - 13 * heading, middle + 13 * heading, radius_mm))
    return Phantom(tubes, (44, 8 + 36 * len(radii_mm), 8 + 36 * len(headings)))


def vessel_tree(seed, size_mm=100.0, trunk_mm=3.5):
    """It grows from a corner of a cube of lung, down to vessels of 1.2 mm across."""
    start = np.full(3, 9.0)
    trunk = Tube(start, start + np.array((12, 10, 11)), trunk_mm)
    tubes = branching(trunk, np.random.default_rng(seed), thinnest_mm=0.6, within_mm=size_mm)
    return Phantom(tubes, (size_mm,) * 3)


def airway_tree(seed):
    """A trachea of 15 mm, main bronchi of 12 mm on the right and 9 on the left, and their trees."""
    rng, size_mm = np.random.default_rng(seed), np.array((170, 100, 170))
    carina = np.array((105.0, 50, 85))
    tubes = [Tube(carina + np.array((70, 0, 0)), carina, 7.5)]
    for radius_mm, step in ((6.0, (-20, 0, -20)), (4.5, (-22, 0, 34))):
        main = Tube(carina, carina + np.array(step), radius_mm, 1)
        tubes += branching(
            main, rng, thinnest_mm=2.2, slenderness=4.5, within_mm=size_mm, beside=tubes
        )
    return Phantom(tubes, tuple(size_mm), 0.7)


def lungs_beside_trachea(shape):
    """The upper lobes of `airway_tree`, with a mediastinum between them."""
    lobes = np.zeros(shape, np.uint8)
    lobes[..., : round(0.4 * shape[2])], lobes[..., round(0.6 * shape[2]) :] = 3, 1
    return lobes
