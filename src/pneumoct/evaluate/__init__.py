"""Patient-wise splits and the scoring of models."""
