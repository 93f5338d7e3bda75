"""The table in which a person reviews the rewrites, and its way back."""

import sys
from collections.abc import Sequence
from math import inf, isnan
from pathlib import Path

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.candidate import Candidate, ranked
from fairdomain_hf.prompts.settings import SRCPSettings
from fairdomain_hf.prompts.text import digest
from fairdomain_hf.settings import SWITCH_WORDS
from fairdomain_hf.tables.cells import locate, plain_text, read_numbers
from fairdomain_hf.tables.rows import read_table, write_table

COLUMNS = ["prompt_id", "prompt", "rewrite", "use", "score", "distance", "similarity", "reason"]


def prompt_id(prompt: str) -> str:
    """Blind to the spacing and case that spreadsheets alter. The letter keeps them from reading it as a number."""
    return "p" + digest(plain_text(prompt))[:12]


def write_review(
    path: Path, prompts: Sequence[str], found: Sequence[Sequence[Candidate]], settings: SRCPSettings
) -> None:
    """A row for each candidate, best first. A prompt without any gets one row, in which to write a rewrite."""
    rows: list[list[object]] = []
    for prompt, tried in zip(prompts, found, strict=True):
        accepted = ranked(tried, settings.diversity_weight)
        rejected = sorted((one for one in tried if one.rejection), key=lambda one: -(one.similarity or -1))
        for rank, candidate in enumerate(accepted + rejected):
            used = rank < min(settings.counterfactual_count, len(accepted))
            numbers = (candidate.score(settings.diversity_weight), candidate.distance, candidate.similarity)
            shown = ["" if number is None else f"{number:.4f}" for number in numbers]
            reason = "" if used else candidate.rejection or "passed, but others score higher"
            rows.append([prompt_id(prompt), prompt, candidate.text, "yes" if used else "no", *shown, reason])
        if not tried:
            rows.append([prompt_id(prompt), prompt, "", "no", "", "", "", "the generator only repeated the prompt"])
    write_table(pd.DataFrame(rows, columns=COLUMNS), path)


def read_review(path: str, prompts: Sequence[str]) -> list[list[str]]:
    """Each prompt's rewrites that are marked for use: those without a score first, then by score.

    The reviewer's word is final, so no filter is applied again.
    """
    table = read_table(path)
    if lacking := [column for column in ("prompt", "rewrite", "use") if column not in table]:
        raise InputError(f"{path} has no column {lacking[0]!r}. Review the file that `fairdomain prompts` writes.")
    scores = read_numbers(table, "score") if "score" in table else [inf] * len(table)
    ids = {prompt: prompt_id(prompt) for prompt in prompts if prompt and prompt.strip()}
    ours = set(ids.values())
    marked: dict[str, list[tuple[float, str]]] = {}
    for (row, cells), score in zip(table.to_dict("index").items(), scores, strict=True):
        where, listed_id = locate(table, row), cells.get("prompt_id", "").lower()
        use = plain_text(cells["use"])
        # An emptied cell means no. On a row that the reviewer added, it was more likely forgotten.
        if use not in SWITCH_WORDS and (use or (cells["rewrite"] and not cells.get("distance"))):
            raise InputError(f"{where}: use is {cells['use']!r}. Write yes or no.")
        used = SWITCH_WORDS.get(use, False)
        key = prompt_id(cells["prompt"]) if cells["prompt"] else listed_id
        if used and not (key and cells["rewrite"]):
            raise InputError(f"{where}: use is yes, but the {'rewrite' if key else 'prompt'} is empty. Fill it in.")
        if key not in ours and listed_id in ours:
            if used:
                raise InputError(
                    f"{where}: the prompt is no longer the one that {listed_id} stands for. Edit only the rewrite, and "
                    "save the file as CSV UTF-8 or xlsx, since other formats lose characters."
                )
            key = listed_id
        if key in ours:
            marked.setdefault(key, []).extend([(-inf if isnan(score) else -score, cells["rewrite"])] if used else [])
    if not marked:
        raise InputError(f"{path} holds none of this data's prompts. Run `fairdomain prompts` on the same data.")
    if unreviewed := len(ours - marked.keys()):
        print(f"{path} lacks {unreviewed} of the {len(ours)} prompts. They get no counterfactuals.", file=sys.stderr)
    chosen = {key: list(dict.fromkeys(rewrite for _, rewrite in sorted(rows))) for key, rows in marked.items()}
    return [chosen.get(ids.get(prompt, ""), []) for prompt in prompts]
