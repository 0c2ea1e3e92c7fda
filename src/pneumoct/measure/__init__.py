"""Measurements: pure functions of volumes and masks."""
