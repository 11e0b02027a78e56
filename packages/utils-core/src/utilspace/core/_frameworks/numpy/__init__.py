"""The adapter of NumPy, which also has Python's own random generators."""
