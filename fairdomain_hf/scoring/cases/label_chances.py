"""Check `label_chance`, the chance that each case had of being labelled, against the labels that are there."""

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.settings import SWITCH_WORDS
from fairdomain_hf.tables.cells import cell_text, locate, per_value, read_numbers
from fairdomain_hf.tables.labels import label_name

CHANCE, CHOSEN = "label_chance", "to_label"
_SURPRISE = 5  # standard deviations


def surplus(chance: np.ndarray, drawn: np.ndarray) -> int:
    """1 if far more cases were drawn than the chances foretell, -1 if far fewer, else 0."""
    excess = drawn.sum() - chance.sum()
    return int(np.sign(excess)) if abs(excess) > _SURPRISE * np.sqrt(chance @ (1 - chance)) + 0.5 else 0


def read_chosen(frame: pd.DataFrame) -> np.ndarray:
    def is_chosen(cell: object) -> bool:
        if (word := label_name(cell) or "false") not in SWITCH_WORDS:
            raise InputError(f"{CHOSEN} is {cell_text(cell)!r}. Write true or false.")
        return SWITCH_WORDS[word]

    return per_value(frame[CHOSEN], is_chosen, where=lambda row: locate(frame, row)).to_numpy(dtype=bool)


def read_chances(
    frame: pd.DataFrame, labelled: np.ndarray, domains: np.ndarray, skip_missing: bool
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns `label_chance` and `to_label` of the cases, and notes. Where all or none are labelled, it is 1."""
    chance = read_numbers(frame, CHANCE)
    recorded = CHOSEN in frame.columns
    chosen = read_chosen(frame) | (labelled & ~(chance < 1)) if recorded else labelled.copy()
    notes = []
    for domain in dict.fromkeys(domains):
        rows = domains == domain
        planned = ~np.isnan(chance[rows]).all() and (chosen[rows] | labelled[rows]).any()
        if not planned or (labelled[rows].all() and not chosen[rows].all()):
            chance[rows], chosen[rows] = 1, labelled[rows]
            continue
        chance[rows & labelled & np.isnan(chance)] = 1
        if (wrong := rows & ~((chance > 0) & (chance <= 1))).any():
            raise InputError(
                f"{locate(frame, frame.index[wrong][0])}: {CHANCE} is {cell_text(frame[CHANCE][wrong].iloc[0])!r}. It "
                "must be above 0 and at most 1, since the labelled cases cannot speak for one that had no chance."
            )
        chosen |= rows & (chance == 1)
        notes += _check_domain(frame[rows], chance[rows], chosen[rows], labelled[rows], skip_missing, recorded)
    return {CHANCE: chance, CHOSEN: np.where(chosen, "true", "false").astype(object)}, notes


def _check_domain(
    frame: pd.DataFrame, chance: np.ndarray, chosen: np.ndarray, labelled: np.ndarray, skip: bool, recorded: bool
) -> list[str]:
    cure = "Label them, or leave them out with --skip-missing. If they are the hard ones, the model then looks better."
    left, unasked, used = chosen & ~labelled, labelled & ~chosen, (chosen & labelled).sum()
    if left.any() and not skip:
        raise InputError(
            f"{locate(frame, frame.index[left][0])}: this case was chosen but has no label ({left.sum()} of the "
            f"{chosen.sum()} chosen have none). {cure}"
        )
    counts = f"{used} cases are labelled, where {CHANCE} foretells about {chance.sum():.0f}."
    if not recorded and surplus(chance, chosen) < 0 and not skip:
        raise InputError(f"{locate(frame)}: {counts} Some chosen cases must lack their label. {cure}")
    if not recorded and surplus(chance, chosen) > 0 and not labelled.all():
        raise InputError(
            f"{locate(frame)}: {counts} Keep all the rows that were drawn from, and give a case that was labelled for "
            f"another reason a {CHANCE} of 1."
        )
    if (chance == 1).all() or not used:
        return []
    where = f"On {frame['domain'].iloc[0]}, the" if "domain" in frame.columns else "The"
    notes = [f"{where} scores are estimated from {used} labelled cases of {len(frame)}, weighted by {CHANCE}."]
    if not recorded and not labelled.all() and abs(used - chance.sum()) >= 1:
        notes.append(counts)
    if left.any():
        notes.append(f"{left.sum()} of the {chosen.sum()} chosen cases have no label and are left out.")
    if unasked.any():
        notes.append(
            f"{unasked.sum()} labels of cases that were not chosen are not used, since they would bias the estimates."
        )
    return notes
