"""Many scans: batches on Dask, and the DICOM node."""
