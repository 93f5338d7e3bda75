"""From the benchmark of a long `predict`."""

from page_tables.kept import Table, read_json


def times() -> Table:
    seconds = read_json("archive")["seconds"]
    rows = [
        [name.capitalize(), f"{each:.0f} s", f"{each / seconds['one process']:.0%}"] for name, each in seconds.items()
    ]
    return [["", "Time", "Of one process's"], *rows]
