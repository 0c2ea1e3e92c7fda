"""Masks that the user brings, in this product's numbering and fitted to the scan."""
