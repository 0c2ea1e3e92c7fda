"""Whether a scan and its segmentation can be trusted: refusals and notes."""
