"""The names of the files in the folder of one scan's result."""

RESULT = "result.json"
REPORT = "report.html"
FEATURES = "features.csv"
PDF = "report.pdf"
DICOM_OBJECTS = ("segmentation.dcm", "measurements.dcm", "report.dcm")
