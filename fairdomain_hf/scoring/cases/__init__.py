"""Each case's scores, from a table's labels and from masks."""
