"""A result folder and its one owner: opening, saving, measuring again, and a reader's work."""
