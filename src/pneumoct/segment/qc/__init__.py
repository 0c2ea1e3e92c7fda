"""Refusals and notes about a scan and its segmentation."""
