"""Variants of what a model is told, which show how much it leans on prompts, attributes and DAFN."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.predictor import Context, Predictor
from fairdomain_hf.inference.settings import NEEDS, NONE
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.processing.processor import RARE_GROUPS
from fairdomain_hf.prompts import SRCPSettings, counterfactuals, describe_yield
from fairdomain_hf.tables.cells import plain_text
from fairdomain_hf.tables.flags import INTERSECTION
from fairdomain_hf.tables.groups import match_group

REWORDED = "reworded"
# The protocol of each variant. Rewordings go on from 1 for as long as a prompt has rewrites.
PROTOCOL_OF = {
    "dafn-off": "dafn",
    "attributes-withheld": "attributes",
    "attributes-swapped": "attributes",
    "empty-prompts": "prompts",
    "shuffled-prompts": "prompts",
    f"{REWORDED}-1": "prompts",
}


@dataclass(frozen=True)
class Variant:
    name: str
    description: str
    context: Context


def protocols_for(predictor: Predictor, names: list[str] | None) -> list[str]:
    """Without `names`, all that apply."""
    config, processor = predictor.model.config, predictor.processor
    applies = {
        "prompts": processor.text_length,
        "attributes": processor.columns,
        "dafn": config.dafn_groups and config.use_dafn,
    }
    chosen = None if names is None else [name for name in names if name != NONE]
    for name in chosen or []:
        if not applies[name]:
            raise InputError(f"--protocols {name} is for a model that {NEEDS[name]}, which this one does not.")
    return [name for name in NEEDS if applies[name]] if chosen is None else chosen


def variants_of(
    protocols: Sequence[str], predictor: Predictor, frame: pd.DataFrame, usual: Context, srcp: SRCPSettings, seed: int
) -> tuple[list[Variant], list[str]]:
    """The variants that change something for at least one image, and notes on them and on the rest."""
    variants, notes, processor = [], [], predictor.processor
    if "dafn" in protocols:
        variants.append(Variant("dafn-off", "DAFN is switched off.", replace(usual, without_dafn=True)))
    if "attributes" in protocols:
        read = ", ".join(processor.columns)
        withheld = predictor.context(frame.drop(columns=processor.columns, errors="ignore").to_dict("records"))
        swapped = predictor.context(swap_attributes(frame, processor, seed).to_dict("records"))
        variants += [
            Variant("attributes-withheld", f"The model gets {read} as unknown.", withheld),
            Variant("attributes-swapped", f"The model gets another group's {read}.", swapped),
        ]
        if processor.text_length and "text" in frame and frame["text"].any():
            notes.append("Where an image's own text names its attributes, withholding and swapping leave that text.")
    if "prompts" in protocols:
        empty, shuffled = [""] * len(frame), shuffle_prompts(usual.prompts, seed)
        variants += [
            Variant("empty-prompts", "Every prompt is empty.", replace(usual, prompts=empty)),
            Variant("shuffled-prompts", "Each image has another image's prompt.", replace(usual, prompts=shuffled)),
        ]
        rewrites = counterfactuals(usual.prompts, srcp)
        notes.append(describe_yield(rewrites, srcp))
        for rank in range(max(map(len, rewrites))):
            prompts = [(found[rank:] or [prompt])[0] for prompt, found in zip(usual.prompts, rewrites, strict=True)]
            description = f"Each prompt is replaced by its rewrite number {rank + 1}, where it has one."
            variants.append(Variant(f"{REWORDED}-{rank + 1}", description, replace(usual, prompts=prompts)))
    if idle := [variant.name for variant in variants if not variant.context.differs_from(usual).any()]:
        notes.append(f"Left out, since the model would be told the same for every image: {', '.join(idle)}.")
    return [variant for variant in variants if variant.name not in idle], notes


def shuffle_prompts(prompts: Sequence[str], seed: int) -> list[str]:
    """Another image's prompt for each image. It is never the same text, unless there is no other."""
    rng = np.random.default_rng(seed)
    codes, distinct = pd.factorize(pd.Series([plain_text(prompt) for prompt in prompts]))
    if len(distinct) < 2:
        return list(prompts)
    drawn = codes[rng.permutation(len(codes))]
    same = drawn == codes
    drawn[same] = (codes[same] + rng.integers(1, len(distinct), same.sum())) % len(distinct)
    first_with = np.unique(codes, return_index=True)[1]
    return [prompts[first_with[code]] for code in drawn]


def swap_attributes(frame: pd.DataFrame, processor: FairProcessor, seed: int) -> pd.DataFrame:
    """Each known value that the model reads is replaced by one from another group that the model knows."""
    rng, swapped = np.random.default_rng(seed), frame.copy()
    for column in (name for name in processor.columns if name in frame):
        known = _known_groups(processor, column)
        groups = [
            match_group(column, value, known, processor.bins, column in processor.signed) for value in frame[column]
        ]
        # A template shows the value itself, so it comes from a patient of that group where there is one.
        values = defaultdict(list)
        for group, value in zip(groups, frame[column], strict=True):
            values[group].append(value)
        choices = known or sorted(filter(None, values))
        cells = []
        for group, value in zip(groups, frame[column], strict=True):
            if group is not None and (others := [other for other in choices if other != group]):
                other = others[rng.integers(len(others))]
                value = values[other][rng.integers(len(values[other]))] if values[other] else other
            cells.append(value)
        swapped[column] = cells
    return swapped


def _known_groups(processor: FairProcessor, column: str) -> list[str]:
    """The model's groups of one column, also where it reads the column only within an intersection."""
    known = set()
    for attribute, groups in processor.attribute_groups.items():
        if column in (parts := attribute.split(INTERSECTION)):
            known |= {
                group.split(" & ", len(parts) - 1)[parts.index(column)] for group in groups if group != RARE_GROUPS
            }
    return sorted(known)
