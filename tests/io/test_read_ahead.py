"""A scan that a second process read is the scan that `read_ct` gives."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from dicom_writer import save, slices_of
from phantom import save_nifti

from pneumoct import Geometry, read_ct

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

# In a fresh process, as a command is: this one has loaded too much to fork.
PROGRAM = """
import os, pickle, signal, sys, time
from pathlib import Path
from pneumoct import InputError
from pneumoct.io.read_ahead import forked
from pneumoct.io.reading import read_ahead, read_ct

def failure(work):
    try:
        work()
    except InputError as error:
        return str(error)

gap, flipped = map(Path, sys.argv[1:])
found = {}
for path in (gap, flipped):
    with read_ahead(path, sex="F") as scan:
        found[path.name] = ct = read_ct(scan, sex="F")
        assert not ct.hu.flags.writeable
assert not {"pydicom", "nibabel"} & sys.modules.keys(), "this process read the scans itself"
found["strides"] = found[gap.name].bridged_mm.strides
with read_ahead(gap.with_name("none")) as scan:
    found["missing"] = failure(lambda: read_ct(scan))
with forked(lambda: os.kill(os.getpid(), signal.SIGKILL)) as wait:
    found["killed"] = failure(wait)
with forked(lambda: time.sleep(600)):
    pass
with read_ahead(flipped) as scan:
    found["other options"] = read_ct(scan, hu_offset=5)
pickle.dump(found, sys.stdout.buffer)
"""


def test_scans_errors_and_a_lost_process(phantom, tmp_path):
    slices = slices_of(phantom.hu, phantom.geometry)
    gap = save(tmp_path / "gap", slices[:5] + slices[6:])
    grid = Geometry(phantom.hu.shape, phantom.geometry.affine * (-1, -1, 1, 1))
    flipped = save_nifti(tmp_path / "flipped.nii.gz", phantom.hu, grid)
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, gap, flipped],
        env=os.environ | {"PNEUMOCT_THREADS": "2"},
        timeout=300,
    )
    found = pickle.loads(printed)
    for path in (gap, flipped):
        ct, expected = found[path.name], read_ct(path, sex="F")
        np.testing.assert_array_equal(ct.hu, expected.hu)
        np.testing.assert_array_equal(ct.bridged_mm, expected.bridged_mm)
        assert ct.geometry.equals(expected.geometry)
        for name in ("notes", "acquisition", "dicom", "file", "read_options"):
            assert getattr(ct, name) == getattr(expected, name)
    assert found["strides"][1:] == (0, 0)
    assert "does not exist" in found["missing"]
    assert "crashed or was killed" in found["killed"]
    np.testing.assert_array_equal(found["other options"].hu, found[flipped.name].hu + 5)
