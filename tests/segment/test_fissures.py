import numpy as np
import pytest
from scipy import ndimage
from synthetic_lungs import synthetic_image

import pneumoct
from pneumoct.demo.simulation import SAMPLE_LOBES
from pneumoct.measure.overlap import dice
from pneumoct.measure.severity import measure_opacity, total_severity, with_ranges
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.models import shipped_network
from pneumoct.volume.anatomy import SIDE_OF_LOBE
from pneumoct.volume.geometry import bounding_box, reorient


@pytest.fixture(scope="module")
def true():
    """The bundled chest's lobes, and their spacing."""
    mask = pneumoct.read_mask(SAMPLE_LOBES)
    geometry = mask.geometry.to_canonical()
    labels = reorient(mask.labels, mask.geometry, geometry)
    return labels[bounding_box(labels, margin=2)], geometry.spacing_mm


def found(true, **image):
    lobes, spacing_mm = true
    hu = synthetic_image(lobes, spacing_mm, np.random.default_rng(0), **image) if image else None
    return find_lobes(shipped_network("lobes"), SIDE_OF_LOBE[lobes], spacing_mm, hu)


def test_boundaries_move_onto_visible_fissures(true):
    before, after = (
        min(dice(own.labels == lobe, true[0] == lobe) for lobe in range(1, 6))
        for own in (found(true), found(true, contrast_hu=60))
    )
    assert after > max(0.92, before + 0.03)


def test_gap_in_the_vessels_helps_but_does_not_count_as_seen(true):
    by_shape, by_gap = found(true), found(true, contrast_hu=0)
    assert set(by_gap.seen_percent.values()) == {0}
    assert np.sum(by_gap.labels != true[0]) < np.sum(by_shape.labels != true[0])


@pytest.mark.parametrize(("lung_hu", "noise_hu"), [(-860, 0), (-860, 40), (-300, 40)])
def test_without_any_sign_the_shape_decides(true, lung_hu, noise_hu):
    lungs = SIDE_OF_LOBE[true[0]]
    hu = np.random.default_rng(0).normal(np.where(lungs > 0, lung_hu, 30), noise_hu)
    blank = find_lobes(shipped_network("lobes"), lungs, true[1], hu)
    assert set(blank.seen_percent.values()) == {0}
    np.testing.assert_array_equal(blank.labels, found(true).labels)


def scored(lobes, lesions, spacing_mm):
    geometry = pneumoct.Geometry.from_spacing(lesions.shape, spacing_mm)
    _, by_lobe = measure_opacity(lesions, lobes.labels, lesions.view(np.uint8), geometry)
    shifts = [counts * geometry.voxel_ml for counts in lobes.shifted_counts(lesions)]
    return with_ranges(total_severity(by_lobe), by_lobe, shifts)


def test_only_an_opacity_near_an_unseen_fissure_widens_the_score(true):
    by_shape, seen = found(true), found(true, contrast_hu=80, missing_share=0)

    def beside_the_fissure(lobes, from_mm, to_mm):
        away = ndimage.distance_transform_edt(lobes.labels != 1, true[1])
        return (lobes.labels == 2) & (away > from_mm) & (away < to_mm)

    total, by_lobe = scored(by_shape, beside_the_fissure(by_shape, 5, 12), true[1])
    assert by_lobe["left_upper"].score == 0 < by_lobe["left_upper"].score_range[1]
    assert total.score_range[0] <= total.score < total.score_range[1]
    for lobes, from_mm in ((by_shape, 25), (seen, 6)):
        _, by_lobe = scored(lobes, beside_the_fissure(lobes, from_mm, from_mm + 7), true[1])
        assert by_lobe["left_upper"].score_range == [0, 0]


@pytest.mark.parametrize("seed", range(6))
def test_any_lungs_get_lobes_and_a_range_that_holds_the_score(seed):
    rng = np.random.default_rng(seed)
    shape, spacing_mm = rng.integers(1 + seed * 6, 45, 3), rng.uniform(0.3, 1 + 1.5 * seed, 3)
    lungs = (ndimage.gaussian_filter(rng.normal(size=shape), 3) > -0.02).astype(np.uint8)
    lungs[..., shape[2] // 2 :] *= 2
    lobes = find_lobes(shipped_network("lobes"), lungs, spacing_mm, rng.normal(-800, 60, shape))
    np.testing.assert_array_equal(SIDE_OF_LOBE[lobes.labels], lungs)
    total, by_lobe = scored(lobes, (lungs > 0) & (rng.random(shape) < 0.05), spacing_mm)
    # The whole can move no further than its lobes do, and no lobe can leave the scale.
    ranges = np.array([own.score_range for own in by_lobe.values() if own.score is not None])
    assert ranges[:, 0].sum() <= total.score_range[0]
    assert total.score_range[1] <= ranges[:, 1].sum() <= total.maximum
    for shifts in lobes.shifted_counts(np.zeros(lungs.shape, np.uint8)):
        # Moving a boundary passes voxels from lobe to lobe, and neither makes nor loses any.
        assert not shifts.sum(axis=1).any()
