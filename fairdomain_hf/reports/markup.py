"""Tables of plain text, and their Markdown and LaTeX, in which users' text stays text."""

import re
from dataclasses import dataclass, field

from fairdomain_hf.reports.wording import printable

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"\dag{}",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    sections: list[list[list[str]]]  # runs of rows, with a rule between them
    footnotes: list[str] = field(default_factory=list)


def to_markdown(tables: list[Table], notes: list[str]) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    blocks = [markdown_text(note) for note in notes]
    for table in tables:
        rows = [line(row) for section in table.sections for row in section]
        blocks += [f"### {markdown_text(table.title)}"]
        blocks += ["\n".join([line(table.header), "|---" * len(table.header) + "|", *rows])]
        blocks += map(markdown_text, table.footnotes)
    return "\n\n".join(blocks) + "\n"


def to_latex(tables: list[Table], notes: list[str], fit_page: bool = False) -> str:
    """`fit_page` shrinks a table that is wider than the text."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex_text, cells)) + " \\\\\n"

    packages = "booktabs,adjustbox" if fit_page else "booktabs"
    opening, closing = ("\\begin{adjustbox}{max width=\\textwidth}\n", "\\end{adjustbox}\n") if fit_page else ("", "")
    blocks = [f"% Needs \\usepackage{{{packages}}}\n" + "".join(f"% {printable(note)}\n" for note in notes)]
    for table in tables:
        body = "\\midrule\n".join("".join(map(line, section)) for section in [[table.header], *table.sections])
        caption = _latex_text(" ".join([f"{table.title}.", *table.footnotes]))
        blocks.append(
            f"\\begin{{table}}\n\\centering\\footnotesize\n\\caption{{{caption}}}\n{opening}"
            f"\\begin{{tabular}}{{{'l' * len(table.header)}}}\n\\toprule\n{body}\\bottomrule\n"
            f"\\end{{tabular}}\n{closing}\\end{{table}}\n"
        )
    return "\n".join(blocks)


def markdown_text(text: str) -> str:
    """Text that no Markdown renderer takes for markup, mathematics or a link."""
    text = printable(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|#~$@=]|:(?=//)|(?<=www)\.", lambda mark: f"\\{mark.group()}", text)


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text))
