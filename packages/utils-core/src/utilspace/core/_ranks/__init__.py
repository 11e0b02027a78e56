"""The processes of a distributed job: which one this is, their logs and their sums."""
