"""The names of the files in the folder of one scan's result."""

RESULT = "result.json"
REPORT = "report.html"
FEATURES = "features.csv"
FOCI = "foci.csv"
PDF = "report.pdf"
DICOM_OBJECTS = ("segmentation.dcm", "measurements.dcm", "report.dcm")
AERATION_MASK = "aeration.nii.gz"


def band_mask_file(name: str) -> str:
    return f"band-{name}.nii.gz"
