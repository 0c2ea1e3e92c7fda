"""Studies of a labelled cohort: train, evaluate, compare and predict."""
