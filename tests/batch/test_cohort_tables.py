"""cohort.csv has every figure, and the long table and the dictionary agree with it."""

import shutil
from itertools import count
from pathlib import Path

import pytest
from batches import write_cohort
from cohorts import read_rows, write_rows

from pneumoct import CaseSettings, analyze, run_batch
from pneumoct.analysis.document import ResultDocument
from pneumoct.analysis.rows import cohort_figures
from pneumoct.batch.protocols import protocol_warning
from pneumoct.io.cohort_columns import FIGURES, MEASUREMENTS, REGIONS
from pneumoct.measure.trees.figures import AirwayFigures, LobeAirways, LobeVessels, VesselFigures
from pneumoct.results.reader_work import Verdict, write_verdict


def test_every_figure_of_a_result_has_a_column_and_every_column_a_figure(phantom):
    """Each number of result.json is replaced by one that no other has."""
    stored = analyze(phantom.ct, bands={"ggo": (-700, -300)}, **phantom.masks).to_dict()

    def fields(kind):
        return dict.fromkeys(kind.__dataclass_fields__.keys() - {"lobes", "withheld"}, 0)

    for name, whole, part in (
        ("airways", AirwayFigures, LobeAirways),
        ("vessels", VesselFigures, LobeVessels),
    ):
        stored[name] = fields(whole) | {"lobes": {key: fields(part) for key in stored["lobes"]}}
    for region in (stored["severity"], *stored["lobes"].values()):
        region["score_range"] = [1, 2]
    stored["fissures_seen_percent"] = {"right_oblique": 1.0, "right_horizontal": 1.0}
    serial, places = count(1), {}

    def numbered(content, place):
        if isinstance(content, dict):
            return {key: numbered(value, f"{place}.{key}") for key, value in content.items()}
        if isinstance(content, float):
            places[content := next(serial) / 1000] = place
        return content

    # The foci have a table of their own.
    figures = stored.keys() - {"provenance", "foci"}
    document = ResultDocument.model_validate(stored | {k: numbered(stored[k], k) for k in figures})
    row = cohort_figures(document)
    lacking = {place for value, place in places.items() if value not in row.values()}
    assert lacking == {"aeration.both_lungs.volume_ml"}  # It is that of `lungs`.
    assert {name for name in MEASUREMENTS if row[name] is None} == set()
    assert len(set(FIGURES)) == len(FIGURES)
    assert (
        places[row["left_lower_consolidation_percent"]] == "lobes.left_lower.consolidation_percent"
    )
    assert places[row["right_band_ggo_g"]] == "sides.right.density.ggo_g"
    integers = {f"{tree}_{name}" for tree in ("airways", "vessels") for name in stored[tree]}
    assert integers - row.keys() == {"airways_lobes", "vessels_lobes"}


@pytest.mark.usefixtures("in_this_process")
def test_long_table_dictionary_and_overview(run, tmp_path):
    manifest, out = write_cohort(tmp_path / "in", 3), tmp_path / "out"
    kernels = zip("abc", ("B30f", "B70f", ""), read_rows(manifest), strict=True)
    write_rows(manifest, [row | {"case": case, "kernel": kernel} for case, kernel, row in kernels])
    (manifest.parent / "2.nii").unlink()
    shown = run("batch", manifest, "--band", "ggo=-700:-300", "-o", out, status=1).out
    for text in (shown, (out / "index.html").read_text()):
        assert "1 sharp (B70f) and 1 smooth (B30f)" in text

    wide = {row["case"]: row for row in read_rows(out / "cohort.csv")}
    long = {(row["case"], row["region"]): row for row in read_rows(out / "regions.csv")}
    columns = {row["column"]: row for row in read_rows(out / "columns.csv")}
    assert list(long) == [(case, region) for case in "ab" for region in REGIONS]
    assert list(columns) == list(wide["b"])
    for name, column in columns.items():
        assert column["meaning"]
        if column["region"]:
            assert long["b", column["region"]][column["figure"]] == wide["b"][name]
    assert "-700 <= HU < -300" in columns["lower_third_band_ggo_ml"]["meaning"]
    assert (columns["right_haa_percent"]["unit"], columns["crp"]["unit"]) == ("%", "")

    write_verdict(out / "cases/a", Verdict(rating=1))
    batch = run_batch(manifest, out, CaseSettings(bands=["ggo=-700:-300"]))
    assert batch.rows[1]["band_ggo_ml"] == float(wide["b"]["band_ggo_ml"])
    assert "rated_unusable" in batch.rows[0]["warnings"]
    assert "3 to do" in run("batch", manifest, "--band", "ggo=-700:-200", "-o", out, status=1).err


@pytest.mark.parametrize(
    ("kernels", "slices_mm", "noises_hu", "cause"),
    [
        (("B30f", "STANDARD"), (1.0, 1.25), (25, 38), None),
        ((None, "LUNG"), (2.0, 3.0), (None, 70), None),
        (("STANDARD", "LUNG"), (1.0, 1.0), (40, 50), "kernels"),
        ((None, None), (1.0, 5.0), (30, 30), "from 1 to 5 mm"),
        ((None, None), (1.0, 1.0), (35, 74), "from 35 to 74 HU"),
    ],
)
def test_protocols_that_cannot_be_compared(kernels, slices_mm, noises_hu, cause):
    names = ("kernel", "slice_thickness_mm", "noise_hu", "notes")
    cases = zip(kernels, slices_mm, noises_hu, ("", ""), strict=True)
    warning = protocol_warning([dict(zip(names, case, strict=True)) for case in cases])
    assert cause in warning if cause else warning is None


@pytest.mark.usefixtures("in_this_process")
def test_batch_of_version_0_5_resumes_and_its_rows_are_completed(tmp_path):
    output = shutil.copytree(Path(__file__).parents[1] / "stored/batch-2-v0.5", tmp_path / "out")
    before = read_rows(output / "cohort.csv")
    manifest = write_cohort(tmp_path / "in", 2)
    cases = [
        row | {"case": old["case"]} for row, old in zip(read_rows(manifest), before, strict=True)
    ]
    (manifest.parent / "0.nii").unlink()
    run_batch(write_rows(manifest, cases), output, CaseSettings(bands={"ggo": (-700, -300)}))
    kept, renewed = read_rows(output / "cohort.csv")
    assert (kept["status"], renewed["status"]) == ("kept", "ok")
    same = before[0].keys() - {"status", "reason"}
    assert {name: kept[name] for name in same} == {name: before[0][name] for name in same}
    assert (kept["left_lower_ground_glass_percent"], kept["laa_950_percent"]) == ("0.0", "")
    assert (renewed["review_rating"], renewed["review_outdated"]) == ("5", "False")
    assert float(renewed["band_ggo_percent"]) == pytest.approx(8.7, abs=0.1)
