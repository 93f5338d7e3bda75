"""The groups that an objective trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.groups import Bins, assign_groups

UNKNOWN_GROUP = -1
MAX_GROUPS = 256


@dataclass
class TrainingGroups:
    """The groups of the labelled training images, over all attributes in one list.

    Attributes:
        names: for each attribute, its groups.
        of_rows: (images, attributes), each an index into the one list, or `UNKNOWN_GROUP`.
    """

    names: dict[str, list[str]]
    of_rows: np.ndarray

    @classmethod
    def find(cls, frame: pd.DataFrame, attributes: Sequence[str], bins: Bins) -> Self:
        names: dict[str, list[str]] = {}
        columns = []
        for attribute in attributes:
            codes, found = pd.factorize(assign_groups(frame, attribute, bins), sort=True)
            if not 2 <= len(found) <= MAX_GROUPS:
                raise InputError(
                    f"An objective needs 2 to {MAX_GROUPS} groups, and the source's training images have {len(found)} "
                    f"under {attribute}. Name others with --objective-attributes, or use --bins for a number."
                )
            columns.append(np.where(codes < 0, UNKNOWN_GROUP, codes + sum(map(len, names.values()))))
            names[attribute] = list(found)
        return cls(names, np.stack(columns, 1))

    @property
    def labels(self) -> list[str]:
        """Such as `race=asian`."""
        return [f"{attribute}={group}" for attribute, groups in self.names.items() for group in groups]

    @property
    def sizes(self) -> list[int]:
        return np.bincount(self.of_rows[self.of_rows != UNKNOWN_GROUP]).tolist()

    def balanced_chances(self) -> np.ndarray:
        """Each image's chance if an attribute is drawn, then a group, then a member. Unknown ones keep theirs."""
        chances = []
        for column, groups in zip(self.of_rows.T, self.names.values(), strict=True):
            known = column != UNKNOWN_GROUP
            chances.append(np.where(known, known.sum() / (len(groups) * np.array(self.sizes)[column]), 1) / len(column))
        return np.mean(chances, 0)
