"""A file for each network."""
