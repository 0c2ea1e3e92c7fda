import numpy as np
import pytest
from PIL import Image

from pneumoct.errors import InputError, LimitError
from pneumoct.io.pictures import content_box, picture_files, read_pictures

RAMP = np.add.outer(np.arange(40), 3 * np.arange(64)).astype(np.uint8)


def read(path):
    return read_pictures(picture_files(path))[0]


@pytest.mark.parametrize(
    ("name", "mode"), [("a.PNG", "L"), ("a.bmp", "RGB"), ("a.tif", "RGBA"), ("a.png", "P")]
)
def test_every_format_gives_the_same_greys(tmp_path, name, mode):
    Image.fromarray(RAMP).convert(mode).save(tmp_path / name)
    np.testing.assert_allclose(read(tmp_path / name)[0], RAMP, atol=0.01)


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(RAMP.astype(np.uint16) * 200).save(tmp_path / "a.png")
    np.testing.assert_allclose(read(tmp_path / "a.png")[0], 255 * (RAMP / RAMP.max()), atol=0.01)


def test_turned_photograph_is_set_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 3
    Image.fromarray(RAMP[::-1, ::-1]).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path / "a.png")[0], RAMP)


def test_folder_is_read_by_number_whatever_else_it_holds(tmp_path):
    for number in (10, 9, 1):
        Image.new("L", (40 + number, 40), number).save(tmp_path / f"Slice{number}.png")
    (tmp_path / "notes.txt").write_text("text")
    (tmp_path / "._Slice1.png").write_text("left by macOS")
    assert read(tmp_path).mean(axis=(1, 2)).round().tolist() == [1, 9, 10]


def test_scan_with_previews_is_no_picture_case(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "preview.jpg")
    (tmp_path / "IM1").write_bytes(bytes(128) + b"DICM")
    assert picture_files(tmp_path) == []


def test_several_scans_in_one_folder_are_refused(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(RAMP).save(tmp_path / name / "1.png")
    with pytest.raises(InputError, match="in 2 folders"):
        picture_files(tmp_path)


def test_damaged_tiny_and_huge_pictures_are_refused(tmp_path):
    Image.fromarray(RAMP).save(file := tmp_path / "a.png")
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(InputError, match="cannot be read"):
        read(file)
    Image.new("L", (8, 8)).save(file)
    with pytest.raises(InputError, match="under 32"):
        read(file)
    Image.new("1", (5000, 40)).save(file)
    with pytest.raises(LimitError, match="4096"):
        read(file)


def test_noise_is_no_edge_of_a_panel():
    noise = np.random.default_rng(0).integers(0, 256, (120, 90), np.uint8)
    assert noise[content_box(noise)].shape == noise.shape
