"""The figures of trees whose every tube is known."""

from dataclasses import replace

import numpy as np
import pytest
from tree_phantoms import Phantom, Tube, airway_tree, lungs_beside_trachea

from pneumoct import CTVolume, Geometry, InputError, LabelMap
from pneumoct.measure.trees.airways import measure_airways
from pneumoct.measure.trees.centre_lines import CentreLines
from pneumoct.measure.trees.vessels import measure_vessels
from pneumoct.volume.anatomy import Lesion


def blank_scan(geometry, hu=-860):
    return CTVolume.from_array(np.full(geometry.shape, hu, np.int16), geometry)


def airway_figures(tree, spacing_mm, made_by="network"):
    ct, mask = blank_scan(tree.grid(spacing_mm)), tree.mask(spacing_mm)
    lobes = lungs_beside_trachea(mask.shape)
    return measure_airways(ct, LabelMap(mask, ct.geometry, made_by=made_by), lobes)


@pytest.fixture(scope="module")
def tree():
    return airway_tree(0)


@pytest.mark.parametrize(("seed", "spacing_mm"), [(0, (1.0, 1.0, 1.0)), (1, (2.0, 0.9, 0.9))])
def test_an_airway_tree_has_the_figures_that_it_was_drawn_with(tree, seed, spacing_mm):
    tree = airway_tree(seed) if seed else tree
    found = airway_figures(tree, spacing_mm)
    assert found.volume_ml == pytest.approx(tree.volume_ml(), rel=0.03)
    assert found.length_mm == pytest.approx(sum(tube.length_mm for tube in tree.tubes), rel=0.08)
    # A tube that is its parent's only child continues that branch.
    starts = [tuple(tube.start) for tube in tree.tubes]
    assert found.branches == 1 + sum(starts.count(start) > 1 for start in starts) > 12
    diameters = found.trachea_diameter_mm, found.right_main_diameter_mm, found.left_main_diameter_mm
    assert diameters == pytest.approx((15, 12, 9), abs=0.5)
    in_lobes = [lobe.branches for lobe in found.lobes.values()]
    assert [bool(count) for count in in_lobes] == [True, False, True, False, False]
    assert sum(in_lobes) <= found.branches - 3


def test_generations_count_forks_and_a_fork_into_three_is_one():
    places = np.array([(58, 20, 30), (35, 20, 30), (20, 20, 12), (20, 20, 48), (18, 8, 30)], float)
    tubes = [Tube(places[0], places[1], 4)] + [Tube(places[1], end, 2) for end in places[2:]]
    tubes += [Tube(places[2], np.array((5.0, row, 8)), 1.2) for row in (10, 30)]
    phantom = Phantom(tubes, (60, 40, 60), 0.5)
    lines = CentreLines.of(phantom.mask((1, 1, 1)), phantom.grid((1, 1, 1)))
    assert sorted(lines.generations[np.unique(lines.branches)]) == [0, 1, 1, 1, 2, 2]
    assert (lines.parents < np.arange(len(lines))).all()


def test_thick_slices_withhold_the_counts_of_our_mask_and_not_of_a_users(tree):
    ours, users = (airway_figures(tree, (5, 1, 1), maker) for maker in ("network", "user"))
    assert "5 mm" in ours.withheld
    assert ours.length_mm is ours.branches is ours.generations is None
    assert ours.lobes["right_upper"].volume_ml is None
    assert ours.trachea_diameter_mm == pytest.approx(15, abs=0.5)
    assert (users.withheld, users.volume_ml) == (None, ours.volume_ml)
    assert users.branches > 5


def test_a_piece_apart_counts_and_one_lung_has_no_main_bronchi(tree):
    ct, mask = blank_scan(tree.grid((1, 1, 1))), tree.mask((1, 1, 1))
    lobes = lungs_beside_trachea(mask.shape)
    mask[:100, :, 95:] = False
    one_lung = measure_airways(ct, LabelMap(mask, ct.geometry), lobes)
    assert one_lung.right_main_diameter_mm is one_lung.left_main_diameter_mm is None
    assert one_lung.trachea_diameter_mm == pytest.approx(15, abs=0.5)
    mask[20:50, 50:52, 150:152] = True
    more = measure_airways(ct, LabelMap(mask, ct.geometry), lobes)
    assert (more.branches - one_lung.branches, more.generations) == (1, one_lung.generations)
    assert more.lobes["left_upper"].length_mm == pytest.approx(30, abs=2)


@pytest.mark.parametrize("seed", range(12))
def test_any_scribble_is_measured_as_drawn(seed):
    rng = np.random.default_rng(seed)
    geometry = Geometry.from_spacing(rng.integers(1, 14, 3), tuple(rng.uniform(0.3, 6, 3)))
    mask = LabelMap(rng.random(geometry.shape) < (0, 0.003, 0.1, 1)[seed % 4], geometry)
    ct, lobes = blank_scan(geometry), rng.integers(1, 6, geometry.shape, np.uint8)
    for figures in (measure_airways(ct, mask, lobes), measure_vessels(ct, mask, lobes, 0 * lobes)):
        assert figures.volume_ml == pytest.approx(mask.labels.sum() * geometry.voxel_ml)
        assert sum(lobe.volume_ml for lobe in figures.lobes.values()) <= figures.volume_ml + 1e-9
        assert figures.withheld is None


def test_lungs_that_span_metres_are_refused_at_once():
    geometry = Geometry.from_spacing((8, 8, 8), (200.0, 200.0, 200.0))
    lobes = np.ones(geometry.shape, np.uint8)
    with pytest.raises(InputError, match="1600 x 1600 x 1600 mm"):
        measure_vessels(blank_scan(geometry), LabelMap(lobes, geometry), lobes, 0 * lobes)


def test_vessels_are_parted_by_calibre_and_by_lobe_and_dense_lung_is_declared():
    tubes = [
        Tube(np.array((-5, 8, column)), np.array((45, 22, column)), radius_mm)
        for column, radius_mm in ((10, 1.0), (25, 1.55), (40, 2.4))
    ]
    phantom, spacing_mm = Phantom(tubes, (40, 30, 60)), (1.0, 0.75, 0.75)
    ct = blank_scan(phantom.grid(spacing_mm))
    mask = LabelMap(phantom.mask(spacing_mm), ct.geometry, made_by="network")
    lobes, lesions = np.full(ct.hu.shape, 3, np.uint8), np.zeros(ct.hu.shape, np.uint8)
    lobes[..., 24:], lobes[..., 64:], lesions[..., 64:] = 4, 5, Lesion.CONSOLIDATION
    found = measure_vessels(ct, mask, lobes, lesions)
    drawn = [100 * part.sum() / mask.labels.sum() for part in np.split(mask.labels, (24, 44), 2)]
    shares = found.bv5_percent, found.bv5_10_percent, found.bv10_percent
    assert shares == pytest.approx(drawn, abs=3)
    assert found.unmeasured_percent == pytest.approx(20)
    assert [lobe.bv5_percent for lobe in found.lobes.values()] == [None, None, 100, 0, None]
    assert found.lobes["right_lower"].volume_ml is None

    ground_glass = np.ones_like(lesions)
    assert measure_vessels(blank_scan(ct.geometry, -600), mask, lobes, ground_glass).volume_ml
    hidden = measure_vessels(blank_scan(ct.geometry, -400), mask, lobes, ground_glass)
    assert (hidden.volume_ml, hidden.unmeasured_percent) == (None, 100)
    assert "too dense" in hidden.withheld
    thick = replace(ct, acquisition=replace(ct.acquisition, slice_thickness_mm=3.0))
    assert measure_vessels(thick, mask, lobes, lesions).bv5_percent is None
