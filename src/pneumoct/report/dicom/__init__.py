"""Results as DICOM objects in the source study."""
