"""A model gets features of the region that it was trained on, or refuses."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cohorts import QUICK, read_json, read_rows, write_rows
from phantom import save_nifti
from scipy import ndimage

from pneumoct import InputError, read_ct, read_mask
from pneumoct.classify.classifier import open_classifier
from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES
from pneumoct.errors import ModelError
from pneumoct.io.table import read_table
from pneumoct.radiomics import Settings, extract
from pneumoct.radiomics.scans.lungs import is_whole_lungs
from pneumoct.radiomics.scans.masks import mask_region
from pneumoct.studies.cohorts.columns import settings_of_rows

FIRST_ORDER = Settings(voxel_mm=None, families=["firstorder"])
OPTIONS = ("--no-resample", "--families", "firstorder")
FORMAT_1 = {key: value for key, value in FIRST_ORDER.to_dict().items() if key != "region"}


def test_only_both_whole_lungs_are_taken_for_the_lungs():
    ct = read_ct(SAMPLE_CT)
    lobes = ct.aligned(read_mask(SAMPLE_LOBES))
    lungs, slices = lobes > 0, np.arange(len(lobes))[:, None, None]
    patches = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=lobes.shape[1:]), 4) > 0
    masks = {
        "whole": lungs,
        "tight": ndimage.binary_erosion(lungs),
        "one lung": lobes > 2,
        "upper lobes": (lobes == 1) | (lobes == 3),
        "lower half": lungs & (slices < len(lobes) // 2),
        "patches": lungs & patches,
    }
    assert [name for name, mask in masks.items() if is_whole_lungs(ct, mask)] == ["whole", "tight"]


def test_named_segments_choose_the_region(phantom):
    def layer(labels, *names):
        return replace(phantom.mask(labels), names=dict(enumerate(names, 1)))

    body, lesion = layer(phantom.hu > -990, "BODY"), layer(phantom.lesions, "Lesion")
    layers = [body, layer(phantom.lungs > 0, "Lungs"), lesion]
    for label, region, expected, name in (
        (None, None, phantom.lungs > 0, "mask"),
        (None, "lesions", phantom.lesions > 0, "lesions"),
        ("LESION", None, phantom.lesions > 0, "label lesion"),
    ):
        found = mask_region(phantom.ct, layers, label, region)
        assert (found.name, np.array_equal(found.inside, expected)) == (name, True)
    with pytest.raises(InputError, match="Several segments"):
        mask_region(phantom.ct, layers, 1, None)
    with pytest.raises(InputError, match=r"Choose one with `label`.*BODY"):
        mask_region(phantom.ct, [body, layer(phantom.lesions, "Boost")], None, None)


def test_command_takes_a_folder_of_masks(phantom, phantom_files, run, tmp_path):
    (folder := tmp_path / "masks").mkdir()
    parts = {"lung_right": phantom.lobes > 2, "lung_left": np.isin(phantom.lobes, (1, 2))}
    for name, part in (parts | {"liver": phantom.hu > 400}).items():
        save_nifti(folder / f"{name}.nii.gz", part.astype(np.uint8), phantom.geometry)
    run("features", phantom_files[0], "--mask", folder, *OPTIONS, "-o", tmp_path / "row.csv")
    (row,) = read_rows(tmp_path / "row.csv")
    assert json.loads(row["settings"])["region"] == "lungs"
    assert float(row["firstorder_Mean_5"]) == pytest.approx(phantom.hu[phantom.lobes > 0].mean())


def varied_rows(features, count, prefix):
    """Rows like a real one, with a planted difference."""
    rng, row = np.random.default_rng(count), features.to_row()
    return [
        {"patient": f"{prefix}{n}", "label": ("flu", "covid")[n % 2]}
        | {
            k: v * rng.normal(1 + 0.1 * (n % 2), 0.05) if isinstance(v, float) else v
            for k, v in row.items()
        }
        for n in range(count)
    ]


def test_model_of_lesions_takes_only_rows_of_lesions(phantom, phantom_files, run, tmp_path):
    pytest.importorskip("optuna")
    scan, model, out = phantom_files[0], tmp_path / "model", ("-o", tmp_path / "out")
    lesions, lungs = (
        extract(phantom.ct, phantom.mask(m), FIRST_ORDER) for m in (phantom.lesions, phantom.lungs)
    )
    table = write_rows(tmp_path / "lesions.csv", varied_rows(lesions, 20, "a"))
    run("train", "radiomics", table, "-o", model, *QUICK, "--test-share", 0, "--folds", 2)
    run("features", scan, "--mask", phantom_files[4], *OPTIONS, "-o", tmp_path / "same.csv")
    run("predict", model, tmp_path / "same.csv", "-o", tmp_path / "answer.csv")
    assert read_rows(tmp_path / "answer.csv")[0]["probability"]

    scans = write_rows(
        tmp_path / "scans.csv", [{"patient": "b", "label": "flu", "path": scan.name}]
    )
    of_lungs = write_rows(tmp_path / "lungs.csv", varied_rows(lungs, 4, "c"))
    for command in (
        ("analyze", *phantom_files, "--model", model, *out),
        ("batch", scans, "--model", model, *out),
        *(("predict", model, given) for given in (scan, scans, of_lungs)),
        *(("evaluate", model, given, *out) for given in (scans, of_lungs)),
    ):
        assert "region 'mask', and these are of 'lungs'" in run(*command, status=1).err
    assert not (tmp_path / "out").exists()
    bare = write_rows(tmp_path / "bare.csv", [dict(lungs)])
    assert "no 'settings' column" in run("predict", model, bare, status=1).err

    *mixed, last = varied_rows(lesions, 21, "a")
    write_rows(table, [*mixed, last | {"settings": json.dumps(lungs.settings)}])
    assert (
        "line 22: these features are of the region 'lungs'"
        in run("train", "radiomics", table, *out, status=1).err
    )


@pytest.mark.parametrize(
    ("stored", "volume_ml", "aerated", "region"),
    [
        ({}, 900, False, "lungs"),
        ({"label": None}, 2500, True, "lungs"),
        ({"label": 1}, 4500, False, "lungs"),
        ({"label": None}, 600, True, "mask"),
        ({"label": 2}, 2000, False, "label 2"),
    ],
)
def test_region_of_a_row_of_format_1(tmp_path, stored, volume_ml, aerated, region):
    row = {
        "firstorder_TotalEnergy_5": 1000 * volume_ml * 800**2,
        "firstorder_RootMeanSquared_5": 800,
        "aeration_both_lungs_volume_ml": volume_ml if aerated else "",
        "settings": json.dumps(FORMAT_1 | stored),
    }
    table = read_table(write_rows(tmp_path / "row.csv", [row]), ["settings"])
    assert settings_of_rows(table).region == region


@pytest.mark.parametrize(
    ("volume_ml", "third_input", "stated", "takes_scans"),
    [
        (4500, "f2", {}, True),
        (2500, "aeration_both_lungs_volume_ml", {}, True),
        (2500, "f2", {"region": "lungs"}, True),
        (2500, "f2", {}, False),
    ],
)
def test_region_of_a_model_of_format_1(tmp_path, volume_ml, third_input, stated, takes_scans):
    model = shutil.copytree(Path(__file__).parents[1] / "stored/classifier-1", tmp_path / "model")
    card = read_json(model / "card.json") | {"extraction": FORMAT_1 | stated}
    card["inputs"]["names"][2:5] = (
        third_input,
        "firstorder_TotalEnergy_5",
        "firstorder_RootMeanSquared_5",
    )
    card["inputs"]["median"][3:5] = 1000 * volume_ml * 800**2, 800
    (model / "card.json").write_text(json.dumps(card))
    if takes_scans:
        assert open_classifier(model).scan_settings().to_dict() == FIRST_ORDER.to_dict()
    else:
        with pytest.raises(ModelError, match="too old to name the region"):
            open_classifier(model).require_scans()
