"""What each tool does to the masks."""

import numpy as np
import pytest
from pydantic import TypeAdapter
from reviews import IN_CLEAR_LEFT_LUNG, IN_LEFT_WALL, IN_LESION, dab, removal
from scipy import ndimage

from pneumoct import InputError
from pneumoct.measure.overlap import dice
from pneumoct.measure.severity import measure_opacity, total_severity
from pneumoct.review.codes import History, packed, unpacked
from pneumoct.review.routes import live_figures, side_letters
from pneumoct.review.tools import PAINTS, Tool, box_of_members, connected_piece, under_stroke
from pneumoct.segment.lobes.fissure_clicks import FISSURES, refit_fissure
from pneumoct.segment.upright import Upright
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe
from pneumoct.volume.geometry import bounding_box

TOOL = TypeAdapter(Tool)


@pytest.fixture
def history(phantom):
    return History(packed({name: mask.labels for name, mask in phantom.masks.items()}))


@pytest.fixture
def use(phantom, history):
    def apply(edit):
        change = TOOL.validate_python(edit).change(phantom.ct, history.codes)
        history.apply(change.where_it_alters(history.codes), "edit")
        return unpacked(history.codes)

    return apply


@pytest.mark.parametrize("seed", range(12))
def test_a_stroke_takes_the_voxels_within_its_radius_in_millimetres(seed):
    rng, shape, axis = np.random.default_rng(seed), (14, 20, 17), seed % 3
    spacing, radius, flat = rng.uniform(0.5, 3, 3), rng.uniform(3, 8), seed % 4 == 0
    points = rng.uniform(-3, np.add(shape, 3), (3, 3))
    points[:, axis] = index = rng.integers(shape[axis])
    found = np.zeros(shape, bool)
    found.put(
        under_stroke(shape, spacing, axis, points, radius, flat=flat).flat_indices(shape), True
    )

    path = np.concatenate([np.linspace(a, b, 300) for a, b in (points[:2], points[1:])])
    voxels = np.moveaxis(np.indices(shape), 0, -1)
    away = np.linalg.norm((voxels[..., None, :] - path) * spacing, axis=-1).min(axis=-1)
    away[flat & (voxels[..., axis] != index)] = np.inf
    assert found[away < radius].all()
    assert not found[away > radius + 0.05].any()


def test_the_smallest_brush_takes_one_voxel_and_none_outside_the_scan(use, phantom):
    tiny = use(dab(np.add(IN_CLEAR_LEFT_LUNG, (0, 0.4, 0.4)).tolist(), radius_mm=0.5))
    assert np.argwhere(tiny["lesions"] != phantom.lesions).tolist() == [list(IN_CLEAR_LEFT_LUNG)]
    assert (use(dab((5, -500, 900)))["lesions"] == tiny["lesions"]).all()


def test_a_brush_keeps_to_its_range_of_hu_and_to_the_lungs(use, phantom):
    masks = use(dab(IN_LESION, "consolidation", 40, range_hu=(-700, None), inside_lungs=True))
    painted = masks["lesions"] == 2
    assert painted.sum() > 100
    assert not (painted & (phantom.lesions == 0)).any()
    np.testing.assert_array_equal(masks["lobes"], phantom.lobes)


def test_opacity_that_is_painted_outside_becomes_lung_of_the_nearest_side(use):
    masks = use(dab(IN_LEFT_WALL, "consolidation", 8))
    assert (masks["lesions"][IN_LEFT_WALL], masks["lungs"][IN_LEFT_WALL]) == (2, 2)


def test_the_eraser_leaves_clear_lung_and_spares_what_is_hidden(use, phantom):
    use(dab(IN_LEFT_WALL, "effusion", 6))
    everywhere = {"tool": "eraser", "axis": 0, "radius_mm": 40, "structures": ["lesions"]}
    masks = use(everywhere | {"points": [(16, 36, 17), (16, 26, 58)]})
    assert (masks["lesions"][IN_LESION], masks["pleura"][IN_LEFT_WALL]) == (0, 1)
    assert masks["lobes"][IN_LESION] == phantom.lobes[IN_LESION]


@pytest.mark.parametrize(
    ("paint", "lobe", "lesion", "pleura"),
    [(None, 5, 0, 0), ("consolidation", 5, 2, 0), ("effusion", 0, 0, 1), ("not_lung", 0, 0, 0)],
)
def test_one_click_changes_a_whole_piece_and_no_other(use, phantom, paint, lobe, lesion, pleura):
    use(dab(IN_CLEAR_LEFT_LUNG))
    masks, piece = use(removal(IN_LESION, paint=paint)), phantom.lesions > 0
    for name, label in (("lobes", lobe), ("lesions", lesion), ("pleura", pleura)):
        assert set(masks[name][piece]) == {label}
    assert masks["lesions"][IN_CLEAR_LEFT_LUNG] == 1


def test_a_piece_may_be_of_one_kind_or_a_stray_of_lung_but_not_the_lung_itself(use):
    before = use(dab(IN_LESION, "consolidation", 8))["lesions"]
    after = use(removal(IN_LESION, one_kind=True))["lesions"]
    np.testing.assert_array_equal(after, before * (before == 1))
    corner = (1, 1, 62)
    assert use(dab(corner, "clear_lung", 6))["lungs"][corner] == 2
    assert use(removal(corner))["lungs"][corner] == 0
    for voxel, cause in (
        (IN_CLEAR_LEFT_LUNG, "lung itself"),
        (corner, "Nothing"),
        ((0, 0, 99), "outside"),
    ):
        with pytest.raises(InputError, match=cause):
            use(removal(voxel))


@pytest.mark.parametrize("seed", range(4))
def test_a_piece_is_followed_however_far_it_winds(seed):
    marked = np.random.default_rng(seed).random((9, 20, 31)) < 0.08 + 0.02 * seed
    pieces = ndimage.label(marked, np.ones((3, 3, 3)))[0]
    largest = pieces == np.bincount(pieces[marked]).argmax()
    found = connected_piece(marked.view(np.uint8), tuple(np.argwhere(largest)[7]), [False, True])
    np.testing.assert_array_equal(found, np.flatnonzero(largest))


def test_any_edits_keep_the_masks_consistent_and_the_live_figures_true(use, history, phantom):
    rng = np.random.default_rng(0)
    for paint in rng.choice(list(PAINTS), 30):
        masks = use(dab(rng.integers(phantom.hu.shape).tolist(), paint, rng.uniform(5, 40)))
    assert not (masks["lesions"] * (masks["lobes"] == 0)).any()
    assert not (masks["pleura"] * masks["lobes"]).any()
    both, lobes = measure_opacity(phantom.hu, masks["lobes"], masks["lesions"], phantom.geometry)
    live = live_figures(history.counts, phantom.geometry.voxel_ml, withheld=False)
    assert live["lungs"]["score"] == total_severity(lobes).score
    for row in (*live["lobes"], live["lungs"]):
        measured = lobes[row["label"].key] if "label" in row else both
        for name in ("volume_ml", "opacity_percent", "consolidation_percent"):
            assert row[name] == pytest.approx(getattr(measured, name))
    while history.undoable:
        history.apply(history.undoable[-1], "undo")
    assert history.unsaved == 0
    np.testing.assert_array_equal(unpacked(history.codes)["lobes"], phantom.lobes)
    while history.redoable:
        history.apply(history.redoable[-1], "redo")
    np.testing.assert_array_equal(unpacked(history.codes)["lesions"], masks["lesions"])


@pytest.mark.parametrize("name", FISSURES)
def test_five_clicks_bring_a_fissure_back(chest, name):
    fissure, true, spacing_mm = FISSURES[name], chest.lobes[:, ::2, ::2], (7.5, 2.4, 2.4)
    below, above = true == fissure.below, np.isin(true, fissure.above)
    raised = above & (ndimage.distance_transform_edt(~below, spacing_mm) < 16)
    wrong = np.where(raised, np.uint8(fissure.below), true)
    points = np.argwhere(below[:-1] & above[1:]) + np.array([0.5, 0, 0])
    clicks = points[np.random.default_rng(1).choice(len(points), 5)]
    refitted = refit_fissure(wrong, spacing_mm, fissure, clicks)
    errors = [1 - dice(own == fissure.below, below) for own in (wrong, refitted)]
    assert errors[1] < 0.5 * errors[0]
    np.testing.assert_array_equal(SIDE_OF_LOBE[refitted], SIDE_OF_LOBE[true])
    assert (refitted == true)[~(below | above)].all()


def test_a_fissure_needs_its_own_lung_and_both_its_lobes(use, phantom):
    with pytest.raises(InputError, match="inside the right lung"):
        use({"tool": "fissure", "fissure": "right_oblique", "points": [IN_CLEAR_LEFT_LUNG]})
    two_lobes = np.where(phantom.lobes == Lobe.RIGHT_MIDDLE, np.uint8(3), phantom.lobes)
    with pytest.raises(InputError, match="No two lobes meet"):
        refit_fissure(two_lobes, (7, 4, 5), FISSURES["right_horizontal"], np.array([IN_LESION]))


@pytest.mark.parametrize("degrees", [0, 90, -90, 180, 100])
def test_the_letters_follow_a_patient_who_lay_on_one_side(phantom, degrees):
    upright = Upright(phantom.geometry, degrees)
    _, rows, columns = np.indices(upright.geometry.shape)
    for letter, half in (("L", columns > columns.mean()), ("P", rows > rows.mean())):
        offset = np.argwhere(upright.back(half)).mean(axis=0) / phantom.hu.shape - 0.5
        axis = np.abs(offset).argmax()
        assert side_letters(degrees)[axis][int(offset[axis] > 0)] == letter


@pytest.mark.parametrize("seed", range(5))
def test_the_box_of_some_codes_is_the_smallest_around_them(seed):
    random, codes = np.random.default_rng(seed), np.zeros((9, 14, 11), np.uint8)
    codes.put(random.choice(codes.size, 12, replace=False), np.arange(12) % 4)
    members = np.array([False, True, False, True])
    assert box_of_members(codes, members) == bounding_box(members[codes])
