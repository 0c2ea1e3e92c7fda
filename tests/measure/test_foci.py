"""The table of foci, against plain counts and on painted shapes of known size."""

import numpy as np
import pytest
from phantom import rearranged
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from pneumoct import CTVolume, Geometry
from pneumoct.measure.foci import FOCUS_COLUMNS, Focus, measure_foci
from pneumoct.measure.kinds import classify_lesions

SPACINGS = [(2.5, 1.4, 1.4), (2.0, 0.7, 1.3), (5.0, 0.8, 0.8)]
GROUND_GLASS_HU, SOLID_HU = -600, 30


class Scene:
    """A cube of one lobe in a chest wall, into which shapes are painted. Places are LPS mm."""

    def __init__(self, spacing_mm, size_mm=100, steps=None):
        shape = tuple(round(size_mm / mm) for mm in spacing_mm)
        steps_mm = np.diag(spacing_mm)[:, ::-1] @ (np.eye(3) if steps is None else steps)
        self.grid = Geometry.from_steps(shape, steps_mm, -(np.array(shape) - 1) / 2 @ steps_mm)
        axes = np.ix_(*(np.arange(size, dtype=np.float32) for size in shape))
        self.places = [
            sum(map(np.multiply, axes, row[:3].tolist()), float(row[3]))
            for row in self.grid.affine[:3]
        ]
        self.lobes = np.pad(np.full(np.subtract(shape, 2), 3, np.uint8), 1)
        self.hu = np.where(self.lobes, -850, 40).astype(np.int16)
        self.opaque = np.zeros(shape, bool)

    def ellipsoid(self, diameters_mm, centre_mm=(0, 0, 0), turn=None):
        axes = (np.eye(3) if turn is None else turn) * 2 / np.reshape(diameters_mm, (-1, 1))
        offsets = [place - mm for place, mm in zip(self.places, centre_mm, strict=True)]
        return sum(sum(map(np.multiply, offsets, axis.tolist())) ** 2 for axis in axes) <= 1

    def paint(self, mask, hu=SOLID_HU):
        self.opaque |= mask & (self.lobes > 0)
        self.hu[mask & (self.lobes > 0)] = hu
        return self

    def foci(self):
        lesions = classify_lesions(self.hu, self.opaque, self.grid.spacing_mm)
        return foci_of(CTVolume.from_array(self.hu, self.grid), self.lobes, lesions)


def foci_of(ct, lobes, lesions):
    return measure_foci(ct, lobes, lesions, tuple(slice(0, size) for size in lobes.shape))


def turned(degrees):
    return Rotation.from_euler("z", degrees, degrees=True).as_matrix()


@pytest.mark.parametrize("seed", range(4))
def test_every_figure_is_that_of_a_plain_count(seed):
    rng, grid = np.random.default_rng(seed), Geometry.from_spacing((20, 60, 70), (4.0, 2.0, 2.0))
    lobes = np.zeros(grid.shape, np.uint8)
    lobes[2:10, 3:-3, 3:-3], lobes[10:-2, 3:-3, 3:-3] = 5, 3
    field = ndimage.uniform_filter(rng.standard_normal(grid.shape), 2 + seed % 2)
    lesions = (field > 1.2 * field.std()) * (lobes > 0) * rng.integers(1, 3, grid.shape, np.uint8)
    ct = CTVolume.from_array(rng.integers(-800, 100, grid.shape, np.int16), grid)
    touching = np.zeros((3, 3, 3), bool)
    touching[1], touching[:, 1, 1] = True, True
    labels, _ = ndimage.label(lesions, touching)
    volumes_ml = np.bincount(labels.ravel())[1:] * grid.voxel_ml
    depths_mm = ndimage.distance_transform_edt(lobes, grid.spacing_mm)
    at_wall = ndimage.binary_dilation(lobes == 0)
    foci = foci_of(ct, lobes, lesions)
    assert (foci.count, len(foci.largest)) == (np.sum(volumes_ml >= 0.1), 5)
    listed_ml = [focus.volume_ml for focus in foci.all]
    assert listed_ml == pytest.approx(sorted(volumes_ml, reverse=True)[: foci.count])
    for focus in foci.all[:: max(foci.count // 30, 1)]:
        piece = labels == labels[focus.index_in(ct)]
        assert piece.sum() * grid.voxel_ml == pytest.approx(focus.volume_ml)
        assert focus.consolidation_percent == pytest.approx(100 * np.mean(lesions[piece] == 2))
        assert focus.mean_hu == pytest.approx(ct.hu[piece].mean())
        assert np.mean(lobes[piece] == (5 if focus.lobes[0] == "right_lower" else 3)) >= 0.5
        gap_mm = 0 if at_wall[piece].any() else depths_mm[piece].min() - 2
        assert focus.pleura_distance_mm == pytest.approx(gap_mm, abs=0.1)
        touching[0] = touching[2] = False
        sections, count = ndimage.label(piece, touching)
        points = (np.argwhere(sections == number)[:, 1:] for number in range(1, count + 1))
        longest_mm = 2 * max(pdist(section).max(initial=0) for section in points)
        assert focus.longest_diameter_mm == pytest.approx(longest_mm + 1, abs=0.1)


@pytest.mark.parametrize("spacing_mm", SPACINGS)
@pytest.mark.parametrize("steps", [None, turned(25), np.array([[1, 0, 0], [0, 1, 0], [0, 0.3, 1]])])
def test_diameters_of_painted_ellipsoids_are_right_to_about_a_pixel(spacing_mm, steps):
    """On a straight grid, a turned one, and one that a tilted gantry has sheared."""
    rng, pixel_mm = np.random.default_rng(round(10 * spacing_mm[0])), max(spacing_mm[1:])
    for longest_mm in (12, 25, 44):
        scene, across_mm = Scene(spacing_mm, 55, steps), longest_mm * rng.uniform(0.4, 1)
        centre_mm = (*rng.uniform(-1, 1, 2), scene.places[2][len(scene.hu) // 2, 0, 0])
        shape = scene.ellipsoid((longest_mm, across_mm, 30), centre_mm, turned(rng.uniform(0, 180)))
        (focus,) = scene.paint(shape).foci().all
        assert focus.longest_diameter_mm == pytest.approx(longest_mm, abs=1.2 * pixel_mm)
        assert focus.perpendicular_diameter_mm == pytest.approx(across_mm, abs=1.2 * pixel_mm)
        assert focus.position_mm[:2] == pytest.approx(centre_mm[:2], abs=0.2 * longest_mm)


def test_diameters_are_axial_and_the_perpendicular_one_stays_within_the_focus():
    upright = Scene((1.0, 1.0, 1.0), 70)
    (focus,) = upright.paint(upright.ellipsoid((20, 12, 60))).foci().all
    assert (focus.longest_diameter_mm, focus.perpendicular_diameter_mm) == pytest.approx(
        (20, 12), abs=1
    )
    scene = Scene((2.0, 1.0, 1.0), 70)
    crescent = scene.ellipsoid((60, 60, 20)) & ~scene.ellipsoid((100, 100, 999), (0, 30, 0))
    (focus,) = scene.paint(crescent).foci().all
    assert (focus.longest_diameter_mm, focus.perpendicular_diameter_mm) == pytest.approx(
        (55.3, 10), abs=2
    )


@pytest.mark.parametrize("spacing_mm", SPACINGS)
def test_the_pleura_is_the_nearest_surface_in_any_direction_and_no_bronchus(spacing_mm):
    scene = Scene(spacing_mm)
    scene.lobes[scene.ellipsoid((80, 80, 80), (0, 0, -55))] = 0
    scene.lobes[scene.ellipsoid((8, 8, 999), (10, 0, 0))] = 0
    scene.paint(scene.ellipsoid((14, 14, 14), (-2, 0, 7))).paint(
        scene.ellipsoid((9, 9, 9), (-48, 0, 30))
    )
    above_the_dome, at_the_wall = scene.foci().all
    assert above_the_dome.pleura_distance_mm == pytest.approx(15, abs=max(spacing_mm))
    assert at_the_wall.pleura_distance_mm == 0


def test_the_end_of_a_scan_is_no_pleura():
    scene = Scene((2.0, 1.0, 1.0), 60)
    scene.lobes[-1] = scene.lobes[-2]
    (focus,) = scene.paint(scene.ellipsoid((10, 10, 10), (0, 0, 27))).foci().all
    assert focus.pleura_distance_mm == pytest.approx(24, abs=1)


@pytest.mark.parametrize("spacing_mm", SPACINGS)
@pytest.mark.parametrize(
    ("diameters_mm", "hu", "rounded"),
    [
        ((12, 12, 12), SOLID_HU, True),
        ((40, 30, 26), SOLID_HU, True),
        ((30, 30, 30), GROUND_GLASS_HU, False),
        ((70, 16, 16), SOLID_HU, False),
        ((60, 60, 14), SOLID_HU, False),
    ],
)
def test_only_what_is_rounded_and_solid_is_marked(spacing_mm, diameters_mm, hu, rounded):
    scene, turn = Scene(spacing_mm, 80), Rotation.random(random_state=1).as_matrix()
    foci = scene.paint(scene.ellipsoid(diameters_mm, turn=turn), hu).foci()
    assert (foci.largest[0].rounded_solid, foci.largest[0].rounded_parts) == (rounded, ())
    assert foci.rounded_solid == (foci.largest[:1] if rounded else ())


@pytest.mark.parametrize("spacing_mm", SPACINGS)
@pytest.mark.parametrize("neighbour", ["ground glass", "band", "consolidation", "other ball"])
def test_a_mass_that_touches_other_opacity_is_measured_by_itself(spacing_mm, neighbour):
    scene = Scene(spacing_mm)
    shape, hu = {
        "ground glass": (scene.ellipsoid((90, 60, 70), (10, 0, 0)), GROUND_GLASS_HU),
        "band": (scene.ellipsoid((200, 9, 12), turn=turned(20)), SOLID_HU),
        "consolidation": (scene.places[0] > 13, SOLID_HU),
        "other ball": (scene.ellipsoid((24, 24, 24), (24, 0, 0)), SOLID_HU),
    }[neighbour]
    foci = scene.paint(shape, hu).paint(scene.ellipsoid((30, 30, 30))).foci()
    (focus,) = foci.all
    assert focus.rounded_solid
    assert foci.rounded_solid == focus.rounded_parts
    assert len(focus.rounded_parts) == (2 if neighbour == "other ball" else 1)
    mass = focus.rounded_parts[0]
    assert not isinstance(mass, Focus)
    assert mass.volume_ml == pytest.approx(np.pi / 6 * 27, rel=0.15)
    assert (mass.longest_diameter_mm, mass.perpendicular_diameter_mm) == pytest.approx(
        (30, 30), abs=5
    )
    assert mass.position_mm == pytest.approx((0, 0, 0), abs=4)
    assert foci.rows()[0]["rounded_part_ml"] == mass.volume_ml


def test_a_focus_is_the_same_and_in_place_on_any_of_the_inputs_grids():
    grid = Geometry.from_spacing((30, 80, 110), (8.0, 2.0, 2.5))
    lobes, lesions = np.full(grid.shape, 2, np.uint8), np.zeros(grid.shape, np.uint8)
    lobes[15:], lesions[13:18, 20:25, 70:75] = 1, 1
    hu, box = np.zeros(grid.shape, np.int16), np.s_[2:28, 4:70, 60:100]
    ct = CTVolume.from_array(*rearranged(hu, grid, order=(2, 0, 1), flips=(0, 1)))
    foci = measure_foci(ct, lobes, lesions, box)
    (focus,) = foci.largest
    assert (focus.index_in(ct), focus.slice) == ((15, 22, 72), 15)
    assert focus.position_mm == (180, 44, 120)
    assert focus.lobes == ("left_upper", "left_lower")
    marked = np.zeros(grid.shape, np.uint8)
    marked[15, 22, 72] = 1
    assert ct.to_input_grid(marked).labels[focus.voxel[::-1]] == 1
    (row,), (plain,) = (
        foci.rows(),
        measure_foci(CTVolume.from_array(hu, grid), lobes, lesions, box).rows(),
    )
    assert list(row) == list(FOCUS_COLUMNS)
    assert (row["lobe"], row["other_lobes"], row["y_mm"]) == ("left_upper", "left_lower", 44)
    assert all(row[key] == plain[key] for key in row if not key.startswith("voxel"))


def test_no_opacity_has_no_rows_and_thousands_of_foci_have_one_each():
    scene = Scene((3.0, 3.0, 3.0), 170)
    assert scene.foci().rows() == []
    slices, rows, columns = np.indices(scene.grid.shape)
    dots = (slices % 3 == 1) & (rows % 4 // 2 == 1) & (columns % 4 // 2 == 1)
    foci = scene.paint(dots).foci()
    assert foci.count == len(foci.rows()) == 19 * 14 * 14
