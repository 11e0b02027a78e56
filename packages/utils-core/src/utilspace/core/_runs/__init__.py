"""`Checkpoints`: the steps of a run, saved and resumed by all ranks together."""
