"""The folder of one step of a run: a data file for each rank, and an index."""
