"""Deformable registration of two chests. docs/change.md sets it beside SimpleITK and elastix."""
