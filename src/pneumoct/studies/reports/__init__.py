"""What a study writes: its folder, charts and methods paragraph."""
