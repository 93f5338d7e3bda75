"""How a dataset's classes correspond to a model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import label_name, parse_pairs, plain_text

JOIN = "+"


@dataclass(frozen=True)
class ClassMap:
    """The classes that are scored, and the index among them of each of the data's and each of the model's."""

    names: list[str]
    of_data: np.ndarray
    of_model: np.ndarray

    @classmethod
    def by_name(cls, names: Sequence[str], data: Sequence[str], model: Sequence[str]) -> Self:
        """For a model and the data that it was trained on. A class that is not among `names` counts as the first."""
        index = {name: position for position, name in enumerate(names)}
        return cls(list(names), *(_indices([index.get(name, 0) for name in side]) for side in (data, model)))

    @classmethod
    def between(
        cls, data: Sequence[str], model: Sequence[str], segments: bool, label_map: str | None, positive: str | None
    ) -> Self:
        """Scores take the data's names. Of a classifier's two classes, the one that holds `positive` comes last."""
        targets = _targets(data, model, segments, label_map)
        merged: dict[frozenset[int], list[str]] = {}
        for name, target in zip(data, targets, strict=True):
            merged.setdefault(target, []).append(name)
        if shared := [index for index in range(len(model)) if sum(index in target for target in merged) > 1]:
            raise InputError(f"--label-map gives the model's {model[shared[0]]!r} to two unlike classes. Choose one.")
        if not segments:
            unused = set(range(len(model))).difference(*merged)
            merged = dict(sorted((merged | {frozenset([i]): [model[i]] for i in unused}).items(), key=_lowest_index))
            if len(merged) == 2:
                merged = dict(sorted(merged.items(), key=lambda entry: positive in entry[1]))
        names = [JOIN.join(members) for members in merged.values()]
        if segments:
            names[0] = data[0]
        if len(names) < 2 or len(set(names)) < len(names):
            raise InputError(f"--label-map leaves the classes {', '.join(names)}. There must be two that differ.")
        place = {index: position for position, target in enumerate(merged) for index in target}
        of_data = [list(merged).index(target) for target in targets]
        return cls(names, _indices(of_data), _indices([place.get(index, 0) for index in range(len(model))]))

    def probabilities(self, of_model: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_model, of_model, len(self.names)).clip(max=1)


def _indices(values: list[int]) -> np.ndarray:
    return np.array(values, np.min_scalar_type(max(values, default=0)))


def _lowest_index(entry: tuple[frozenset[int], list[str]]) -> int:
    return min(entry[0])


def _key(name: str) -> str:
    return label_name(name) or plain_text(name)


def _targets(data: Sequence[str], model: Sequence[str], segments: bool, label_map: str | None) -> list[frozenset[int]]:
    """The model's classes that stand for each of the data's. A class that the map leaves out keeps its name."""
    known = {_key(name): index for index, name in enumerate(model)}
    pairs = {_key(ours): theirs for ours, theirs in parse_pairs(label_map).items()}
    both = f"The data has {', '.join(data)}, and the model predicts {', '.join(model)}."
    if stray := pairs.keys() - {_key(name) for name in data}:
        raise InputError(f"--label-map names {min(stray)!r}. {both} Write DATA_CLASS=MODEL_CLASS.")
    cure = "Say what corresponds with --label-map DATA_CLASS=MODEL_CLASS,..."
    if segments:
        cure += " or name the data's classes with --mask-values."
    targets = []
    for name in data:
        wanted = pairs.get(_key(name), name)
        parts = [wanted] if _key(wanted) in known else wanted.split(JOIN)
        if unknown := [part for part in parts if _key(part) not in known]:
            raise InputError(f"The model has no class {unknown[0].strip()!r}. {both} {cure}")
        targets.append(frozenset(known[_key(part)] for part in parts))
    if segments and not pairs and len(data) < len(model):
        raise InputError(f"The classes differ. {both} {cure}")
    if segments and 0 not in targets[0]:
        raise InputError(f"--label-map must leave {data[0]} as it is.")
    return targets
