"""DICOM input: finding files, reading headers, assembling and choosing a series."""
