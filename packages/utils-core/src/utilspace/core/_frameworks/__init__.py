"""What core knows of NumPy, torch and JAX: one adapter for each."""
