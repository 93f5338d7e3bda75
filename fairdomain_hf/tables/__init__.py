"""A table's rows, and its cells as numbers, labels, ids, domains and groups. Nothing here imports torch."""
