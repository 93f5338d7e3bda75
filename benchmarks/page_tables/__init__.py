"""The manual's tables of measured figures, made from the files in `benchmarks/results/`.

A page asks for one with the line `<!-- table: MODULE.FUNCTION WORDS -->`. The function takes the words, and returns the
table's rows, with the header first. `python benchmarks/results_page.py` writes the table under that line.
"""

import re
from importlib import import_module

REQUEST = re.compile(r"(<!-- table: (\w+)\.(\w+)(.*) -->\n)(?:\|.*\n)*")


def with_tables(page: str) -> str:
    def table(request: re.Match[str]) -> str:
        line, module, function, words = request.groups()
        header, *rows = getattr(import_module(f"{__name__}.{module}"), function)(*words.split())
        return line + "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])

    return REQUEST.sub(table, page)
