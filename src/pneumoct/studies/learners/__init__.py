"""Fitting a classifier to a cohort. `train` fits the networks that need PyTorch."""
