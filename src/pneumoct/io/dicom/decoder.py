"""Decoding one file's pixels; as a program, the worker that does so for compressed files."""

import json
import os
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import iter_pixels
from pydicom.uid import ImplicitVRLittleEndian

from pneumoct.io.dicom.files import FileSet

# What GDCM's JPEG library prints when it makes up pixels for a damaged stream.
_COMPLAINTS = (b"corrupt", b"premature")


def decode_file(files: FileSet, name: str) -> Iterator[np.ndarray[Any, Any]]:
    with files.open(name) as file, warnings.catch_warnings(action="ignore"):
        dataset = pydicom.dcmread(file, force=True)
        if "PixelData" not in dataset:
            raise ValueError("it ends inside its pixel data")
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
        planes = list(iter_pixels(dataset))
        # pydicom drops surplus bytes, which is what a wrong size in the header looks like.
        surplus = len(dataset.PixelData) - sum(plane.nbytes for plane in planes)
        if not dataset.file_meta.TransferSyntaxUID.is_compressed and surplus >= 2 * min(
            planes[0].shape
        ):
            raise ValueError("its pixel data does not have the size that its header states")
    yield from planes


def _serve() -> None:
    """Read a job from stdin; for each file write a line of JSON, then its frames' bytes."""
    job = json.load(sys.stdin)
    root = Path(job["root"])
    files = FileSet(root, job["names"], zipfile.ZipFile(root) if job["archive"] else None)
    with os.fdopen(os.dup(1), "wb") as output, tempfile.TemporaryFile() as chatter:
        os.dup2(chatter.fileno(), 1)
        os.dup2(chatter.fileno(), 2)
        for name in files.names:
            planes, mark = [], chatter.tell()
            try:
                planes = list(decode_file(files, name))
                chatter.seek(mark)
                said = chatter.read().lower()
                if any(complaint in said for complaint in _COMPLAINTS):
                    raise ValueError("its compressed pixel data is corrupt")
                reply = {
                    "count": len(planes),
                    "shape": planes[0].shape,
                    "type": planes[0].dtype.str,
                }
            except Exception as error:
                planes, reply = [], {"error": str(error)}
            output.write(json.dumps(reply).encode() + b"\n")
            output.writelines(plane.tobytes() for plane in planes)
            output.flush()


if __name__ == "__main__":
    _serve()
