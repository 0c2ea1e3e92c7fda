"""Time and memory of `pneumoct analyze` as the same chest is cut into more slices.

Usage: python benchmarks/scaling.py DICOM_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import pydicom
from measuring import PNEUMOCT, cost_of, machine


def write_finer(source: Path, target: Path, factor: int) -> int:
    """Each slice `factor` times, at even steps, in its own compression."""
    datasets = sorted(
        map(pydicom.dcmread, source.iterdir()), key=lambda d: d.ImagePositionPatient[2]
    )
    first, second = (float(dataset.ImagePositionPatient[2]) for dataset in datasets[:2])
    step = (second - first) / factor
    target.mkdir()
    for index in range(len(datasets) * factor):
        dataset = datasets[index // factor]
        dataset.ImagePositionPatient[2] = f"{first + index * step:.4f}"
        dataset.InstanceNumber, dataset.SliceThickness = index + 1, f"{step:.4f}"
        dataset.save_as(target / f"{index}.dcm")
    return len(datasets) * factor


if __name__ == "__main__":
    print(machine())
    for factor in (1, 3, 10):
        with tempfile.TemporaryDirectory() as scratch:
            slices = write_finer(Path(sys.argv[1]), scan := Path(scratch, "scan"), factor)
            cost = cost_of(PNEUMOCT, "analyze", scan, "-o", Path(scratch, "out"))
        print(
            f"{slices:5} slices  {cost}  {1000 * cost.seconds / slices:5.1f} ms and "
            f"{1000 * cost.peak_gb / slices:.1f} MB a slice"
        )
