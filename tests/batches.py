"""Small cohorts for the batch's tests."""

from cohorts import write_rows
from dicom_writer import slices_of
from phantom import make_phantom, save_nifti

from pneumoct import Geometry, read_result
from pneumoct.results.folder import ResultFolder
from pneumoct.results.remeasure import stored_masks
from pneumoct.results.scans import find_scan

GEOMETRY = Geometry.from_spacing((36, 52, 64), (2.5, 1.5, 1.9))


def write_cohort(folder, count):
    """Phantoms with their own masks, so that no network runs. Every other one has lesions."""
    folder.mkdir(exist_ok=True)
    phantom = make_phantom()
    for name, labels in (
        ("lobes", phantom.lobes),
        ("lesions0", 0 * phantom.lesions),
        ("lesions1", phantom.lesions),
    ):
        save_nifti(folder / f"{name}.nii", labels, GEOMETRY)
    rows = []
    for n in range(count):
        save_nifti(
            folder / f"{n}.nii",
            make_phantom(n).hu + 40 * (n % 2) * (phantom.lobes > 0).astype("i2"),
            GEOMETRY,
        )
        files = {"path": f"{n}.nii", "lobes": "lobes.nii", "lesions": f"lesions{n % 2}.nii"}
        rows.append(
            files
            | {
                "pleura": "none",
                "patient": f"00{n}",
                "label": ("flu", "covid")[n % 2],
                "age": 50,
                "crp": 7 * n % 5 + 0.5,
                "site": "=cmd()<i>",
            }
        )
    return write_rows(folder / "manifest.csv", rows)


def coarse_chest(chest, **attributes):
    """The sample chest as DICOM slices, small enough for the networks to be quick."""
    hu = chest.hu[:, ::2, ::2]
    return slices_of(hu, Geometry.from_spacing(hu.shape, (7.5, 2.4, 2.4)), **attributes)


def stored_bytes(folder):
    """All that a reader of the folder can see: the names and contents of its files."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return b"\n".join(bytes(path.relative_to(folder)) + path.read_bytes() for path in files)


def correct(output, case):
    """Erase the case's lesions and save that, as a reader would in `review`."""
    stored = read_result(folder := output / "cases" / case)
    ct = find_scan(stored)
    masks = stored_masks(ct, stored)
    return ResultFolder(folder).save(ct, masks | {"lesions": 0 * masks["lesions"]})
