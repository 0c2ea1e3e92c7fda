import json
import os
import re
import subprocess
import sys
from importlib.resources import files

import jsonschema
import numpy as np
import pytest
from dicom_writer import save, slices_of
from phantom import save_nifti

SCHEMA = json.loads(files("pneumoct").joinpath("result.schema.json").read_text())

# Fails on any use of the network, and reports what was imported.
WATCHED = """
import atexit, os, sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(77))
atexit.register(lambda: print("torch" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"]))
from pneumoct.cli.main import main
main()
"""


@pytest.mark.parametrize("case", ["whole", "cut off", "one lung", "radiomics"])
def test_result_follows_the_published_schema(phantom, phantom_files, run, tmp_path, case):
    lobes = {
        "cut off": np.roll(phantom.lobes, 9, 0),
        "one lung": phantom.lobes * (phantom.lobes < 3),
    }
    if case in lobes:
        save_nifti(phantom_files[2], lobes[case], phantom.geometry)
        save_nifti(phantom_files[4], 0 * phantom.lesions, phantom.geometry)
    extra = ["--radiomics", "--no-resample"] * (case == "radiomics")
    shown = run("analyze", *phantom_files, *extra, "-o", tmp_path / "out").out
    result = json.loads((tmp_path / "out/result.json").read_text())
    jsonschema.validate(result, SCHEMA)
    assert {*result["files"], "result.json"} == set(os.listdir(tmp_path / "out"))
    assert ("features.csv" in result["files"]) == (case == "radiomics")
    page = (tmp_path / "out/report.html").read_text()
    assert all(note["code"] in shown and note["code"] in page for note in result["notes"])


def test_header_text_stays_text_and_identities_stay_out(phantom, phantom_files, run, tmp_path):
    description = "<script>x</script>=cmd()[/b]\x1b[2J ZZYZX_MRN-4471902"
    folder = save(
        tmp_path / "病人 é", slices_of(phantom.hu, phantom.geometry, SeriesDescription=description)
    )
    output = tmp_path / "résultat 结果"
    analysed = run(
        "analyze", folder, *phantom_files[1:], "--radiomics", "--no-resample", "-o", output
    )
    listed = run("inspect", folder)
    assert "<script>x</script>=cmd()[/b]" in listed.out
    page = (output / "report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
    written = [(output / name).read_text() for name in ("result.json", "features.csv")]
    for text in (
        re.sub('base64,[^"]*', "", page),
        *written,
        analysed.out,
        analysed.err,
        listed.out,
    ):
        assert not re.search("zzyzx|quorra|4471902|19710203|\x1b", text, re.IGNORECASE)


def test_analysis_needs_no_network_no_torch_and_only_notes_where_the_scan_lay(chest, tmp_path):
    scan = save_nifti(tmp_path / "ct.nii", chest.hu, chest.geometry)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    (home := tmp_path / "home").mkdir()
    command = [sys.executable, "-c", WATCHED, "analyze", scan, "-o", tmp_path / "out"]
    done = subprocess.run(
        command, env=environment | {"HOME": str(home)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("False 1\n")
    written = {path.parent.relative_to(home) for path in home.rglob("*") if path.is_file()}
    assert [folder.as_posix() for folder in written] == [".local/state/pneumoct/scans"]


def test_exit_status(run, tmp_path):
    assert (
        "does not exist"
        in run("analyze", tmp_path / "absent", "-o", tmp_path / "out", status=1).err
    )
    assert (
        "no readable DICOM image" in run("analyze", tmp_path, "-o", tmp_path / "out", status=1).err
    )
    run("analyze", tmp_path, status=2)
    assert not os.listdir(tmp_path)


def test_demo_measures_about_what_it_paints(run, tmp_path):
    shown = run("demo", "-o", tmp_path).out
    figures = re.findall(r"Both lungs +([\d.]+) +([\d.]+) +(\d+) +(\d+)\s", shown)[-1]
    painted, measured, painted_points, measured_points = map(float, figures)
    assert painted > 10
    # Paint that is thinner than the network's pixels, in the recesses, is not found.
    assert measured == pytest.approx(painted, abs=3)
    assert measured_points == painted_points
    assert "<b>Simulated.</b>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--families", "firstorder,glcm,glszm"], 2),
        (["--no-resample"], 2),
        (["--bin-width", "25"], 2),
        (["--radiomics", "--no-resample", "--voxel-size", "2"], 2),
        (["--radiomics", "--no-range", "--range", "-900", "0"], 2),
        (["--segmenter", "network"], 1),
        (["--lobe-model", "network"], 1),
        (["--airway-model", "network"], 1),
        (["--sex", "F"], 1),
    ],
)
def test_option_without_effect_is_an_error(phantom_files, run, tmp_path, arguments, status):
    said = run("analyze", *phantom_files, *arguments, "-o", tmp_path / "out", status=status).err
    assert "no effect" in said
    assert not (tmp_path / "out").exists()
