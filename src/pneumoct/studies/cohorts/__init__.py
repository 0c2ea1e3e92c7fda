"""From a table to a cohort: its outcome, inputs, scans and splits."""
