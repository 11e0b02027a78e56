"""The checkpoints of a run: sharded, written in the background, rotated and resumed."""
