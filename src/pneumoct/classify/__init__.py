"""A classifier's model folder, loaded and applied. Nothing here needs PyTorch."""
