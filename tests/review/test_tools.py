"""What each tool does to the masks."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from pydantic import TypeAdapter
from reviews import IN_CLEAR_LEFT_LUNG, IN_LEFT_WALL, IN_LESION, dab, removal
from scipy import ndimage

from pneumoct import InputError
from pneumoct.measure.overlap import dice
from pneumoct.measure.severity import measure_opacity, total_severity
from pneumoct.review.codes import CODE_COUNT, LABELS, packed, unpacked, with_labels
from pneumoct.review.growing import REACHES
from pneumoct.review.history import History
from pneumoct.review.messages import live_figures, side_letters
from pneumoct.review.selections import (
    between_slices,
    box_of_members,
    connected_piece,
    under_stroke,
    within_outline,
)
from pneumoct.review.tools import PAINTS, Canvas, Tool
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
    def apply(edit, hu=phantom.hu):
        canvas = Canvas(replace(phantom, hu=hu).ct, history, (), lambda: history.saved.codes)
        history.apply(TOOL.validate_python(edit).step(canvas), "edit")
        return unpacked(history.codes, LABELS)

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
    assert history.digest == history.saved.digest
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
        use({"tool": "fissure", "fissure": "right_oblique", "point": IN_CLEAR_LEFT_LUNG})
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


def test_each_code_is_one_set_of_labels():
    codes = np.arange(CODE_COUNT, dtype=np.uint8)
    np.testing.assert_array_equal(with_labels(0 * codes, LABELS), codes)
    volume = codes.reshape(2, 9, 10)
    np.testing.assert_array_equal(packed(unpacked(volume, LABELS)), volume)


def test_airways_and_vessels_are_edited_without_touching_another_mask(use, phantom):
    use(dab(IN_LESION, "vessel", 12))
    assert use(dab(IN_LEFT_WALL, "central_airway", 8))["airways"][IN_LEFT_WALL] == 1
    assert set(use(removal(IN_LEFT_WALL, paint="peripheral_airway"))["airways"].flat) == {0, 2}
    masks = use(eraser(IN_LESION) | {"structures": ["vessels"]})
    assert not masks["vessels"].any()
    for name in ("lobes", "lesions"):
        np.testing.assert_array_equal(masks[name], getattr(phantom, name))
    use(dab(IN_LESION, "vessel", 12))
    masks = use(removal(IN_LESION))
    assert (masks["lesions"][IN_LESION], masks["vessels"][IN_LESION]) == (0, 1)


def eraser(voxel, radius_mm=40):
    return {"tool": "eraser", "axis": 0, "points": [voxel], "radius_mm": radius_mm}


def test_the_effusion_brush_keeps_off_aerated_lung_and_its_vessels(use, phantom):
    hu = phantom.hu.copy()
    hu[IN_CLEAR_LEFT_LUNG] = 40
    use(dab(IN_CLEAR_LEFT_LUNG, "effusion"), hu)
    masks = use(dab(IN_LEFT_WALL, "effusion", 30), hu)
    np.testing.assert_array_equal(masks["lobes"], phantom.lobes)
    assert masks["pleura"][IN_LEFT_WALL]
    assert phantom.hu[masks["pleura"] > 0].min() > -300


@pytest.mark.parametrize("wipe", [eraser, removal])
@pytest.mark.parametrize("saved", [False, True])
def test_wiping_pleura_brings_back_the_lung_that_it_covered(use, history, phantom, wipe, saved):
    drawn = use(dab(IN_LESION, "effusion", 30, off_aerated_lung=False))
    assert not drawn["lungs"][IN_LESION]
    if saved:
        history.undoable.clear()
    masks = use(wipe(IN_LESION))
    np.testing.assert_array_equal(masks["lobes"], phantom.lobes)
    covered = drawn["pleura"] > 0
    np.testing.assert_array_equal(masks["lesions"][covered], phantom.lesions[covered])
    assert not masks["pleura"].any()


def test_the_networks_free_air_becomes_lung_and_its_fluid_does_not(use, history, phantom):
    use(dab(IN_CLEAR_LEFT_LUNG, "pneumothorax", 12))
    use(dab(IN_LEFT_WALL, "effusion", 6))
    history.saved, history.undoable = history.snapshot(), []
    assert use({"tool": "no_free_air"})["pleura"].max() == 1
    masks = use(eraser(IN_LEFT_WALL))
    np.testing.assert_array_equal(masks["lungs"], phantom.lungs)


@pytest.mark.parametrize("seed", range(6))
def test_an_outline_takes_the_voxels_that_it_goes_around(seed):
    rng, shape, axis = np.random.default_rng(seed), (14, 20, 17), seed % 3
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))[:: 1 if seed % 2 else -1]
    line = 7 + rng.uniform(2, 12, (12, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    # A hand goes on past where it began.
    points = np.insert(np.vstack([line, line[:3]]), axis, 5, axis=1)
    found = np.zeros(shape, bool)
    found.put(
        within_outline(shape, axis, np.vstack([points, points[1::-1]])).flat_indices(shape), 1
    )
    plane = found.take(5, axis)
    wanted = Polygon(line).contains_points(np.argwhere(np.ones_like(plane)))
    np.testing.assert_array_equal(plane.ravel(), wanted)
    assert found.sum() == plane.sum() > 0


def test_a_fill_follows_a_thin_crescent_and_joins_no_distant_shapes():
    rows, columns = np.indices((70, 140))

    def crescent(row):
        return (abs(np.hypot(rows - row, columns - 35) - 25) < 2) & (rows > row + 10)

    far = np.hypot(rows - 30, columns - 120) < 6
    filled = between_slices({0: crescent(20), 3: far, 8: crescent(28), 5: far}, (1, 1))
    assert sorted(filled) == list(range(1, 8))
    for index, shape in filled.items():
        assert dice(shape, crescent(20 + index) | (far & (index == 4))) > 0.95


@pytest.mark.parametrize("axis", range(3))
def test_a_fill_paints_between_the_drawn_slices_and_goes_on_from_there(use, axis):
    def draw(offset):
        voxel = np.add(IN_CLEAR_LEFT_LUNG, offset * np.eye(3, dtype=int)[axis]).tolist()
        use(dab(voxel, "consolidation", 12, axis=axis, flat=True))

    def filled():
        lesions = use({"tool": "fill", "paint": "consolidation"})["lesions"]
        areas = np.moveaxis(lesions == 2, axis, 0).sum(axis=(1, 2))
        assert len(set(areas[areas > 0])) == 1
        return (np.flatnonzero(areas) - IN_CLEAR_LEFT_LUNG[axis]).tolist()

    draw(-3)
    with pytest.raises(InputError, match="two or more slices"):
        filled()
    draw(0)
    assert filled() == [-3, -2, -1, 0]
    draw(4)
    assert filled() == list(range(-3, 5))


def grow(voxel, finding="opacity", **options):
    return {"tool": "grow", "point": voxel, "finding": finding} | options


def test_a_click_grows_a_missed_opacity_and_a_longer_reach_takes_more(use, history, phantom):
    use(removal(IN_LESION))
    assert dice(use(grow(IN_LESION))["lesions"] == 1, phantom.lesions > 0) > 0.85
    before = np.zeros(phantom.hu.shape, bool)
    for reach in (0, 8, 16, len(REACHES) - 1):
        history.apply(history.undoable[-1], "undo")
        masks = use(grow(IN_LESION, reach=reach))
        now = masks["lesions"] > 0
        assert now[before].all()
        assert now.sum() > before.sum()
        assert set(masks["lungs"][now]) == {1}
        before = now
    np.testing.assert_array_equal(masks["lobes"], phantom.lobes)


@pytest.mark.parametrize(("finding", "density"), [("effusion", 5), ("pneumothorax", -1000)])
def test_a_click_grows_pleura_that_was_taken_for_lung(use, phantom, finding, density):
    pleura = (phantom.lungs == 2) & (np.indices(phantom.hu.shape)[1] > 32)
    hu = np.where(pleura, density, np.where(phantom.hu > -100, phantom.hu + 50, phantom.hu))
    assert dice(use(grow((14, 36, 48), finding), hu)["pleura"] > 0, pleura) > 0.8
    with pytest.raises(InputError, match="air at that point"):
        use(grow(IN_LESION, finding), hu)
