"""Where the bytes of checkpoints live."""
