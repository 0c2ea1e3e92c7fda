"""The airways and the vessels."""
