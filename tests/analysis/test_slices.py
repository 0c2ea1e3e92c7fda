import csv

import numpy as np
import pytest
from PIL import Image

from pneumoct import measure_slices
from pneumoct.drawing import windowed


@pytest.fixture
def middle(chest):
    return int(chest.lesions.sum(axis=(1, 2)).argmax())


def save(path, grey):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grey).save(path)
    return path


def test_picture_gives_the_share_of_its_slice_in_any_window_and_frame(chest, middle, tmp_path):
    hu = chest.hu[middle]
    save(tmp_path / "in/1.png", windowed(hu, (-600, 1500)))
    save(tmp_path / "in/2.jpg", windowed(hu, (-400, 1400)))
    save(tmp_path / "in/10.png", windowed(np.pad(hu, 110, constant_values=-1000), (-600, 1500)))
    rows = measure_slices(tmp_path / "in", tmp_path / "out")
    true = 100 * chest.lesions[middle].sum() / np.count_nonzero(chest.lungs[middle])
    assert [row.file for row in rows] == ["1.png", "2.jpg", "10.png"]
    assert [row.opacity_percent for row in rows] == pytest.approx([true] * 3, rel=0.25)


def test_bad_picture_gets_a_row_and_names_stay_in_the_table(chest, middle, run, tmp_path):
    grey = windowed(chest.hu[middle], (-600, 1500))
    grey[:6, :30] = 255
    save(tmp_path / "in/=Jane Doe/a.png", grey)
    save(tmp_path / "in/blank.png", 0 * grey)
    (tmp_path / "in/cut.png").write_bytes(b"\x89PNG")
    for _ in range(2):
        # The second time, the first run's overlays lie among the pictures.
        outcome = run("slices", tmp_path / "in", "-o", output := tmp_path / "in/out")
        assert "1 of 3 pictures" in outcome.out
    good, blank, cut = csv.DictReader((output / "slices.csv").read_text().splitlines())
    assert (good["file"], blank["opacity_percent"]) == ("'=Jane Doe/a.png", "")
    assert "No lungs" in blank["problem"]
    assert "cannot be read" in cut["problem"]
    assert {path.name for path in output.iterdir()} == {
        "slices.csv",
        "slices.json",
        good["overlay"],
    }
    assert "Jane" not in outcome.out + outcome.err
    # Text that is burnt into a corner is not passed on.
    assert not np.asarray(Image.open(output / good["overlay"]))[:6, :30].any()


def test_nothing_is_written_without_a_picture_of_lungs(run, phantom_files, tmp_path):
    assert "analyze" in run("slices", phantom_files[0], "-o", tmp_path / "out", status=1).err
    blank = save(tmp_path / "blank.png", np.zeros((64, 64), np.uint8))
    assert "No lungs" in run("slices", blank, "-o", tmp_path / "out", status=1).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("round_field", [False, True])
def test_margins_change_nothing_and_inverted_greys_are_a_problem(
    chest, middle, tmp_path, round_field
):
    grey = windowed(np.pad(chest.hu[middle], 20, constant_values=-1000), (-600, 1500))
    if round_field:
        rows, columns = np.indices(grey.shape)
        grey[np.hypot(rows - rows.mean(), columns - columns.mean()) > max(grey.shape) / 2] = 0
    black = np.pad(grey, ((60, 140), (500, 300)))
    black[10:22, 10:400:4] = 255
    save(tmp_path / "in/1.png", grey)
    save(tmp_path / "in/2.png", black)
    # A viewer's window, with its title bar and a panel.
    window = np.pad(black, ((0, 0), (200, 0)), constant_values=45)
    save(tmp_path / "in/3.png", np.pad(window, ((40, 0), (0, 0)), constant_values=240))
    save(tmp_path / "in/4.png", np.pad(grey, 90, constant_values=30))
    save(tmp_path / "in/5.png", 255 - grey)
    save(tmp_path / "in/6.png", np.pad(255 - grey, 90))
    plain, *framed, inverted, inverted_framed = measure_slices(tmp_path / "in", tmp_path / "out")
    assert {row.opacity_percent for row in framed} == {plain.opacity_percent}
    assert "inverted" in inverted.problem
    assert "inverted" in inverted_framed.problem
