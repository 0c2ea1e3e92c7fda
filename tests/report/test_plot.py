"""`pneumoct.plot`, the 3D picture behind it, and the choice of the slice to show first."""

import shutil

import numpy as np
import pytest
from matplotlib import pyplot
from phantom import SPACING_MM, rearranged, save_nifti

import pneumoct
from pneumoct import InputError, plot
from pneumoct.drawing import DisplayVolume, Layer
from pneumoct.report.surfaces import PIXEL_MM, Viewpoint, surface_picture
from pneumoct.volume.structures import AIRWAYS, LESIONS, LOBES


@pytest.fixture(scope="module")
def stored(phantom, tmp_path_factory):
    """Its scan's file has the axes in another order."""
    folder = tmp_path_factory.mktemp("plot")
    scan = save_nifti(folder / "ct.nii", *rearranged(phantom.hu, phantom.geometry, (2, 0, 1), [1]))
    fresh = pneumoct.analyze_scan(scan, folder / "out", bands=["mine=-600:-400"], **phantom.masks)
    return fresh, folder


@pytest.fixture
def result(stored):
    yield stored[0]
    pyplot.close("all")


def arrays(panel):
    return [np.asarray(image.get_array()) for image in panel.images]


def words(panel):
    return [text.get_text() for text in panel.texts]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize(
    ("plane", "sides"), [("axial", "RL"), ("Coronal", "RL"), ("sagittal", "AP")]
)
def test_a_slice_has_its_voxels_in_true_proportions_and_its_sides(result, phantom, plane, sides):
    axis = ["axial", "coronal", "sagittal"].index(plane.lower())
    (panel,) = plot(result, plane=plane, slice=20, window=(-500, 1000), overlays=[]).axes
    box = list(DisplayVolume.of(result.ct, result.segmentation).box)
    box[axis] = 19 if axis else len(phantom.hu) - 20
    expected = phantom.hu[tuple(box)][:: -1 if axis else 1]
    (hu,) = arrays(panel)
    np.testing.assert_array_equal(hu, expected)
    assert panel.images[0].get_clim() == (-1000, 0)
    panel.apply_aspect()
    height_mm, width_mm = np.delete(SPACING_MM, axis) * hu.shape
    assert panel.bbox.width / panel.bbox.height == pytest.approx(width_mm / height_mm)
    assert words(panel)[:2] == list(sides)
    assert words(panel)[2] == f"{plane.capitalize()} 20{', right lung' * (axis == 2)}"


def test_by_default_it_shows_disease_and_names_only_what_it_shows(result):
    for plane in ("axial", "coronal", "sagittal"):
        figure = plot(result, plane=plane)
        assert {"Ground glass", "Right lower lobe"} <= set(legend(figure))
        assert "Consolidation" not in legend(figure)
    assert not plot(result, legend=False).legends
    assert not plot(result, slice=1).legends


def test_a_montage_of_a_band_holds_the_share_that_was_measured(result, phantom):
    figure = plot(result, montage=64, overlays="mine")
    numbers = [int(words(panel)[2].split()[1]) for panel in figure.axes]
    assert numbers == sorted(len(phantom.hu) - np.flatnonzero(phantom.lobes.any(axis=(1, 2))))
    coloured = sum(np.count_nonzero(arrays(panel)[1][..., 3]) for panel in figure.axes)
    share = 100 * coloured / np.count_nonzero(phantom.lobes)
    assert share == pytest.approx(result.lungs.density["mine_percent"])
    assert legend(figure) == ["mine (\u2212600 to \u2212400 HU)"]


def test_a_folder_gives_the_picture_of_the_fresh_result(result, stored, tmp_path, monkeypatch):
    _, folder = stored
    options = {"plane": "coronal", "overlays": ["opacities", "LAA-856"]}
    expected = arrays(plot(result, **options).axes[0])
    np.testing.assert_equal(arrays(plot(folder / "out", **options).axes[0]), expected)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    copy = pneumoct.read_result(shutil.copytree(folder / "out", tmp_path / "copy"))
    with pytest.raises(InputError, match="Give it as `scan`"):
        plot(copy)
    in_3d = (plot(one, plane="3d", overlays="lesions").axes[0] for one in (copy, result))
    np.testing.assert_equal(*map(arrays, in_3d))
    for scan in (folder / "ct.nii", result.ct):
        np.testing.assert_equal(arrays(plot(copy, scan=scan, **options).axes[0]), expected)
    with pytest.raises(InputError, match="not the scan"):
        plot(copy, scan=pneumoct.CTVolume.from_array(result.ct.hu + 9, result.ct.geometry))


def test_it_draws_into_the_axes_that_it_is_given(result):
    figure, (left, right) = pyplot.subplots(1, 2)
    assert plot(result, plane="3D", view="back", overlays="lesions", ax=right) is figure
    assert not left.images
    assert [text.get_text() for text in right.get_legend().texts] == ["Ground glass"]
    assert {text.get_text(): text.xy[0] for text in right.texts}["R"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plane": "oblique"}, "Choose from 'axial'"),
        ({"slice": 0}, "numbered from 1 to 36"),
        ({"slice": [3, 2.5]}, "no axial `slice` 2.5"),
        ({"slice": "12"}, "no axial `slice` '12'"),
        ({"slice": []}, "nothing to show"),
        ({"slice": 3, "montage": 4}, "either"),
        ({"montage": True}, "number of slices"),
        ({"montage": 10**9}, "at most 64"),
        ({"window": "bone"}, "'lung', 'soft tissue'"),
        ({"window": (-600, 0)}, "width above 0"),
        ({"overlays": "airways"}, "has no airways"),
        ({"overlays": ["lobes", 3]}, "cannot be 3"),
        ({"view": "left"}, "`view` has no effect"),
        ({"plane": "3d", "slice": 3}, "`slice` has no effect"),
        ({"plane": "3d", "view": (0, np.nan)}, "`view` cannot be"),
        ({"plane": "3d", "overlays": "haa"}, "cannot be shown in 3D"),
        ({"plane": "3d", "overlays": "pleura"}, "nothing to show"),
        ({"scan": "ct.nii"}, "`scan` has no effect"),
        ({"ax": [1]}, "one Matplotlib Axes"),
    ],
)
def test_a_wrong_option_is_refused_before_a_figure_is_made(result, options, message):
    with pytest.raises(InputError, match=message):
        plot(result, **options)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("seed", range(4))
def test_balls_lie_in_3d_where_they_should_and_are_as_large(seed):
    random = np.random.default_rng(seed)
    spacing_mm = random.uniform(0.7, 2.0, 3)
    viewpoint = Viewpoint(random.uniform(-180, 180), random.uniform(-90, 90))
    right, up, _ = viewpoint.axes
    places = np.moveaxis(np.indices(np.ceil(70 / spacing_mm).astype(int)), 0, -1) * spacing_mm
    apart_mm = np.array([26, 14])
    centres = 35 + np.outer((-0.5, 0.5), apart_mm[0] * right + apart_mm[1] * up)
    kinds, tree = (np.linalg.norm(places - one, axis=-1) < 10 for one in centres)
    layers = [Layer.of(LESIONS, kinds * np.uint8(2)), Layer.of(AIRWAYS, tree.astype(np.uint8))]
    red, _, blue = np.moveaxis(surface_picture(layers, spacing_mm, viewpoint).astype(int), -1, 0)
    discs = [np.argwhere(excess > 30) * PIXEL_MM for excess in (red - blue, blue - red)]
    down_mm, across_mm = discs[1].mean(axis=0) - discs[0].mean(axis=0)
    assert (across_mm, -down_mm) == pytest.approx(apart_mm, abs=0.7)
    for disc in discs:
        assert np.sqrt(len(disc) / np.pi) * PIXEL_MM == pytest.approx(10, abs=1)


def test_the_viewer_goes_from_the_front_to_the_left_and_the_nearer_hides_the_farther():
    # The axes run to the head, the back and the left.
    np.testing.assert_allclose(Viewpoint().axes, [[0, 0, 1], [1, 0, 0], [0, -1, 0]], atol=1e-9)
    np.testing.assert_allclose(Viewpoint(90).axes[2], [0, 0, 1], atol=1e-9)
    np.testing.assert_allclose(Viewpoint(0, 90).axes[2], [1, 0, 0], atol=1e-9)
    kinds = np.zeros((10, 25, 10), np.uint8)
    kinds[:, :10], kinds[:, 15:] = 1, 2
    for azimuth, part in zip((0, 180), LESIONS.parts, strict=True):
        picture = surface_picture([Layer.of(LESIONS, kinds)], (2, 2, 2), Viewpoint(azimuth))
        middle = picture[picture.shape[0] // 2, picture.shape[1] // 2]
        assert middle.tolist() == pytest.approx(part.colour, abs=30)


@pytest.mark.parametrize("step_mm", [1.0, 2.5, 5.0])
def test_a_small_focus_is_shown_before_wide_partial_volume_at_the_lungs_ends(step_mm):
    z, y, x = np.meshgrid(np.arange(0, 200, step_mm), *[np.arange(-100, 100, 2)] * 2, indexing="ij")
    above_dome = z - (50 - (x**2 + y**2) / 250)
    lungs = (above_dome > 0) & (z < 180) & (x**2 + y**2 < 90**2)
    focus = (z - 120) ** 2 + (y - 30) ** 2 + (x + 40) ** 2 < 6**2
    lesions = lungs & ((above_dome < 6) | (z > 174) | focus)
    layers = [Layer.of(LOBES, lungs.view(np.uint8)), Layer.of(LESIONS, lesions.view(np.uint8))]
    volume = DisplayVolume.around(np.zeros(z.shape, np.int16), (step_mm, 2, 2), layers)
    assert focus[volume.in_scan(volume.key_voxel)]
