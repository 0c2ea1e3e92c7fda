"""A plain `analyze` imports no library that is slow to load and that it can do without."""

import os
import subprocess
import sys

import pytest
from dicom_writer import save, slices_of
from phantom import save_nifti

SLOW = {"scipy", "skimage", "sklearn", "numba", "matplotlib", "pandas", "SimpleITK", "torch"}
SLOW |= {"highdicom", "reportlab", "distributed", "statsmodels"}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print("\\n", *sys.modules))
from pneumoct.cli.main import command_line
command_line()
"""


@pytest.mark.parametrize("kind", ["DICOM", "NIfTI"])
def test_plain_analyze(chest, tmp_path, kind):
    if kind == "DICOM":
        scan, other_reader = save(tmp_path / "a", slices_of(chest.hu, chest.geometry)), "nibabel"
    else:
        scan, other_reader = save_nifti(tmp_path / "a.nii", chest.hu, chest.geometry), "pydicom"
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, "analyze", scan, "-o", tmp_path / "out"],
        # On one thread the scan is read in this same process, so those imports show too.
        env=os.environ | {"PNEUMOCT_THREADS": "1"},
        text=True,
    )
    imported = set(printed.splitlines()[-1].split())
    assert "onnxruntime" in imported
    assert not imported & {*SLOW, other_reader}
