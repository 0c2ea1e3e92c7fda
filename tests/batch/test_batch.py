import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from batches import GEOMETRY, stored_bytes, write_cohort
from browser import opened
from cohorts import QUICK, read_json, read_rows, write_rows
from phantom import save_nifti
from programs import PNEUMOCT, free_port, running, wait_for

from pneumoct import InputError
from pneumoct.batch.case import Job
from pneumoct.batch.run import list_cases, run_batch
from pneumoct.batch.settings import CaseSettings
from pneumoct.io.cohort_columns import COLUMNS
from pneumoct.io.secrets import Secret
from pneumoct.results.scans import ScanLocation
from pneumoct.segment.models import SHIPPED


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A batch of 20 good cases, a damaged one and a missing one, run without interruption."""
    manifest = write_cohort(tmp_path_factory.mktemp("cohort"), 22)
    (manifest.parent / "20.nii").write_text("damaged")
    (manifest.parent / "21.nii").unlink()
    done = subprocess.run(
        [*PNEUMOCT, "batch", manifest, "--radiomics", "-o", manifest.parent / "out"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert "20 of 22 cases measured" in done.stdout
    assert "22/22" in done.stderr
    return manifest.parent


@pytest.fixture(scope="module")
def first_cases(finished):
    """A manifest of the first eight cases, and the table that they must give."""
    table = (finished / "out/cohort.csv").read_bytes().splitlines(keepends=True)
    manifest = write_rows(finished / "first.csv", read_rows(finished / "manifest.csv")[:8])
    return manifest, b"".join(table[:9])


def test_table_has_a_row_for_each_case_with_status_and_reason(finished):
    rows = read_rows(finished / "out/cohort.csv")
    assert tuple(rows[0])[: len(COLUMNS)] == COLUMNS
    assert [row["status"] for row in rows] == ["ok"] * 20 + ["refused"] * 2
    assert [row["score"] for row in rows[:3]] == ["0", "3", "0"]
    assert "not a readable NIfTI" in rows[20]["reason"]
    assert (rows[7]["line"], rows[7]["patient"], rows[7]["site"]) == ("9", "007", "'=cmd()<i>")
    result = read_json(finished / "out/cases" / rows[1]["case"] / "result.json")
    stored = {
        "right_gas_ml": result["sides"]["right"]["gas_ml"],
        "right_lower_perc15_hu": result["lobes"]["right_lower"]["perc15_hu"],
        "opacity_lower_percent": result["distribution"]["lower_percent"],
        "largest_focus_ml": result["foci"]["largest"][0]["volume_ml"],
        "laterality": "right",
        "findings": " ".join(result["findings"]),
    }
    assert {name: rows[1][name] for name in stored} == {k: str(v) for k, v in stored.items()}


@pytest.mark.usefixtures("in_this_process")
def test_table_feeds_training_and_a_batch_applies_the_model(finished, run, tmp_path):
    pytest.importorskip("optuna")
    shown = run(
        "train",
        "radiomics",
        finished / "out/cohort.csv",
        "--model",
        4,
        *("--covariate", "crp"),
        *QUICK,
        "-o",
        tmp_path / "model",
    ).out
    assert "2 of the batch's cases have no score" in shown
    assert "of 243 inputs" in shown
    assert "opacity" not in shown

    manifest, output = write_cohort(tmp_path / "new", 2), tmp_path / "applied"
    run("batch", manifest, "--model", tmp_path / "model", "--workers", 1, "-o", output)
    rows = read_rows(output / "cohort.csv")
    for row in rows:
        answer = read_json(output / "cases" / row["case"] / "result.json")["classification"]
        assert float(row["probability"]) == answer["probability"]
    assert [row["predicted"] for row in rows] == [row["label"] for row in rows] == ["flu", "covid"]

    applied = ("--model", tmp_path / "model", "-o", output)
    assert "needs crp" in run("batch", manifest.parent, *applied, status=1).err
    manifest.write_text(manifest.read_text().replace(",0.5,", ",1.5,"))
    assert "1 to do" in run("batch", manifest, *applied).err


def test_overview_keeps_its_sort_prints_whole_and_offers_the_browsers_ratings(finished):
    with opened(finished / "out/index.html") as page:
        first, offer = page.locator("tbody tr").first, page.locator("#browser-ratings")
        assert "Refused" in first.inner_text()
        assert page.locator("#scores rect").count() == 2
        assert "007" in page.locator("td.patient").all_inner_texts()
        page.evaluate("document.querySelector('tbody img').decode()")
        for expected in ("0", "3"):
            page.click("thead >> text=Score")
            assert first.locator("td").nth(4).inner_text() == expected
        case = first.get_attribute("data-case")
        for go_back in (page.go_back, page.locator("a[href='../../index.html']").first.click):
            first.get_by_role("link", name=case).click()
            page.wait_for_url("**/report.html")
            assert case in page.title()
            go_back()
            page.wait_for_selector("[aria-sort=descending]")
            assert first.get_attribute("data-case") == case

        assert offer.is_hidden()
        page.evaluate(f"localStorage.setItem('pneumoct {case} 0123456789ab', '4')")
        page.evaluate("localStorage.setItem('pneumoct of another cohort 0123456789ab', '1')")
        page.reload()
        with page.expect_download() as download:
            offer.get_by_role("button").click()
        assert Path(download.value.path()).read_text() == f"case,rating\n{case},4\n"

        # A4, less its margins.
        page.set_viewport_size({"width": 687, "height": 1000})
        page.emulate_media(media="print")
        table = page.locator("#cases").bounding_box()
        assert table["x"] + table["width"] <= 687


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_interrupted_run_resumes_to_the_same_table(first_cases, run, tmp_path, how):
    (manifest, table), output = first_cases, tmp_path / "out"
    command = ("batch", manifest, "--radiomics", "--workers", 2, "-o", output)
    with running(*PNEUMOCT, *command, log=tmp_path / "log") as process:
        wait_for(lambda: len(list(output.glob("records/*.json"))) >= 1)
        # Held still, or it could finish before it is interrupted.
        process.send_signal(signal.SIGSTOP)
        assert "Another run" in run(*command, status=1).err
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)
        process.wait(60)
    wait_for(
        lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children)
    )
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert not (output / "cohort.csv").exists()
    assert re.search("8 cases, [1-7] to do", run(*command).err)
    assert (output / "cohort.csv").read_bytes() == table


@pytest.mark.usefixtures("in_this_process")
def test_a_case_is_redone_only_if_its_input_or_settings_changed(run, tmp_path):
    command = ("batch", manifest := write_cohort(tmp_path, 4), "-o", output := tmp_path / "out")

    def redone(*options, status=0):
        before = {path: path.stat().st_mtime_ns for path in output.glob("cases/*/result.json")}
        run(*command, *options, status=status)
        changed = {
            p.parent.name
            for p in output.glob("cases/*/result.json")
            if before.get(p) != p.stat().st_mtime_ns
        }
        return [row["line"] for row in read_rows(output / "cohort.csv") if row["case"] in changed]

    assert len(redone()) == 4
    manifest.write_text(manifest.read_text().replace("flu", "rsv"))
    assert redone() == []
    assert read_rows(output / "cohort.csv")[0]["label"] == "rsv"
    (tmp_path / "0.nii").touch()
    shutil.copy(tmp_path / "3.nii", tmp_path / "1.nii")
    (tmp_path / "2.nii").write_text("damaged")
    assert redone(status=1) == ["3"]
    assert len(list(output.glob("cases/*/result.json"))) == 4
    assert len(redone("--pdf", status=1)) == 3


def test_a_case_that_hangs_fails_at_the_time_limit(tmp_path):
    manifest = write_cohort(tmp_path, 2)
    (tmp_path / "0.nii").unlink()
    # Reading a pipe that nobody writes to never ends.
    os.mkfifo(tmp_path / "0.nii")
    (hung,) = run_batch(
        write_rows(tmp_path / "one.csv", read_rows(manifest)[:1]),
        tmp_path / "out",
        CaseSettings(timeout=1),
    ).rows
    assert hung["status"] == "failed"
    assert "longer than the limit of 1 s" in hung["reason"]


def test_a_script_without_a_guard_runs_a_batch_and_opens_no_socket(tmp_path):
    write_cohort(tmp_path, 1)
    (tmp_path / "script.py").write_text(
        "import psutil\n"
        "from pneumoct.batch.run import run_batch\n"
        "def show(done, total, remark):\n"
        "    print(done, total, psutil.Process().net_connections())\n"
        "print(run_batch('manifest.csv', 'out', progress=show).counts)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().splitlines() == ["0 1 []", "1 1 []", "{'ok': 1}"], done.stderr


@pytest.mark.usefixtures("in_this_process")
def test_a_manifests_case_column_names_the_case_in_place_of_its_path(tmp_path):
    (row,) = read_rows(write_cohort(tmp_path, 1))
    (tmp_path / "0.nii").rename(tmp_path / "Zzyzx.nii")
    rows = [row | {"path": "Zzyzx.nii", "Case": "007 #é"}, row | {"path": "Quorra", "Case": "8"}]
    batch = run_batch(write_rows(tmp_path / "named.csv", rows), tmp_path / "out", workers=1)
    assert [(row["case"], row["input"]) for row in batch.rows] == [("007 #é", ""), ("8", "")]
    assert (tmp_path / "out/cases/007 #é/report.html").exists()
    assert 'href="cases/007%20%23%C3%A9/report.html"' in batch.overview.read_text()
    assert not any(name in stored_bytes(tmp_path / "out") for name in (b"Zzyzx", b"Quorra"))


@pytest.mark.parametrize("name", ["../up", "a/b", "NUL", ".hidden", "", "First", "x" * 300])
def test_a_case_name_must_be_unique_and_fit_for_a_folder(tmp_path, name):
    rows = [{"case": case, "path": "ct.nii"} for case in ("first", name)]
    with pytest.raises(InputError, match="line 3"):
        list_cases(write_rows(tmp_path / "manifest.csv", rows), tmp_path / "out")


@pytest.mark.usefixtures("in_this_process")
def test_a_manifest_gives_each_structure_and_the_table_its_figures(phantom, tmp_path):
    write_cohort(tmp_path, 2)
    fluid = (phantom.lobes == 2) & (np.indices(phantom.lobes.shape)[1] > 34)
    save_nifti(tmp_path / "pleura.nii", fluid.astype("u1"), GEOMETRY)
    save_nifti(tmp_path / "lobes.nii", phantom.lobes * ~fluid, GEOMETRY)
    given = {"ct": "1.nii", "lobes": "lobes.nii", "lesion": "none", "pleura": "pleura.nii"}
    (row,) = run_batch(write_rows(tmp_path / "own.csv", [given]), tmp_path / "out").rows
    assert (row["status"], row["opacity_ml"], row["right_effusion_ml"]) == ("ok", 0, 0)
    assert row["left_effusion_ml"] == pytest.approx(fluid.sum() * GEOMETRY.voxel_ml, rel=1e-5)
    assert row["left_effusion_ml"] > 0
    assert row["mass_g"] == pytest.approx(row["volume_ml"] * (1 + row["mean_hu"] / 1000))


@pytest.mark.usefixtures("in_this_process")
def test_regions_and_a_region_mask_give_columns_and_decide_what_is_redone(run, tmp_path):
    rows = read_rows(manifest := write_cohort(tmp_path, 2))
    shutil.copy(tmp_path / "lobes.nii", tmp_path / "own.nii")
    write_rows(manifest, [rows[0] | {"region_mask": ""}, rows[1] | {"region_mask": "own.nii"}])
    (params := tmp_path / "params.yaml").write_text("featureClass:\n  firstorder: [Mean]\n")

    def means(*options, to_do):
        shown = run("batch", manifest, "--params", params, *options, "-o", tmp_path / "out")
        assert f"{to_do} to do" in shown.err
        return [
            {name.removesuffix("_original_firstorder_Mean"): row[name] for name in row}
            for row in read_rows(tmp_path / "out/cohort.csv")
        ]

    regions = ("--region", "lobes", "--region", "labels")
    without, given = means(*regions, to_do=2)
    assert float(given["label_2"]) == pytest.approx(float(given["left_lower"]))
    assert float(given["label_2"]) < -500
    assert (without["status"], without["label_2"], "region_mask" in given) == ("ok", "", False)
    assert means(*regions, to_do=0) == [without, given]
    shutil.copy(tmp_path / "lesions1.nii", tmp_path / "own.nii")
    assert "label_5" not in means(*regions, to_do=1)[1]
    params.write_text("featureClass:\n  firstorder: [Median]\n")
    assert "left_lower" not in means(*regions, to_do=2)[1]


def test_options_without_effect_are_errors(run, tmp_path):
    command = ("batch", write_cohort(tmp_path, 1), "-o", tmp_path / "out")
    assert "--list" in run(*command, "--list", "--pdf", status=2).err
    both = ("--workers", 2, "--scheduler", "no address")
    assert "no effect with --scheduler" in run(*command, *both, status=2).err
    assert "no effect" in run(*command, "--segmenter", SHIPPED / "segmentation", status=1).err
    assert "--no-changes" in run(*command, "--no-changes", "--same-patient", status=2).err
    assert "region_mask" in run(*command, "--region", "labels", status=1).err
    assert not (tmp_path / "out").exists()


def test_existing_cluster_that_loses_a_worker(first_cases, tmp_path):
    manifest, table = first_cases
    address, dask = f"tcp://127.0.0.1:{free_port()}", (sys.executable, "-m", "dask")
    local = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
    worker = (*dask, "worker", address, *local, "--nthreads", 1, "--no-nanny")
    options = ("--radiomics", "--scheduler", address, "-o", tmp_path / "out")
    with (
        running(
            *dask, "scheduler", *local, "--port", address.split(":")[-1], log=tmp_path / "scheduler"
        ),
        running(*worker, log=tmp_path / "first") as doomed,
        running(*worker, log=tmp_path / "second"),
    ):
        wait_for(
            lambda: all(
                "Registered to" in (tmp_path / name).read_text() for name in ("first", "second")
            )
        )
        with running(*PNEUMOCT, "batch", manifest, *options, log=tmp_path / "batch") as process:
            wait_for(lambda: len(list(tmp_path.glob("out/records/*.json"))) >= 2)
            assert psutil.Process(doomed.pid).children()
            doomed.kill()
            assert process.wait(180) == 0
    assert (tmp_path / "out/cohort.csv").read_bytes() == table


def test_case_is_redone_for_another_segmenter_or_precision(tmp_path, monkeypatch):
    (tmp_path / "ct.nii").touch()
    job, own = (
        Job("case", ScanLocation(tmp_path / "ct.nii")),
        CaseSettings(segmenter=SHIPPED / "segmentation"),
    )
    keys = {job.quick_key(settings, Secret(b"")) for settings in (CaseSettings(), own)}
    monkeypatch.setenv("PNEUMOCT_PRECISION", "float32")
    assert len(keys | {job.quick_key(own, Secret(b""))}) == 3
