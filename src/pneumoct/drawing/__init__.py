"""Pictures of a scan under its masks, for reports, the editor and notebooks."""
