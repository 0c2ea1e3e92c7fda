"""Scoring models on held-out patients, with intervals and against baselines."""
