"""A file or a folder for each method, and their registry."""
