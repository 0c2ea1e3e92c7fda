"""Rows of features from scans as pneumoct reads them: the only part that knows of lungs."""
