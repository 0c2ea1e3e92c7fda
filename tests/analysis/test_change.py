"""Two scans of one patient: the bundled chest at half its resolution, on a simulated other day."""

import json
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import follow_ups
import numpy as np
import pytest
from follow_ups import Breath, ball, cropped, masks_of, measured, painted
from phantom import codes, make_phantom, rearranged
from scipy import ndimage
from scipy.spatial.transform import Rotation

import pneumoct
from pneumoct import CTVolume, Geometry, InputError
from pneumoct.analysis.change import TwoPatientsError, days_between, differing_identities
from pneumoct.followup.document import Difference, Regions, read_change
from pneumoct.followup.protocol import why_not_compared, with_protocol_figures
from pneumoct.followup.registration.transform import Spline
from pneumoct.followup.verdict import judged
from pneumoct.measure.trees.figures import AirwayFigures, LobeAirways
from pneumoct.results.change_folder import measure_change
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.images import DicomOrigin


@pytest.fixture(scope="module")
def earlier():
    return follow_ups.small_chest()


@pytest.fixture(scope="module")
def breath(earlier):
    return Breath.of(earlier, turn_degrees=(4, -3, 8))


@pytest.fixture(scope="module")
def later(earlier, breath):
    return follow_ups.breathed(earlier, breath)


@pytest.fixture(scope="module")
def unchanged(earlier, later):
    return measure_change(earlier, measured(*later))


def landmark_error_mm(change, breath):
    voxels = np.argwhere(change.after.segmentation.lungs)[::37]
    points_mm = change.after.ct.geometry.to_patient(voxels)
    return np.linalg.norm(change.earlier_positions(points_mm) - breath(points_mm), axis=1).mean()


def test_a_shallower_breath_is_followed_and_is_no_change(unchanged, breath):
    lungs = unchanged.lungs
    assert lungs.volume_ml.after < 0.72 * lungs.volume_ml.before
    assert landmark_error_mm(unchanged, breath) < 2
    assert unchanged.correspondence.spline.volume_ratios().min() > 0
    assert lungs.new_ml + lungs.resolved_ml < 0.02 * lungs.opacity_ml.after
    assert {lobe.verdict for lobe in unchanged.lobes.values()} == {"unchanged"}
    assert unchanged.verdict == "unchanged"
    assert codes(unchanged) == {"breath_differs"}
    assert {focus.course for focus in unchanged.foci} == {"unchanged"}
    # The breath has taken more from the largest focus than would count as shrinking.
    assert unchanged.foci[0].volume_ml.relative_percent < -25


def test_points_are_carried_back_to_where_they_came_from(unchanged):
    voxels = np.argwhere(unchanged.after.segmentation.lungs)[::37]
    points_mm = unchanged.after.ct.geometry.to_patient(voxels)
    back_mm = unchanged.correspondence.inverse(unchanged.earlier_positions(points_mm))
    assert np.linalg.norm(back_mm - points_mm, axis=1).max() < 1


def test_each_focus_is_followed_through_a_breath(earlier, breath):
    """In lungs that are otherwise clear. Each place has the earlier and the later balls' ml."""
    grid, masks = earlier.ct.geometry, masks_of(earlier)
    courses = {
        "new": ([], [3]),
        "gone": ([4], []),
        "grown": ([2], [6]),
        "shrunk": ([9], [2]),
        "unchanged": ([4], [4]),
    }
    places, taken = {}, masks["lesions"] > 0
    for number, course in enumerate(courses):
        places[course] = follow_ups.clear_place(grid, masks | {"lesions": taken}, 1 + number % 2)
        taken |= ball(grid, places[course], 40)

    def with_balls(moment):
        balls = [ball(grid, places[c], ml) for c, sizes in courses.items() for ml in sizes[moment]]
        return measured(*painted(earlier.ct, masks, np.any(balls, axis=0), 1))

    before, after = with_balls(0), measured(*follow_ups.breathed(with_balls(1), breath))
    change = measure_change(before, after)
    changed = {focus.course: focus for focus in change.foci[:4]}
    assert {focus.course for focus in change.foci[4:]} == {"unchanged"}
    for course, focus in changed.items():
        lay_mm = breath(np.array(focus.position_mm))
        assert lay_mm == pytest.approx(grid.to_patient(places[course]), abs=6)
        for ranks, scan, ml in (
            (focus.before, before, focus.volume_ml.before),
            (focus.after, after, focus.volume_ml.after),
        ):
            assert sum(scan.foci.rows()[rank - 1]["volume_ml"] for rank in ranks) == ml
    assert changed["grown"].rounded_solid_diameter_mm.change > 2
    for scan, ranks in ((before, "before"), (after, "after")):
        listed = sorted(rank for focus in change.foci for rank in getattr(focus, ranks))
        assert listed == list(range(1, scan.foci.count + 1))
    assert change.document.foci_summary.startswith("Foci: 1 new (1 rounded and solid), 1 grown")


def test_a_small_rounded_solid_focus_that_grows_is_worse(earlier):
    grid, masks = earlier.ct.geometry, masks_of(earlier)
    place = follow_ups.clear_place(grid, masks, Side.LEFT)
    small, large = (
        measured(*painted(earlier.ct, masks, ball(grid, place, ml), 1)) for ml in (1, 2.5)
    )
    change = measure_change(small, large)
    assert change.lungs.new_ml < min(lobe.noise_ml for lobe in change.lobes.values())
    assert re.fullmatch(
        r"Worse: a rounded solid focus has grown from 1\d to 1\d mm\.", change.summary
    )


def test_foci_that_merge_or_split_are_followed_together(earlier):
    grid, masks = earlier.ct.geometry, masks_of(earlier)
    place = follow_ups.clear_place(grid, masks, Side.LEFT)
    apart = ball(grid, np.add(place, (2, 0, 0)), 1.5) | ball(grid, place - (2, 0, 0), 1.5)
    two, one = (measured(*painted(earlier.ct, masks, at)) for at in (apart, ball(grid, place, 25)))
    merged, split = measure_change(two, one).foci[0], measure_change(one, two).foci[0]
    assert (merged.course, len(merged.before), len(merged.after)) == ("grown", 2, 1)
    assert (split.course, split.before, split.after) == ("shrunk", merged.after, merged.before)
    assert merged.volume_ml.before == pytest.approx(apart.sum() * grid.voxel_ml)


def with_trees(scan, branches, **acquisition):
    """The scan with figures of airways and of a band of the user's, and a header."""
    of_tree = {"volume_ml": 50.0, "length_mm": 12.0 * branches, "branches": branches}
    calibres = {f"{name}_diameter_mm": 15.0 for name in ("trachea", "right_main", "left_main")}
    lobes = {lobe.key: LobeAirways(**of_tree) for lobe in Lobe}
    airways = AirwayFigures(**of_tree, **calibres, generations=None, lobes=lobes)
    makers = scan.document.provenance.masks | {"airways": "network"}
    ct = replace(scan.ct, acquisition=replace(scan.ct.acquisition, **acquisition))
    return replace(scan, ct=ct).revised(airways=airways).with_provenance(masks=makers)


@pytest.mark.parametrize(
    ("header", "provenance", "of_density", "of_airways"),
    [
        ({}, {}, None, None),
        ({"kernel": "B70f"}, {}, "kernel", "kernel"),
        ({"slice_thickness_mm": 2.5}, {}, "slice thickness", "slice thickness"),
        ({"slice_thickness_mm": 1.4}, {}, None, "slice thickness"),
        ({"kernel": None}, {"noise_hu": 70}, "noise", "noise"),
        ({"kernel": None}, {"noise_hu": 30}, None, "noise"),
        ({}, {"masks": {"airways": "user"}}, None, "not made in the same way"),
        ({}, {"masks": {}}, None, "later scan was analysed without airways"),
    ],
)
def test_densities_and_trees_are_compared_only_within_one_protocol(
    unchanged, header, provenance, of_density, of_airways
):
    protocol = {"kernel": "B30f", "slice_thickness_mm": 1.0}
    before = with_trees(unchanged.before, 100, **protocol).with_provenance(noise_hu=20)
    after = with_trees(unchanged.after, 80, **protocol | header)
    after = after.with_provenance(**{"noise_hu": 22} | provenance)
    reasons = why_not_compared(before, after, whole=True)
    plain = unchanged.lungs.model_copy(update={"density": None})
    regions = Regions(plain, {"left": plain}, {"left_lower": plain})
    lungs, sides, lobes = with_protocol_figures(regions, before, after, reasons)
    assert "vessels" not in reasons
    assert (lungs.vessels, sides["left"].airways) == (None, None)
    if of_density:
        assert of_density in reasons["density"]
        assert lungs.density is lobes["left_lower"].density is None
    else:
        shares = (scan.sides["left"].density.haa_percent for scan in (before, after))
        assert sides["left"].density["haa_percent"] == Difference.of(*shares)
    if of_airways:
        assert of_airways in reasons["airways"]
        assert lungs.airways is lobes["left_lower"].airways is None
    else:
        assert (
            lungs.airways["branches"].change
            == lobes["left_lower"].airways["branches"].change
            == -20
        )
        assert "generations" not in lungs.airways


def test_new_resolved_and_consolidated_opacity_are_found_and_add_up(earlier, later, breath):
    ct, masks = later
    grid = ct.geometry
    focus = ball(grid, follow_ups.clear_place(grid, masks, Side.LEFT), 10)
    hardened = (masks["lobes"] == Lobe.RIGHT_UPPER) & (masks["lesions"] == 1)
    ct, masks = painted(*painted(ct, masks, focus, 0.25), hardened, 1)
    first = earlier.ct.geometry
    gone = ball(first, follow_ups.clear_place(first, masks_of(earlier), Side.RIGHT), 15)
    before = measured(*painted(earlier.ct, masks_of(earlier), gone))
    change = measure_change(before, measured(ct, masks), days=12)
    lungs = change.lungs
    assert landmark_error_mm(change, breath) < 2
    assert change.sides["left"].new_ml == pytest.approx(focus.sum() * grid.voxel_ml, rel=0.2)
    assert change.sides["right"].resolved_ml == pytest.approx(15 * 0.7, rel=0.25)
    hardened_ml = hardened.sum() * grid.voxel_ml
    assert change.lobes["right_upper"].consolidated_ml == pytest.approx(hardened_ml, rel=0.3)
    assert lungs.new_ml + lungs.persistent_ml == pytest.approx(lungs.opacity_ml.after)
    assert lungs.new_ml - lungs.resolved_ml + lungs.other_ml == pytest.approx(
        lungs.opacity_ml.change
    )
    counts = np.bincount(change.map.labels.ravel()) * grid.voxel_ml
    assert counts[1:] == pytest.approx([lungs.new_ml, lungs.resolved_ml, lungs.persistent_ml])
    assert sum(lobe.new_ml for lobe in change.lobes.values()) == pytest.approx(lungs.new_ml)
    assert change.summary.startswith("Worse after 12 days: ")


def test_a_focus_that_grows_by_a_thin_rim_is_worse_and_does_not_drag(earlier):
    grid, masks = earlier.ct.geometry, masks_of(earlier)
    place = follow_ups.clear_place(grid, masks, Side.LEFT)
    small, large = (
        measured(*painted(earlier.ct, masks, ball(grid, place, ml), 1)) for ml in (20, 32)
    )
    change = measure_change(small, large)
    assert change.lungs.new_ml == pytest.approx(change.lungs.opacity_ml.change, rel=0.2)
    assert change.verdict == "worse"


def test_a_mask_that_changes_on_the_same_tissue_counts_only_if_a_user_drew_it(earlier):
    grid, masks = earlier.ct.geometry, masks_of(earlier)
    extra = ball(grid, follow_ups.clear_place(grid, masks, Side.LEFT), 15)
    masks["lesions"] = np.maximum(masks["lesions"], extra)
    marked = measure_change(earlier, measured(earlier.ct, masks))
    assert (marked.lungs.new_ml, {focus.course for focus in marked.foci}) == (0, {"unchanged"})
    drawn = measure_change(earlier, measured(earlier.ct, masks, made_by="user"))
    assert drawn.lungs.new_ml == pytest.approx(extra.sum() * grid.voxel_ml, rel=0.1)
    assert drawn.foci[0].course == "new"
    assert "Only the later scan's lesion mask is the user's." in drawn.summary


def test_pose_axis_order_and_frame_of_reference_do_not_matter(earlier, later, unchanged):
    """The patient lies on one side, far along the table, in a file with its axes exchanged."""
    ct, masks = later
    hu, *labels = (np.rot90(volume, axes=(1, 2)) for volume in (ct.hu, *masks.values()))
    steps_mm = np.diag(np.take(ct.geometry.spacing_mm, (0, 2, 1)))[:, ::-1]
    grid = Geometry.from_steps(hu.shape, steps_mm, np.array([140.0, -75, 900]))
    stored, file_grid = rearranged(hu, grid, (2, 0, 1), (1,))
    labels = dict(zip(masks, map(np.ascontiguousarray, labels), strict=True))
    scan = measured(CTVolume.from_array(stored, file_grid), labels, turn_degrees=90)
    change = measure_change(earlier, scan)
    assert change.map.geometry.matches(file_grid)
    expected = rearranged(np.rot90(unchanged.map.labels, axes=(1, 2)), grid, (2, 0, 1), (1,))[0]
    assert np.count_nonzero(change.map.labels != expected) < 0.02 * np.count_nonzero(expected)
    assert change.document.alignment.matched_share > 0.95


def test_a_header_that_turns_the_whole_scan_does_not_matter(earlier, later, unchanged):
    ct, masks = later
    turn = Rotation.from_euler("zx", (35, 20), degrees=True).as_matrix()
    grid = Geometry.from_steps(ct.hu.shape, ct.geometry.steps_mm @ turn, np.zeros(3))
    change = measure_change(earlier, measured(CTVolume.from_array(ct.hu, grid), masks))
    assert vars(change.document.alignment) == pytest.approx(
        vars(unchanged.document.alignment), abs=0.01
    )


def test_opacity_outside_the_other_scan_is_neither_new_nor_resolved(earlier, later):
    upper = measured(*cropped(earlier.ct, masks_of(earlier), np.s_[24:, :, :]))
    change = measure_change(upper, measured(*later))
    lungs = change.lungs
    assert lungs.not_compared_ml > 20 * (lungs.new_ml + lungs.resolved_ml + 1)
    assert "partly_compared" in codes(change)
    assert not any(focus.has_changed for focus in change.foci)
    assert (lungs.density, bool(change.document.density_withheld)) == (None, True)
    assert (change.verdict, lungs.score.before, lungs.score.change) == ("withheld", None, None)
    assert change.summary == "No verdict: the earlier scan's score is withheld."


def test_fluid_in_place_of_opaque_lung_is_not_better(earlier, later, breath):
    ct, masks = later
    fluid = (masks["lobes"] == Lobe.RIGHT_LOWER) & ndimage.binary_dilation(
        masks["lesions"], iterations=2
    )
    ct = replace(ct, hu=np.where(fluid, 8, ct.hu).astype(np.int16))
    masks = {name: np.where(fluid, name == "pleura", mask) for name, mask in masks.items()}
    change = measure_change(earlier, measured(ct, masks))
    assert change.lungs.opacity_percent.change < -3
    assert landmark_error_mm(change, breath) < 2
    assert change.verdict == "worse"
    assert "the right effusion has grown" in change.summary


def test_an_effusion_that_one_scan_cuts_off_has_neither_shrunk_nor_grown(earlier):
    masks, grid = masks_of(earlier), earlier.ct.geometry
    areas = np.count_nonzero(masks["lungs"], axis=(1, 2))
    first = int(np.flatnonzero(areas > 0.3 * areas.max())[0])

    def with_fluid(slices):
        fluid = (masks["lungs"] == Side.LEFT)[first + 12] & (masks["lungs"] == 0)
        fluid[slices:] = False
        return masks | {"pleura": fluid.astype(np.uint8)}

    def short(filled):
        return measured(*cropped(earlier.ct, filled, np.s_[first:, :, :]))

    whole, cut = measured(earlier.ct, with_fluid(first + 12)), short(with_fluid(first + 12))
    outside_ml = with_fluid(first)["pleura"].sum() * grid.voxel_ml
    for change in (measure_change(whole, cut), measure_change(cut, whole)):
        assert abs(change.lungs.effusion_ml.change) == pytest.approx(outside_ml)
        assert change.lungs.covered_effusion_ml.change == pytest.approx(0, abs=0.1 * outside_ml)
        assert change.verdict == "unchanged"
        assert any("effusion lies outside" in note.message for note in change.notes)
    assert outside_ml > 100
    assert "effusion has shrunk" in measure_change(whole, short(masks)).summary


def test_a_patient_who_got_much_worse_is_not_refused(earlier, later):
    ct, masks = later
    change = measure_change(
        earlier, measured(*painted(ct, masks, masks["lobes"] != Lobe.LEFT_UPPER, 1))
    )
    assert change.lungs.new_ml > 0.9 * (change.lungs.opacity_ml.after - 500)
    assert change.verdict == "worse"


def test_a_change_throughout_one_lung_is_not_put_down_to_one_lobe(earlier):
    masks = masks_of(earlier)
    solid = measured(*painted(earlier.ct, masks, masks["lungs"] == Side.LEFT, 1))
    assert "is new (mostly in the left lung)" in measure_change(earlier, solid).summary


def test_two_changes_in_one_lobe_name_it_once(earlier):
    masks = masks_of(earlier)
    solid = measured(*painted(earlier.ct, masks, masks["lobes"] == Lobe.RIGHT_LOWER, 1))
    summary = measure_change(earlier, solid).summary
    assert re.search(r"is new and \d+ ml has grown denser \(mostly in the right lower", summary)


def test_a_removed_lobe_withholds_the_map_and_the_verdict(earlier):
    kept = earlier.segmentation.lobes != Lobe.RIGHT_MIDDLE
    masks = {name: mask * kept for name, mask in masks_of(earlier).items()}
    change = measure_change(earlier, measured(earlier.ct, masks))
    assert change.summary == (
        "No verdict: only one scan has a right middle lobe. "
        "This is one and the same scan, given twice."
    )
    assert change.map is None
    assert codes(change) == {"map_withheld"}


def test_another_chest_is_refused_or_compared_without_a_map(earlier):
    other = follow_ups.with_other_vessels(earlier)
    with pytest.raises(TwoPatientsError, match="chests do not match"):
        measure_change(earlier, other)
    change = measure_change(earlier, other, same_patient=True)
    assert (change.map, change.lungs.new_ml, change.foci) == (None, None, None)
    assert codes(change) == {"map_withheld", "patient_unconfirmed"}
    assert change.lobes["right_lower"].opacity_ml.change == pytest.approx(0)
    middle_mm = earlier.ct.geometry.to_patient(np.array(earlier.ct.hu.shape) / 2)
    assert change.correspondence(middle_mm) == pytest.approx(middle_mm, abs=1)
    with pytest.raises(InputError, match="could not be aligned"):
        change.earlier_positions([0, 0, 0])


def with_header(scan, patient_id="7", name="Doe^Jane", born="19700101", day=1):
    origin = DicomOrigin(
        Path(),
        (),
        patient_id=patient_id,
        patient_name=name,
        birth_date=born,
        study_moment=datetime(2020, 4, day),
    )
    return replace(scan, ct=replace(scan.ct, dicom=origin))


@pytest.fixture(scope="module")
def phantoms():
    scans = (make_phantom(seed) for seed in (0, 1))
    return [pneumoct.analyze(phantom.ct, **phantom.masks) for phantom in scans]


@pytest.mark.parametrize(
    ("header", "differing"),
    [
        ({"name": "JANE DOE"}, []),
        ({"name": "Roe^Jane"}, []),
        ({"patient_id": "8"}, []),
        ({"patient_id": "", "name": "", "born": ""}, []),
        ({"patient_id": "8", "name": "", "born": ""}, ["patient id"]),
        ({"name": "Roe^Ann", "born": ""}, ["name"]),
        ({"patient_id": "8", "name": "Roe^Ann"}, ["patient id", "name"]),
    ],
)
def test_headers_tell_two_patients(phantoms, header, differing):
    first, second = with_header(phantoms[0]), with_header(phantoms[1], **header)
    assert differing_identities(first.ct, second.ct) == differing
    if differing:
        with pytest.raises(TwoPatientsError, match="two patients") as refusal:
            measure_change(first, second)
        assert "Roe" not in str(refusal.value)


def test_dates_give_the_order_and_lungs_without_vessels_go_by_their_outline(phantoms):
    first, second = with_header(phantoms[0], day=20), with_header(phantoms[1], day=3)
    change = measure_change(first, second)
    assert (change.days, change.before, change.verdict) == (17, second, "unchanged")
    assert codes(change) == {"order_swapped", "patient_unconfirmed"}
    assert measure_change(second, first).to_dict()["lungs"] == change.to_dict()["lungs"]
    assert days_between(first.ct, with_header(phantoms[1], day=20).ct) is None
    assert measure_change(second, first, days=2).days == 2
    for days in (0, 2, 17):
        with pytest.raises(InputError, match="AFTER was made before BEFORE"):
            measure_change(first, second, days=days, same_patient=True)
    with pytest.raises(InputError, match="`days`"):
        measure_change(first, second, days=float("nan"))


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ({}, "better"),
        ({"new_ml": 12, "largest_new_ml": 12}, "mixed"),
        ({"denser_ml": 80}, "mixed"),
        ({"new_ml": 700}, "worse"),
        ({"effusion_ml": Difference.of(0, 300)}, "mixed"),
        ({"pneumothorax_ml": Difference.of(0, 300)}, "mixed"),
        ({"opacity_mass_percent": Difference.of(20, 40)}, "mixed"),
        ({"mass_g": Difference.of(800, 1100), "volume_ml": Difference.of(4000, 4000)}, "mixed"),
    ],
)
def test_any_sign_of_worsening_rules_out_better(unchanged, figures, verdict):
    lungs = unchanged.lungs.model_copy(update={"resolved_ml": 200} | figures)
    assert judged(lungs, []) == verdict


@pytest.mark.parametrize("seed", range(3))
def test_a_folded_spline_is_unfolded(seed):
    plain = Spline.affine(np.eye(4), (32, 40, 48), 8)
    noise = np.random.default_rng(seed).normal(0, 9, plain.knots.shape).astype(np.float32)
    folded = replace(plain, knots=plain.knots + noise)

    def determinants(spline):
        return np.linalg.det(
            np.stack(np.gradient(spline.positions(), axis=(1, 2, 3)), -1).swapaxes(0, 3)
        )

    assert determinants(folded).min() < 0 < determinants(folded.unfolded()).min()


def test_a_change_of_format_1_opens():
    stored = read_change(Path(__file__).parents[1] / "stored/change-1")
    assert (stored.verdict, stored.days, stored.after.severity.score) == ("mixed", 9, 7)
    assert stored.lobes["right_lower"].new_ml == pytest.approx(89, abs=0.5)
    assert (stored.foci, stored.lungs.density) == (None, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"format": "pneumoct-result"}, "not a comparison"),
        ({"format": "pneumoct-change", "format_version": 2}, "later version"),
        ({"format": "pneumoct-change", "format_version": 1}, "damaged"),
        ([], "damaged"),
    ],
)
def test_other_files_are_not_read_as_a_change(tmp_path, content, cause):
    (tmp_path / "change.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        read_change(tmp_path)
