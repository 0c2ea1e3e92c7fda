"""The density figures, each against a plain count of the scan's voxels, and a user's bands."""

import numpy as np
import pytest
from cohorts import read_json, read_rows
from phantom import codes, make_phantom

from pneumoct import CTVolume, InputError, analyze, analyze_scan, read_ct, read_mask, read_result
from pneumoct.measure.bands import Band, user_bands
from pneumoct.results.folder import ResultFolder
from pneumoct.results.remeasure import stored_masks

SHARES = {
    "laa_950": (-np.inf, -950),
    "laa_910": (-np.inf, -910),
    "laa_856": (-np.inf, -856),
    "haa": (-600, -250),
}
AERATION = {
    "over_inflated": (-1000, -900),
    "normally_aerated": (-900, -500),
    "poorly_aerated": (-500, -100),
    "non_aerated": (-100, 100),
}
# The first is called like a figure that every result has.
MINE = {"emphysema": (-1024, -960), "Calcium": (130, np.inf)}


def assert_plain_counts(result):
    hu, found, voxel_ml = result.ct.hu, result.segmentation, result.ct.geometry.voxel_ml
    lungs, stored = found.lungs > 0, result.to_dict()
    first, *_, last = np.flatnonzero(lungs.any(axis=(1, 2)))
    height = (np.arange(len(hu))[:, None, None] + 0.5 - first) / (last + 1 - first)
    regions = [(stored["lungs"], lungs)]
    regions += [(side, found.lungs == n) for n, side in enumerate(stored["sides"].values(), 1)]
    regions += [(lobe, found.lobes == n) for n, lobe in enumerate(stored["lobes"].values(), 1)]
    for n, third in enumerate(("lower", "middle", "upper")):
        regions.append((stored["thirds"][third], lungs & (np.floor(3 * height) == n)))
    for figures, mask in regions:
        values, expected = hu[mask].astype(float), {}
        for name, (low, high) in (SHARES | AERATION | MINE).items():
            within = values[(values >= low) & (values < high)]
            expected[f"{name}_percent"] = 100 * len(within) / len(values)
            if name not in SHARES:
                expected[f"{name}_ml"] = len(within) * voxel_ml
                expected[f"{name}_g"] = max(0, (1 + within / 1000).sum()) * voxel_ml
        perc15 = np.floor(np.percentile(values, 15, method="inverted_cdf"))
        expected["perc15_unfiltered_hu"] = perc15
        expected["perc15_adjusted_hu"] = (perc15 + 1000) * lungs.sum() * voxel_ml / 5000 - 1000
        assert figures["density"] == pytest.approx(expected)
        assert figures["volume_ml"] == pytest.approx(len(values) * voxel_ml)
        assert figures["opacity_percent"] == pytest.approx(100 * np.mean(found.lesions[mask] > 0))


@pytest.mark.parametrize(("seed", "kind"), [(1, "i2"), (2, "f4")])
def test_every_figure_is_a_plain_count(seed, kind):
    phantom, rng = make_phantom(seed), np.random.default_rng(seed)
    scattered = (phantom.lobes > 0) & (rng.random(phantom.hu.shape) < 0.3)
    hu = np.where(scattered, rng.uniform(-1060, 300, scattered.shape), phantom.hu).astype(kind)
    ct = CTVolume.from_array(hu, phantom.geometry)
    assert_plain_counts(result := analyze(ct, bands=MINE, **phantom.masks))
    both, density = result.rows()[-1], result.lungs.density
    assert both["band_emphysema_percent"] == density["emphysema_percent"] > 0
    assert both["emphysema_percent"] == result.lungs.emphysema_percent


def test_so_it_is_on_a_real_chest(chest, chest_result):
    assert_plain_counts(analyze(chest.ct, earlier=chest_result, bands=MINE))


def test_perc15_is_not_adjusted_by_the_volume_of_a_part(phantom):
    cut = {name: phantom.mask(np.roll(mask.labels, 9, 0)) for name, mask in phantom.masks.items()}
    ct = CTVolume.from_array(np.roll(phantom.hu, 9, 0), phantom.geometry)
    one = {"lobes": phantom.mask(phantom.lobes * (phantom.lobes > 2))}
    for result in (analyze(ct, **cut), analyze(phantom.ct, **phantom.masks | one)):
        assert result.lungs.density.perc15_unfiltered_hu < -860
        assert result.lungs.density.perc15_adjusted_hu is None
    absent = result.lobes["left_upper"].density
    assert (absent.laa_950_percent, absent.non_aerated_ml) == (None, 0)


def test_emphysema_withholds_wave_f_and_noise_is_noted(phantom, tmp_path):
    rng, hu = np.random.default_rng(0), phantom.hu.copy()
    holes = (phantom.lobes == 3) & (np.arange(hu.shape[2]) < 22)
    hu[holes] = rng.normal(-985, 10, holes.sum())
    result = analyze_scan(CTVolume.from_array(hu, phantom.geometry), tmp_path, **phantom.masks)
    assert {row["wave_f_percent"] for row in result.rows(zones=True)} == {None}
    assert "(WAVE.f) is withheld" in (tmp_path / "report.html").read_text()
    assert "noisy_image" not in codes(result)
    noisy = CTVolume.from_array(phantom.hu + rng.normal(0, 70, hu.shape), phantom.geometry)
    assert "noisy_image" in codes(analyze(noisy, **phantom.masks))


def test_bands_and_their_masks_outlast_a_correction(phantom, phantom_files, run, tmp_path):
    out, options = tmp_path / "out", ("--band", "ggo=-700:-300", "--save-bands")
    assert "ggo, -700 to -300 HU: 8.7%" in run("analyze", *phantom_files, *options, "-o", out).out
    assert [row["lobe"] for row in read_rows(out / "foci.csv")] == ["right_lower"]
    ct = read_ct(phantom_files[0])
    masks = {name: mask.copy() for name, mask in stored_masks(ct, read_result(out)).items()}
    for mask in masks.values():
        mask[:, :, :12] = 0
    ResultFolder(out).save(ct, masks)

    inside, hu = masks["lungs"] > 0, ct.hu
    ggo = inside & (hu >= -700) & (hu < -300)
    np.testing.assert_array_equal(ct.aligned(read_mask(out / "band-ggo.nii.gz")), ggo)
    aeration = np.digitize(hu, (-1000, -900, -500, -100, 100)) % 5 * inside
    np.testing.assert_array_equal(ct.aligned(read_mask(out / "aeration.nii.gz")), aeration)
    density = read_result(out).lungs.density
    assert density.ggo_percent == pytest.approx(100 * ggo.sum() / inside.sum())

    # A new command's bands take their place, and the correction stays.
    run("analyze", *phantom_files, "--band", "low=:-900", "-o", out)
    stored = read_json(out / "result.json")
    assert stored["provenance"]["settings"]["bands"] == {"low": [None, -900]}
    assert stored["lungs"]["density"]["low_ml"] == pytest.approx(
        np.count_nonzero(hu[inside] < -900) * ct.geometry.voxel_ml
    )
    assert not list(out.glob("band-*"))


def test_bands_are_read_as_people_type_them():
    typed = ["GGO = \u2212700 : \u2212300", "low=:-950.0", "dense=+100:inf"]
    expected = {"GGO": Band(-700, -300), "low": Band(None, -950), "dense": Band(100, None)}
    assert user_bands(typed) == user_bands(expected) == expected


@pytest.mark.parametrize(
    ("bands", "cause"),
    [
        ("-700:-300", "not NAME=LOW:HIGH"),
        ("a=-700,-300", "not NAME=LOW:HIGH"),
        ("../a=1:2", "cannot name"),
        ("=1:2", "cannot name"),
        ("HAA=-600:-200", "standard band of -600 to -250 HU"),
        (["a=1:2", "A=3:4"], "Two bands"),
        ("a=-300:-700", "lower end first"),
        ("a=5:5", "empty"),
        ("a=low:high", "whole numbers"),
        ("a=nan:3", "whole numbers"),
        ("a=-950.5:3", "whole numbers"),
        ({"a": (1, 2, 3)}, "whole numbers"),
        ({"a": "12"}, "whole numbers"),
        ({"a": 3}, "whole numbers"),
        ("a=:", "needs an end"),
        ("a=5000:6000", "needs an end"),
        ([f"a{n}=1:2" for n in range(33)], "limit"),
    ],
)
def test_a_faulty_band_is_refused_before_the_scan_is_read(bands, cause):
    with pytest.raises(InputError, match=cause):
        analyze("no such scan", bands=bands)
