"""What holds for every command."""

import os
import subprocess
import sys

import pytest
from phantom import save_nifti


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("analyze s.nii -o out --window -600 1500 --window 40 400", "--window"),
        ("train radiomics m.csv -o m --folds 3 --folds=5", "--folds"),
        ("train lobes m.csv -o first --output second", "--output/-o"),
        ("train mip-capsule m.csv -o m --mip --no-mip", "--mip/--no-mip"),
    ],
)
def test_two_values_for_one_option_are_wrong_usage(run, command, flags):
    assert f"{flags} is given twice" in run(*command.split(), status=2).err


def test_equal_values_and_repeatable_options_pass(run, tmp_path):
    pytest.importorskip("optuna")
    repeated = ("--folds", 3, "--folds", 3, "--exclude", "a", "--exclude", "b")
    command = ("train", "radiomics", tmp_path / "lost.csv", "-o", tmp_path / "model")
    assert "lost.csv" in run(*command, *repeated, status=1).err


def test_help_waits_for_no_heavy_import():
    script = (
        "import atexit, sys; from pneumoct.cli.main import main; "
        "atexit.register(lambda: print({'numpy', 'pydantic'} & set(sys.modules))); main(['--help'])"
    )
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert shown.stdout.split()[-1] == b"set()"


def test_a_pipe_of_a_narrow_encoding_takes_any_name(chest, tmp_path):
    save_nifti(tmp_path / "scan.nii", chest.hu, chest.geometry)
    command = ["analyze", "scan.nii", "-o", "Łódź"]
    done = subprocess.run(
        [sys.executable, "-m", "pneumoct", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        encoding="cp1252",
    )
    assert done.returncode == 0, done.stderr
    assert r"\u0141ód\u017a" in done.stdout
