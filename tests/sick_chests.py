"""A real chest made as sick as the sickest, by other means than training uses.

Tissue is copied in with the scan's own noise, and collapsing lungs keep their mass.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pneumoct import CTVolume, Geometry


@dataclass
class SickChest:
    hu: np.ndarray
    lungs: np.ndarray
    spacing_mm: tuple

    @classmethod
    def of(cls, result):
        ct = result.ct
        return cls(ct.hu.astype(np.float32), result.segmentation.lungs, ct.geometry.spacing_mm)

    def scan(self, hu, spacing_mm=None):
        geometry = Geometry.from_spacing(hu.shape, spacing_mm or self.spacing_mm)
        return CTVolume.from_array(np.rint(hu).astype(np.int16), geometry)

    def ml(self, mask):
        return mask.sum() * np.prod(self.spacing_mm) / 1000

    @cached_property
    def _grain(self):
        """The scan's own noise, taken from the middle of the body and tiled."""
        detail = self.hu - ndimage.uniform_filter(self.hu, (1, 5, 5))
        even = ndimage.minimum_filter(np.abs(self.hu - 40) < 90, (1, 5, 5))
        return np.resize(detail[even], self.hu.shape)

    def replaced(self, region, hu):
        """With the pixels at its edge that were partly air."""
        edge = ndimage.maximum_filter(region, 3) & (self.lungs == 0) & (self.hu < -130)
        return np.where(region | edge, hu + self._grain, self.hu)

    def white_lung(self, side, hu=38):
        return self.scan(self.replaced(self.lungs == side, hu))

    def white_lungs(self):
        """Solid but for the front of the apices and a scatter of lobules, which are hazy."""
        rng = np.random.default_rng(0)
        lobules = ndimage.gaussian_filter(
            rng.normal(size=self.hu.shape), np.divide(7, self.spacing_mm)
        )
        rows = np.indices(self.hu.shape)[1]
        lobules = lobules / lobules.std() + (np.median(rows[self.lungs > 0]) - rows) / 25
        spared = (self.lungs > 0) & (lobules > np.quantile(lobules[self.lungs > 0], 0.75))
        solid = self.replaced((self.lungs > 0) & ~spared, 42)
        return self.scan(np.where(spared, self.hu * 0.55, solid))

    def ground_glass(self, air_lost=0.25):
        """Every part of the lungs loses the same share of its air, at unchanged volume."""
        return self.scan(
            np.where(self.lungs > 0, self.hu - air_lost * self.hu.clip(None, 0), self.hu)
        )

    def breathed_out(self, volume_share=0.62):
        """The chest is shorter and shallower, and the lungs' mass is unchanged."""
        tissue = np.minimum((self.hu + 1000) / volume_share - 1000, np.maximum(self.hu, 40))
        spacing_mm = np.multiply(self.spacing_mm, (volume_share**0.7, volume_share**0.3, 1))
        return self.scan(np.where(self.lungs > 0, tissue, self.hu), tuple(spacing_mm))

    def _depth_mm(self, side):
        """From the lung's outer surface."""
        whole = ndimage.binary_closing(self.lungs == side, np.ones((3, 5, 5)))
        return ndimage.distance_transform_edt(whole | (self.lungs == side), self.spacing_mm)

    def effusion(self, side, share=0.3, hu=10):
        """Fluid up to a level, with a meniscus."""
        lung = self.lungs == side
        height = np.indices(lung.shape)[1] * self.spacing_mm[1] + 22 * np.exp(
            -self._depth_mm(side) / 9
        )
        fluid = lung & (height > np.quantile(height[lung], 1 - share))
        return self.scan(self.replaced(fluid, hu)), fluid

    def crescent_of_fluid(self, side, depth_mm=55):
        """The lung is lifted off its back wall, so that it lies on fluid down to the diaphragm."""
        lung = self.lungs == side
        lifted = np.roll(self._depth_mm(side) > 0, -round(depth_mm / self.spacing_mm[1]), axis=1)
        behind = np.arange(lung.shape[1])[:, None] > ndimage.center_of_mass(lung)[1] - 15
        return self.scan(self.replaced(fluid := lung & ~lifted & behind, 8)), fluid

    def pneumothorax(self, side, gap_mm=30):
        """The lung sinks towards the back and the middle, and its tissue is pressed together."""
        lung = self.lungs == side
        slices, rows, columns = np.indices(lung.shape, np.float32)
        found = np.nonzero(lung)
        back, middle = found[1].max(), found[2].max() if side == 1 else found[2].min()
        stretch = 1 + gap_mm / np.multiply(np.ptp(found, axis=1), self.spacing_mm)[1:] * (1.2, 0.5)
        source = [
            slices,
            back + (rows - back) * stretch[0],
            middle + (columns - middle) * stretch[1],
        ]
        kept = lung & ndimage.map_coordinates(lung, source, order=0)
        moved = (ndimage.map_coordinates(self.hu, source, order=1) + 1000) * stretch.prod() - 1000
        air = lung & ~kept
        hu = np.where(kept, moved.clip(None, 60), np.where(air, self._grain * 0.6 - 998, self.hu))
        return self.scan(hu), air

    def _from_mm(self, centre):
        axes = zip(np.indices(self.hu.shape, sparse=True), centre, self.spacing_mm, strict=True)
        return [((axis - at) * mm).astype(np.float32) for axis, at, mm in axes]

    def _ball(self, centre, radius_mm):
        return sum(offset**2 for offset in self._from_mm(centre)) < radius_mm**2

    def _hilum(self, side):
        """The lung's innermost voxel, a little above its centre."""
        lung = self.lungs == side
        level, row, _ = np.add(ndimage.center_of_mass(lung), (15 / self.spacing_mm[0], 0, 0))
        columns = np.flatnonzero(lung[round(level), round(row)])
        return np.array([level, row, columns[-1 if side == 1 else 0]])

    def _solid(self, region, hu):
        """Blurred as a scanner would, and leaving what is denser as it is."""
        share = ndimage.gaussian_filter(region.astype(np.float32), np.divide(1, self.spacing_mm))
        return self.scan(self.hu + share * (hu + self._grain - self.hu) * (self.hu < hu))

    def hilar_mass(self, side, radius_mm=28, *, collapse=False):
        """A ball that reaches into the mediastinum, perhaps with airless lung out to the wall."""
        outward = -1 if side == 1 else 1
        centre = self._hilum(side) + np.divide((0, 0, outward * radius_mm / 2), self.spacing_mm)
        region = self._ball(centre, radius_mm)
        if collapse:
            up, back, left = self._from_mm(centre)
            fan = (
                np.maximum(np.abs(up) * 2, np.abs(back + 0.6 * outward * left))
                < outward * left * 0.5
            )
            region |= fan & ndimage.maximum_filter(self.lungs == side, 3)
        return self._solid(region, 40), region & (self.lungs == side)

    def collapsed_lobe(self, side, *, upper):
        """A triangle with its base on the mediastinum: at the apex, or behind the heart."""
        lung, outward = self.lungs == side, -1 if side == 1 else 1
        up, back, left = self._from_mm(self._hilum(side))
        if upper:
            region = (up > 0) & (outward * left < 0.25 * up) & (np.abs(back) < 25 + 0.5 * up)
        else:
            region = (up < 0) & (back > 15) & (outward * left < 0.3 * (back - up) - 15)
        return self._solid(region & ndimage.maximum_filter(lung, 3), 50), region & lung

    def island(self, side):
        """A mass of 3 cm, as deep in the lung as can be."""
        depth = self._depth_mm(side)
        region = self._ball(np.unravel_index(depth.argmax(), depth.shape), 15)
        return self._solid(region, 35), region

    def bulla(self, side, radius_mm=38, *, basal=True, wall_mm=1.5):
        """Thin-walled, and against the chest wall and the diaphragm, or in the apex."""
        lung = self.lungs == side
        found = np.argwhere(lung)
        level = np.quantile(found[:, 0], 0.12 if basal else 0.95, method="nearest")
        found = found[found[:, 0] == level]
        outermost = found[np.argsort(found[:, 2] * (1 if side == 1 else -1))[: len(found) // 3]]
        inner, outer = (self._ball(outermost.mean(0), radius_mm + mm) & lung for mm in (0, wall_mm))
        hu = np.where(outer, np.maximum(self.hu, -720), self.hu)
        hu = np.where(inner & (self._depth_mm(side) > 1.6), self._grain * 0.6 - 992, hu)
        return self.scan(hu), inner

    def wide_trachea(self):
        """Widened towards the right lung, until a wall of one pixel is left between them."""
        levels = np.flatnonzero(self.lungs.any(axis=(1, 2)))
        top = levels[-1] - np.rint(np.divide((60, 15), self.spacing_mm[0])).astype(int)
        hu, lumen = self.hu.copy(), np.zeros(self.hu.shape, bool)
        middle = np.argwhere(self.lungs).mean(axis=0)[1:]
        for level in range(top[0], top[1]):
            air = (self.hu[level] < -800) & ~ndimage.binary_dilation(self.lungs[level] > 0)
            pieces, _ = ndimage.label(ndimage.binary_opening(air, iterations=2))
            found = np.argwhere(pieces)
            # The oesophagus lies behind it.
            nearest = found[np.hypot(*(found - middle + (25 / self.spacing_mm[1], 0)).T).argmin()]
            row, column = ndimage.center_of_mass(pieces == pieces[tuple(nearest)])
            _, back, left = self._from_mm((level, row, column))
            reach_mm = np.hypot(back[0] / 13, (left[0] + 7) / 17) * 15
            lumen[level] = reach_mm < 15
            hu[level][(reach_mm < 15 + self.spacing_mm[2]) & (hu[level] < -600)] = -600
        return self.scan(np.where(lumen, self._grain * 0.6 - 995, hu)), lumen

    def registered(self, fill_hu):
        """Tilted and shifted within its own grid, with what is new filled in."""
        turn = Rotation.from_euler("xz", (5, -4), degrees=True).as_matrix()
        matrix = turn * np.divide(self.spacing_mm, np.array(self.spacing_mm)[:, None])
        middle = np.divide(self.hu.shape, 2)
        offset = middle - matrix @ middle + np.divide((5, 18, -12), self.spacing_mm)
        return self.scan(ndimage.affine_transform(self.hu, matrix, offset, order=1, cval=fill_hu))

    def one_lung(self, side, margin_mm=12):
        found = np.argwhere(self.lungs == side)
        margin = np.divide(margin_mm, self.spacing_mm).astype(int)
        box = tuple(map(slice, (found.min(axis=0) - margin).clip(0), found.max(axis=0) + margin))
        return self.scan(self.hu[box])

    def rolled(self, degrees):
        """The patient turned about the long axis, under a supine header."""
        if abs(degrees) == 90:
            step_mm, *pixel_mm = self.spacing_mm
            return self.scan(np.rot90(self.hu, degrees // 90, (1, 2)), (step_mm, *pixel_mm[::-1]))
        return self.scan(ndimage.rotate(self.hu, degrees, (1, 2), order=1, cval=-1000))
