"""Scoring models: metrics with intervals, calibration and the shortcut audit."""
