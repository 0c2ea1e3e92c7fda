"""The format of a stored evaluation. `studies` computes and writes it."""
