"""Networks, augmentation and the training loop: the only package that imports PyTorch."""
