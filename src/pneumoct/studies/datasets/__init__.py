"""Manifests and what they list: cases, cohorts, splits and duplicates."""
