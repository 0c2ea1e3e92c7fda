import json
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pypdf
import pytest
from phantom import save_nifti

from pneumoct import CTVolume, InputError, analysis, analyze, read_result, write_result
from pneumoct.analysis.document import schema
from pneumoct.classify.classifier import open_classifier
from pneumoct.radiomics import Settings

FORMAT_1 = next(Path(__file__).parents[1].glob("stored/batch-1/cases/*"))


@pytest.fixture(scope="module")
def fresh(phantom):
    settings = Settings(voxel_mm=None, families=["firstorder"])
    return analyze(phantom.ct, **phantom.masks, radiomics=settings)


@pytest.fixture(scope="module")
def folder(fresh, tmp_path_factory):
    write_result(fresh, folder := tmp_path_factory.mktemp("result"))
    return folder


def test_published_schema_is_the_generated_one():
    published = json.loads(files("pneumoct").joinpath("result.schema.json").read_text())
    assert published == schema(), "Run recipes/result_schema.py"


def test_stored_result_has_the_attributes_of_a_fresh_one(fresh, folder):
    stored = read_result(folder)
    figures = ("severity", "lungs", "sides", "lobes", "distribution", "foci", "findings")
    for name in (*figures, "notes", "classification", "radiomics"):
        assert getattr(stored, name) == getattr(fresh, name)
    assert (stored.to_dict(), stored.rows()) == (fresh.to_dict(), fresh.rows())
    assert stored.aeration.ratios == fresh.aeration.ratios
    assert (
        stored.aeration.regions["both_lungs"].wave_f_percent
        == fresh.aeration.regions["both_lungs"].wave_f_percent
    )
    assert list(stored.masks) == ["lungs", "lobes", "lesions", "pleura"]
    for name, mask in stored.masks.items():
        np.testing.assert_array_equal(mask.labels, fresh.masks[name].labels)
        assert (mask.names, mask.made_by) == (fresh.masks[name].names, fresh.masks[name].made_by)


def test_classifiers_answer_is_shown_and_stored(fresh, tmp_path):
    votes = {"probability": 0.875, "label": "covid"}
    answer = open_classifier(FORMAT_1.parents[2] / "classifier-1").answer(
        [votes["probability"]],
        True,
        members=[{"name": name, **votes} for name in ("first", "second")],
        slices=[{"slice": 7, "votes": 2, "voters": 2, **votes}],
        lung_slices=30,
    )
    write_result(fresh.revised(classification=answer), tmp_path, pdf=True)
    assert read_result(tmp_path).classification == answer
    assert "1 of the 30 slices" in (tmp_path / "report.html").read_text()
    assert "7: 0.88 (2/2)" in pypdf.PdfReader(tmp_path / "report.pdf").pages[1].extract_text()


def test_nothing_handed_out_can_change_a_result(fresh, folder):
    before = fresh.to_dict()
    for mask in (*fresh.masks.values(), *read_result(folder).masks.values()):
        with pytest.raises(ValueError, match="read-only"):
            mask.labels[0] = 1
    fresh.lobes.clear()
    fresh.sides.clear()
    fresh.to_dict()["provenance"]["size"].clear()
    assert fresh.to_dict() == before


def test_format_1_opens_whole_and_without_its_masks():
    old, stored = json.loads((FORMAT_1 / "result.json").read_text()), read_result(FORMAT_1)
    new = stored.to_dict()
    jsonschema.validate(new | {"files": old["files"]}, schema())
    assert (new["aeration"], new["notes"]) == (old["aeration"], old["notes"])
    assert new["severity"].items() >= old["severity"].items()
    assert new["lungs"].items() >= old["lungs"].items()
    assert all(new["lobes"][key].items() >= lobe.items() for key, lobe in old["lobes"].items())
    assert (stored.lungs.mass_g, stored.sides["left"].effusion_ml) == (None, None)
    assert stored.sides["right"].opacity_ml == old["lobes"]["right_lower"]["opacity_ml"]
    assert new["provenance"]["masks"] == dict.fromkeys(("lungs", "lobes", "lesions"), "user")
    assert stored.masks == {}
    assert "3 / 25" in stored._repr_html_()


def test_format_1_names_no_file(tmp_path):
    old = json.loads((FORMAT_1 / "result.json").read_text())
    old["notes"] = [{"code": "unreadable_files", "level": "warning", "message": "Doe/1.dcm"}]
    (tmp_path / "result.json").write_text(json.dumps(old))
    assert "Doe" not in read_result(tmp_path).notes[0].message


def test_consolidation_of_format_1_is_its_high_opacity(tmp_path):
    old = json.loads((FORMAT_1 / "result.json").read_text())
    old["lungs"]["consolidation_percent"] = 2.5
    old["lobes"]["left_lower"]["consolidation_percent"] = 7.0
    (tmp_path / "result.json").write_text(json.dumps(old))
    stored = read_result(tmp_path)
    assert stored.lungs.high_opacity_percent == 2.5
    assert stored.lobes["left_lower"].high_opacity_percent == 7


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda result: result | {"format_version": 99}, "later version"),
        (lambda result: result | {"format": "pneumoct-batch"}, "not the result of a scan"),
        (lambda result: result | {"lobes": {}}, "left_upper is missing"),
        (lambda result: result | {"format_version": 1, "lobes": 3}, "damaged"),
        (lambda result: [result], "damaged"),
    ],
)
def test_what_is_no_result_is_refused_with_the_cause(folder, tmp_path, change, said):
    with pytest.raises(InputError, match="cannot be read"):
        read_result(tmp_path)
    content = change(json.loads((folder / "result.json").read_text()))
    (tmp_path / "result.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=said):
        read_result(tmp_path)


def test_notebook_gets_a_table_key_images_and_rows(fresh, folder):
    for result in (fresh, read_result(folder)):
        assert len(repr(result)) < 100
        shown = result._repr_html_()
        assert shown.count("<img") == 4
        assert f"{fresh.lobes['right_lower'].opacity_percent:.1f}" in shown
    rows = fresh.rows()
    assert len({tuple(row) for row in rows}) == 1
    assert [row["region"] for row in rows][-3:] == ["right_lung", "left_lung", "both_lungs"]


@pytest.fixture
def no_networks(monkeypatch):
    for name in ("inference.find_pose", "inference.find_contents", "pipeline.find_lobes"):
        monkeypatch.delattr(f"pneumoct.segment.{name}")


def test_correction_runs_no_network_and_keeps_the_other_masks(chest, chest_result, no_networks):
    ct = chest_result.ct
    assert analyze(ct, earlier=chest_result).to_dict() == chest_result.to_dict()
    lesions = chest_result.segmentation.lesions * (chest_result.segmentation.lungs == 2)
    found = analysis.segment(ct, earlier=chest_result, lesions=chest.mask(lesions))
    corrected = analysis.measure(ct, found)
    assert corrected.sides["right"].opacity_ml == 0
    assert corrected.sides["left"] == chest_result.sides["left"]
    assert [mask.made_by for mask in corrected.masks.values()][:3] == ["network", "network", "user"]
    assert corrected.severity.score_range is not None


def test_mask_edited_in_a_stored_result_is_measured_as_drawn(
    phantom, folder, tmp_path, no_networks
):
    edited = shutil.copytree(folder, tmp_path / "edited")
    save_nifti(edited / "lesions.nii.gz", 2 * (phantom.lobes == 1).astype("u1"), phantom.geometry)
    corrected = analyze(phantom.ct, earlier=read_result(edited))
    assert corrected.lobes["left_upper"].consolidation_percent == 100
    assert corrected.severity.score == 5


def test_masks_of_another_scan_are_not_measured(phantom, fresh):
    other = CTVolume.from_array(phantom.hu[1:], phantom.geometry.cropped(np.s_[1:36, 0:52, 0:64]))
    with pytest.raises(InputError, match="another scan"):
        analysis.measure(other, fresh.segmentation)
