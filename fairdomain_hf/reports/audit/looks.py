"""Which cases stand for each look in the gallery: the most typical, and those that the model got most wrong."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.audit.command import Audit
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE
from fairdomain_hf.scoring.cases.table import columns_named
from fairdomain_hf.tables.cells import read_numbers, resolve_path
from fairdomain_hf.tables.groups import assign_groups
from fairdomain_hf.tables.looks import LOOK, LOOK_DISTANCE

SHOWN = 6


@dataclass(frozen=True)
class Example:
    path: Path
    caption: str


@dataclass(frozen=True)
class Look:
    name: str
    cases: int
    labelled: int
    typical: list[Example]
    worst: list[Example]


def looks_of(audit: Audit) -> list[Look]:
    """The one with the largest mean error first. There are none unless the audit compares the looks of `predict`."""
    cases = audit.cases
    if not {LOOK, LOOK_DISTANCE, "file_name"} <= set(cases.columns):
        return []
    folder, (errors, captions) = Path(cases.attrs.get("path", "")).parent, _errors(audit)
    frame = pd.DataFrame(
        {
            "look": assign_groups(cases, LOOK).to_numpy(),
            "distance": read_numbers(cases, LOOK_DISTANCE),
            "file": cases["file_name"].to_numpy(),
            "error": errors,
            "caption": captions,
            "chance": cases[CHANCE].to_numpy(float) if CHANCE in cases.columns else 1.0,
        }
    )

    def examples(rows: pd.DataFrame) -> list[Example]:
        return [Example(resolve_path(folder, file), caption) for file, caption in rows[["file", "caption"]].to_numpy()]

    found = []
    for name, part in frame.groupby("look"):
        labelled = part.dropna(subset="error")
        typical, worst = part.nsmallest(SHOWN, "distance"), labelled.nlargest(SHOWN, "error")
        error = np.average(labelled["error"], weights=1 / labelled["chance"]) if len(labelled) else -np.inf
        found.append((error, Look(str(name), len(part), len(labelled), examples(typical), examples(worst))))
    return [look for _, look in sorted(found, key=lambda each: -each[0])]


def _errors(audit: Audit) -> tuple[np.ndarray, list[str]]:
    """Each case's lack of Dice, or how far its worst score is from the label, and that in words. NaN if unlabelled."""
    cases = audit.cases
    if not (classification := Classification.of(cases, audit.settings)):
        dice = cases[columns_named(cases, "dice")].mean(axis=1).to_numpy(float)
        return 1 - dice, ["" if np.isnan(each) else f"Dice {each:.3f}" for each in dice]
    (truth, known), scores = classification.truth(cases), classification.scores(cases)[0]
    misses = np.where(known & ~np.isnan(scores), np.abs(truth - scores), -1)
    errors = misses.max(axis=1)
    names = [f"class {name}" if name.isdigit() else name for name in classification.columns]
    captions = [
        f"{'Is' if truth[row, at] else 'Is not'} {names[at]}, scored {scores[row, at]:.2f}" if errors[row] >= 0 else ""
        for row, at in enumerate(misses.argmax(axis=1))
    ]
    return np.where(errors >= 0, errors, np.nan), captions
