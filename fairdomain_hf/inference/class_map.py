"""How a dataset's classes correspond to a model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.images import IGNORE
from fairdomain_hf.scoring.cases.decision import WITHOUT_RULE
from fairdomain_hf.tables.flags import parse_pairs
from fairdomain_hf.tables.labels import UnclearPositiveError, label_key

JOIN = "+"
LabelMap = str | Mapping[str, str] | None


@dataclass(frozen=True)
class ClassMap:
    """The classes that are scored, and the index among them of each of the data's and each of the model's.

    A finding that is not scored has the index `len(names)`.
    """

    names: list[str]
    of_data: np.ndarray
    of_model: np.ndarray

    @classmethod
    def by_name(cls, names: Sequence[str], data: Sequence[str], model: Sequence[str], otherwise: int = 0) -> Self:
        """For a model and the data that it was trained on. A class that is not among `names` gets `otherwise`."""
        index = {label_key(name): position for position, name in enumerate(names)}
        return cls(
            list(names), *(_indices([index.get(label_key(name), otherwise) for name in side]) for side in (data, model))
        )

    @classmethod
    def between(cls, data: Sequence[str], model: Sequence[str], segments: bool, label_map: LabelMap) -> Self:
        """Scores take the data's names."""
        targets = _targets(data, model, segments, label_map)
        merged: dict[frozenset[int], list[str]] = {}
        for name, target in zip(data, targets, strict=True):
            merged.setdefault(target, []).append(name)
        if shared := [index for index in range(len(model)) if sum(index in target for target in merged) > 1]:
            raise InputError(f"--label-map gives the model's {model[shared[0]]!r} to two unlike classes. Choose one.")
        if not segments:
            unused = set(range(len(model))).difference(*merged)
            merged = dict(sorted((merged | {frozenset([i]): [model[i]] for i in unused}).items(), key=_lowest_index))
        names = [JOIN.join(members) for members in merged.values()]
        if segments:
            names[0] = data[0]
        if len(names) < 2 or len(set(names)) < len(names):
            raise InputError(f"--label-map leaves the classes {', '.join(names)}. There must be two that differ.")
        place = {index: position for position, target in enumerate(merged) for index in target}
        of_data = [list(merged).index(target) for target in targets]
        return cls(names, _indices(of_data), _indices([place.get(index, 0) for index in range(len(model))]))

    @classmethod
    def of_findings(cls, data: Sequence[str], model: Sequence[str], label_map: LabelMap) -> Self:
        """The data's findings that the model predicts, or that the map names. Each is scored by itself."""
        named = {*map(label_key, model), *map(label_key, parse_pairs(label_map))}
        names = [name for name in data if label_key(name) in named] or list(data)
        targets = _targets(names, model, False, label_map)
        place = {index: position for position, target in enumerate(targets) for index in target}
        if len(place) < sum(map(len, targets)):
            raise InputError("--label-map gives one of the model's findings to two of the data's. Choose one.")
        of_data = [names.index(name) if name in names else len(names) for name in data]
        return cls(names, _indices(of_data), _indices([place.get(index, len(names)) for index in range(len(model))]))

    def with_positive(self, in_data: int | None, in_model: int | None) -> Self:
        """Of two classes, the one that holds the data's positive class comes last, or else that of the model's."""
        if in_data is None and in_model is None:
            raise UnclearPositiveError(self.names)
        if self.of_model[in_model] if in_data is None else self.of_data[in_data]:
            return self
        swapped = _indices([1, 0, 2])
        return type(self)(self.names[::-1], swapped[self.of_data], swapped[self.of_model])

    @cached_property
    def members(self) -> np.ndarray:
        """A row for each scored class, with 1 for each of the model's classes that it holds."""
        return (self.of_model == np.arange(len(self.names))[:, None]).astype(float)

    def thresholds(self, of_model: np.ndarray) -> np.ndarray:
        """The scored classes' thresholds, from those of the model's. NaN stands for none."""
        if (joined := (self.members.sum(1) > 1) & (self.members @ ~np.isnan(of_model) > 0)).any():
            raise InputError(
                f"--label-map joins classes into {self.names[joined.argmax()]!r}, so the model's thresholds for them "
                f"do not apply. {WITHOUT_RULE}"
            )
        return of_model[self.members.argmax(1)]

    def reference(self, mask: np.ndarray) -> np.ndarray:
        """A data's mask in the scored classes. Ignored pixels stay so, and a class without a name is background."""
        table = np.zeros(IGNORE + 1, np.uint8)
        table[: len(self.of_data)], table[IGNORE] = self.of_data, IGNORE
        return table[mask]


def _indices(values: list[int]) -> np.ndarray:
    return np.array(values, np.min_scalar_type(max(values, default=0)))


def _lowest_index(entry: tuple[frozenset[int], list[str]]) -> int:
    return min(entry[0])


def _targets(data: Sequence[str], model: Sequence[str], segments: bool, label_map: LabelMap) -> list[frozenset[int]]:
    """The model's classes that stand for each of the data's. A class that the map leaves out keeps its name."""
    known = {label_key(name): frozenset([index]) for index, name in enumerate(model)}
    pairs = {label_key(ours): theirs for ours, theirs in parse_pairs(label_map).items()}
    both = f"The data has {', '.join(data)}, and the model predicts {listed(model, 20)}."
    if stray := pairs.keys() - {label_key(name) for name in data}:
        raise InputError(f"--label-map names {min(stray)!r}. {both} Write DATA_CLASS=MODEL_CLASS.")
    cure = "Say what corresponds with --label-map DATA_CLASS=MODEL_CLASS,..."
    if segments:
        cure += " or name the data's classes with --mask-values."
        # The background is whatever is not scored, also for a model that has no class of that name.
        background = known.setdefault(label_key(data[0]), frozenset())
        if len(data) == len(model) == 2 and (label_key(model[1]).isdigit() or label_key(data[1]).isdigit()):
            known.setdefault(label_key(data[1]), frozenset([1]))
    targets = []
    for name in data:
        wanted = pairs.get(label_key(name), name)
        parts = [wanted] if label_key(wanted) in known else wanted.split(JOIN)
        if unknown := [part for part in parts if label_key(part) not in known]:
            raise InputError(f"The model has no class {unknown[0].strip()!r}. {both} {cure}")
        targets.append(frozenset().union(*(known[label_key(part)] for part in parts)))
    if segments and not pairs and len(data) < len(model):
        raise InputError(f"The classes differ. {both} {cure}")
    if segments and not background <= targets[0]:
        raise InputError(f"--label-map must leave {data[0]} as it is.")
    return targets
