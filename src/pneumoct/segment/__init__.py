"""Lungs, lesions and lobes at inference time."""
