"""A comparison of runs, for people."""
