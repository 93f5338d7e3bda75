"""A grid's tables and figures."""
