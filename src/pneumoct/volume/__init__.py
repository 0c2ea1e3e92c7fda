"""Geometry, CT volumes, label maps and resampling, in one internal orientation."""
