"""A job of thousands of ranks on one machine, for the benchmark `scale`."""
