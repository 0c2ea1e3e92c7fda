"""The airways and the vessels. Only `figures` can be imported without SciPy."""
