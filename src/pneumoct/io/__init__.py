"""File formats: DICOM series, volume files, tables and output folders."""
