import csv
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from phantom import codes, rearranged
from random_volumes import KINDS, MIDWAY_CASES, SPACING_ZYX, WIDTHS, midway_case, random_volume
from scipy import ndimage

from pneumoct import CTVolume, Geometry, InputError, LabelMap
from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES
from pneumoct.radiomics import Settings, extract
from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.glcm import maximal_correlation
from pneumoct.radiomics.region import Region
from pneumoct.radiomics.zones import zone_tally

# Written by benchmarks/pyradiomics_peer.py from PyRadiomics 3.0.1.
REFERENCE = json.loads(Path(__file__).with_name("pyradiomics_values.json").read_text())
EVERYTHING = Settings(families=list(WIDTHS))

IBSI_NAMES = {
    "firstorder": "Q4LE Mean ECT3 Variance KE2A Skewness IPH6 Kurtosis Y12H Median 1GSF Minimum "
    "QG58 10Percentile 8DWT 90Percentile 84IY Maximum SALO InterquartileRange 2OJQ Range "
    "4FUA MeanAbsoluteDeviation 1128 RobustMeanAbsoluteDeviation N8CA Energy 5ZWQ RootMeanSquared "
    "TLU2 Entropy BJ5W Uniformity",
    "glcm": "GYBY MaximumProbability 60VM JointAverage UR99 SumSquares TU9B JointEntropy "
    "TF7R DifferenceAverage D3YU DifferenceVariance NTRS DifferenceEntropy ZGXS SumAverage OEEB "
    "ClusterTendency P6QZ SumEntropy 8ZQL JointEnergy ACUI Contrast 8S9J DifferenceAverage IB1Z "
    "Id NDRX Idn WF0Z Idm 1QCO Idmn E8JP InverseVariance NI2N Correlation QWB0 Autocorrelation "
    "DG8W ClusterTendency 7NFM ClusterShade AE86 ClusterProminence R8DG Imc1 JN9H Imc2",
    "glszm": "5QRC SmallAreaEmphasis 48P8 LargeAreaEmphasis XMSY LowGrayLevelZoneEmphasis "
    "5GN9 HighGrayLevelZoneEmphasis 5RAI SmallAreaLowGrayLevelEmphasis "
    "HW1V SmallAreaHighGrayLevelEmphasis YH51 LargeAreaLowGrayLevelEmphasis "
    "J17V LargeAreaHighGrayLevelEmphasis JNSA GrayLevelNonUniformity "
    "Y1RO GrayLevelNonUniformityNormalized 4JP3 SizeZoneNonUniformity "
    "VB3A SizeZoneNonUniformityNormalized P30P ZonePercentage BYLV GrayLevelVariance "
    "3NSA ZoneVariance GU8N ZoneEntropy",
}


def features_of(image, mask, settings=EVERYTHING, geometry=None, **options):
    geometry = geometry or Geometry.from_spacing(image.shape, SPACING_ZYX)
    return extract(
        CTVolume.from_array(image, geometry), LabelMap(mask, geometry), settings, **options
    )


def assert_equal_to_reference(found, case, *, rel):
    expected = dict(zip(REFERENCE["names"], REFERENCE["values"][case], strict=True))
    # Where the true value is 0, PyRadiomics returns the square root of its rounding error.
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=rel, abs=3e-8)


@pytest.mark.parametrize("case", [case for case in REFERENCE["values"] if case.startswith(KINDS)])
def test_random_volumes_equal_pyradiomics(case):
    kind, seed, *resampled = case.split("-")
    found = features_of(*random_volume(kind, int(seed)), resample=bool(resampled))
    assert_equal_to_reference(found, case, rel=1e-6)


@pytest.mark.parametrize("seed", range(MIDWAY_CASES))
def test_new_voxels_midway_between_old_ones_fall_as_in_pyradiomics(seed):
    image, mask, voxel_mm = midway_case(seed)
    found = extract(image, mask, Settings(voxel_mm, families=list(WIDTHS)))
    assert_equal_to_reference(found, f"midway-{seed}", rel=1e-6)


def test_resampled_real_lobe_equals_pyradiomics():
    found = extract(SAMPLE_CT, SAMPLE_LOBES, EVERYTHING, label=4)
    assert_equal_to_reference(found, "sample-middle-lobe-resampled", rel=1e-6)


def test_real_lung_crop_equals_pyradiomics(data, run, tmp_path):
    folder = data / "radiomics"
    run(
        "features",
        folder / "crop_ct.nii.gz",
        "--mask",
        folder / "crop_mask.nii.gz",
        "--no-resample",
        "-o",
        tmp_path / "a.csv",
    )
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    expected = json.loads((folder / "crop_pyradiomics.json").read_text())
    assert len(expected) == 138
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-6)


def test_ibsi_digital_phantom(request):
    if not os.environ.get("PNEUMOCT_DATA"):
        warnings.warn("THE IBSI PHANTOM WAS NOT CHECKED: PNEUMOCT_DATA is not set.", stacklevel=1)
    folder = request.getfixturevalue("data") / "radiomics/ibsi"
    settings = Settings(None, None, list(IBSI_NAMES), dict.fromkeys(IBSI_NAMES, (1,)))
    found = extract(folder / "phantom.nii.gz", folder / "mask.nii.gz", settings)
    found["firstorder_Kurtosis_1"] -= 3
    rows = csv.DictReader((folder / "reference.csv").read_text().splitlines())
    published = {
        r["ibsi_id"]: float(r["value"])
        for r in rows
        if r["aggregation"] in ("", "3D", "3D, averaged")
    }
    for family, text in IBSI_NAMES.items():
        for code, name in zip(text.split()[::2], text.split()[1::2], strict=True):
            assert float(f"{found[f'{family}_{name}_1']:.3g}") == published[code], name


@pytest.mark.parametrize("flat_axis", [None, 0, 1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_zones_equal_plain_labelling(seed, flat_axis):
    rng = np.random.default_rng(seed)
    levels = rng.integers(1, rng.integers(3, 14), rng.integers(1, 45, 3))
    levels[rng.random(levels.shape) < rng.random() * 0.6] = 0
    levels.flat[:2] = 1
    box = np.pad(levels, 1).astype(np.uint16).ravel()
    tally, sizes = zone_tally(Region.of(levels > 0), box, levels.max(), flat_axis)
    touching = np.ones((3, 3, 3))
    if flat_axis is not None:
        np.moveaxis(touching, flat_axis, 0)[[0, 2]] = 0
    expected = [
        (level, size)
        for level in range(1, levels.max() + 1)
        for size in np.bincount(ndimage.label(levels == level, touching)[0].ravel())[1:]
    ]
    found = [(n, sizes[m]) for n, m in np.argwhere(tally) for _ in range(int(tally[n, m]))]
    assert sorted(found) == sorted(expected)


def test_maximal_correlation_equals_the_full_decomposition():
    for seed in range(120):
        rng = np.random.default_rng(seed)
        gaps = np.abs(np.subtract.outer(*[np.arange(rng.integers(2, 9 if seed % 3 else 200))] * 2))
        means = [50 * np.exp(-gaps / 3), 0.05 + 0 * gaps, 9.0 * (gaps % 2), 5.0 * (gaps == 0)]
        joint = rng.poisson(means[seed % 4]) + (gaps == 1)
        joint = joint + joint.T * (seed % 5 > 0)
        roots = np.sqrt(np.outer(joint.sum(axis=1), joint.sum(axis=0)))
        matrix = joint / roots - roots / joint.sum()
        expected = np.linalg.norm(matrix, 2)
        shares, symmetric = joint / joint.sum(), seed % 5 > 0
        listed = np.tril(shares) if symmetric else shares
        cells = np.ascontiguousarray(np.argwhere(listed), np.uint16)
        margins = shares.sum(axis=1), shares.sum(axis=0)
        found = maximal_correlation(cells, listed[listed > 0], *margins, symmetric)
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-12), seed


@pytest.mark.parametrize("seed", range(4))
def test_features_do_not_depend_on_axis_order_or_on_which_widths_share_work(seed):
    image, mask = random_volume("fractional", seed)
    expected = features_of(image, mask, resample=False)
    order, geometry = (
        np.random.default_rng(seed).permutation(3),
        Geometry.from_spacing(image.shape, SPACING_ZYX),
    )
    (image, turned), (mask, _) = (
        rearranged(v, geometry, order, (seed % 3,)) for v in (image, mask)
    )
    alone = Settings(None, families=list(WIDTHS), bin_widths_hu={"glcm": [50]})
    found = features_of(image, mask, alone, turned)
    found = {name: value for name, value in found.items() if value is not None}
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-9)


def test_default_row_is_the_papers(phantom):
    found = extract(phantom.ct, phantom.mask(phantom.lungs), Settings(voxel_mm=4))
    counts = {
        f: sum(name.startswith(f) for name in found)
        for f in ("firstorder", "glcm", "glszm", "aeration")
    }
    assert counts == {"firstorder": 19, "glcm": 72, "glszm": 48, "aeration": 102}
    assert found["aeration_both_lungs_fit_centre_hu"] == pytest.approx(-860, abs=2)
    assert (found["age"], found["sex"]) == (None, None)
    assert Settings().voxel_mm == 1.15


def test_command_stores_its_settings_and_replaces_nothing(phantom_files, run, tmp_path):
    command = [
        "features",
        phantom_files[0],
        "--mask",
        phantom_files[2],
        "-o",
        output := tmp_path / "row.csv",
    ]
    run(
        *command,
        "--label",
        4,
        "--voxel-size",
        3,
        "--range",
        -900,
        0,
        "--families",
        "ngtdm,glcm",
        "--bin-width",
        10,
        "--bin-width",
        "glcm=7.5,20",
    )
    (row,) = csv.DictReader(output.read_text().splitlines())
    assert json.loads(row["settings"]) == {
        "voxel_mm": 3,
        "range_hu": [-900, 0],
        "families": ["glcm", "ngtdm"],
        "bin_widths_hu": {"glcm": [7.5, 20], "ngtdm": [10]},
        "region": "label 4",
        "label": 4,
    }
    assert float(row["glcm_Contrast_7.5"]) > float(row["glcm_Contrast_20"])
    assert "aeration_both_lungs_volume_ml" not in row
    assert "--overwrite" in run(*command, status=1).err
    run(*command, "--families", "shape", status=2)


def test_lung_features_get_the_checks_of_an_analysis(phantom):
    assert "thick_slices" in codes(extract(phantom.ct, phantom.mask(phantom.lungs), resample=False))
    with pytest.raises(InputError, match="upside down"):
        features_of(phantom.hu[::-1], phantom.lungs[::-1], geometry=phantom.geometry)


def test_mask_mostly_outside_the_range_is_noted(phantom):
    assert "voxels_out_of_range" in codes(
        extract(phantom.ct, phantom.mask(phantom.lungs), Settings(None, (-860, 0)))
    )


@pytest.mark.parametrize(
    ("settings", "label", "cause"),
    [
        (Settings(), 9, r"no label 9; it has 1, 2"),
        (Settings(None, (2000, 3000)), None, "fewer than two voxels"),
        (Settings(None, bin_widths_hu={"glcm": [0.01]}), None, "grey levels"),
        (Settings(0.1), None, "larger voxels"),
    ],
)
def test_impossible_requests_are_refused(phantom, settings, label, cause):
    with pytest.raises(InputError, match=cause):
        extract(phantom.ct, phantom.mask(phantom.lungs), settings, label=label)


def test_kernels_compile_where_nothing_can_be_cached():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)
    assert kernel(namespace["double"])(4) == 8
