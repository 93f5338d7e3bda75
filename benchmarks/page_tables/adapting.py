"""From the benchmarks of `adapt`."""

from page_tables.kept import Table, read_json


def harm() -> Table:
    rows = [
        [
            f"`{row['shift']}`",
            f"`{row['model']}`",
            f"{row['shuffled']:.0%} of {row['labels']}",
            row["decision"],
            f"{row['before']:.3f}",
            f"{row['after']:.3f}",
        ]
        for row in read_json("adapt_harm")["rows"]
    ]
    return [["Shift", "Model", "Labels shuffled", "Decision", "Score before", "Score after"], *rows]
