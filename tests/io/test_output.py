import errno
import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from pneumoct.errors import OutputError
from pneumoct.io.output import OutputFolder

NAMES = ("a.txt", "b.txt")

# Dies without any clean-up just before its nth operation on a file.
KILLED_WRITER = """
import os, sys
from pathlib import Path
from pneumoct.io.output import OutputFolder

left = int(sys.argv[2])
def count_down(event, arguments):
    global left
    left -= event in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir")
    if left < 0:
        os._exit(9)
sys.addaudithook(count_down)
write = lambda staging: [(staging / name).write_text("new") for name in ("a.txt", "b.txt")]
folder = OutputFolder(Path(sys.argv[1]), "record.json", ("a.txt", "b.txt"))
folder.publish({"format": "pneumoct-test", "text": "new"}, write)
"""


def publish(folder, text, names=NAMES, **options):
    def write(staging):
        for name in names:
            (staging / name).write_text(text)

    OutputFolder(folder, "record.json", names, **options).publish(
        {"format": "pneumoct-test", "text": text}, write
    )


def texts(folder):
    found = {name: (folder / name).read_text() for name in NAMES if (folder / name).exists()}
    if (record := folder / "record.json").exists():
        found["record"] = json.loads(record.read_text())["text"]
    return found


@pytest.mark.parametrize("shared_folder", [False, True])
def test_a_kill_at_any_step_leaves_no_mixture(tmp_path, shared_folder):
    for step in count():
        publish(folder := tmp_path / str(step) / "out", "old")
        if shared_folder:
            (folder / "thesis.docx").write_text("mine")
        status = subprocess.run(
            [sys.executable, "-S", "-c", KILLED_WRITER, folder, str(step)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        ).returncode
        left = texts(folder)
        assert len(set(left.values())) <= 1
        assert len(left) in (0, 3) or (shared_folder and "record" not in left)
        publish(folder, "again")
        assert not shared_folder or (folder / "thesis.docx").read_text() == "mine"
        if status != 9:
            break
    assert status == 0
    assert step > 10


def test_a_full_disk_leaves_the_earlier_output(tmp_path):
    def fill(staging):
        (staging / "a.txt").write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")

    publish(folder := tmp_path / "out", "old")
    with pytest.raises(OutputError, match="No space left"):
        OutputFolder(folder, "record.json", NAMES).publish({}, fill)
    assert list(texts(folder).values()) == ["old"] * 3
    assert os.listdir(tmp_path) == ["out"]


def test_a_folder_that_cannot_be_moved_in_leaves_the_earlier_output(tmp_path, monkeypatch):
    def rename(source, target):
        if source.name == "new":
            raise PermissionError(errno.EACCES, "A virus scanner has it open")
        os.rename(source, target)

    publish(folder := tmp_path / "out", "old")
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(OutputError, match="virus scanner"):
        publish(folder, "new")
    assert list(texts(folder).values()) == ["old"] * 3


@pytest.mark.parametrize("name", ["a.txt", "record.json"])
def test_a_users_own_or_edited_file_is_kept_unless_asked(tmp_path, name):
    publish(tmp_path, "old")
    (tmp_path / name).write_text("{}")
    with pytest.raises(OutputError, match=f"{name}.*`overwrite`"):
        publish(tmp_path, "new")
    assert (tmp_path / name).read_text() == "{}"
    publish(tmp_path, "new", overwrite=True)
    assert list(texts(tmp_path).values()) == ["new"] * 3


def test_a_file_that_the_new_output_lacks_does_not_stay_behind(tmp_path):
    (tmp_path / "mine").touch()
    publish(tmp_path, "old")
    publish(tmp_path, "new", names=NAMES[:1])
    assert sorted(os.listdir(tmp_path)) == ["a.txt", "mine", "record.json"]
