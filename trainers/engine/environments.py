"""Environments: the parts of the source data that a generalisation method is asked to treat alike."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.groups import Bins, assign_groups
from fairdomain_hf.trainers.engine.augment import blend, gaussian_blur, restyle

DOMAINS, STYLES, APPEARANCE, SINGLE = "domains", "styles", "appearance", "single"
MAX_ENVIRONMENTS = 32  # every batch holds them all
# Under these rules every environment holds all the images.
LOOKS = {
    STYLES: ["unchanged", "mildly restyled", "widely restyled"],
    APPEARANCE: ["unchanged", "dark and flat", "blurred and noisy"],
    SINGLE: ["all"],
}


@dataclass
class Environments:
    """`members[k]` holds the rows from which the environment `names[k]` draws."""

    rule: str
    names: list[str]
    members: list[np.ndarray]

    @classmethod
    def build(cls, rule: str, frame: pd.DataFrame, bins: Bins | None = None) -> "Environments":
        """`rule` is `domains`, one of `LOOKS`, or an attribute such as `race` or `race*label`."""
        if rule in LOOKS:
            return cls(rule, LOOKS[rule], [np.arange(len(frame))] * len(LOOKS[rule]))
        try:
            groups = frame["domain"] if rule == DOMAINS else assign_groups(frame, rule, bins)
        except InputError as error:
            raise InputError(f"--environments {rule}: {error} It also takes {DOMAINS} and {STYLES}.") from None
        # Patients of no known group are an environment too, or they would never be trained on.
        groups = groups.fillna("unknown")
        names = sorted(set(groups))
        return cls(rule, names, [np.flatnonzero(groups == name) for name in names])

    def __len__(self) -> int:
        return len(self.names)

    def of_positions(self, batch_size: int) -> np.ndarray:
        """The environment at each position of a batch: 0, 1, 2, 0, 1, 2 and so on."""
        return np.arange(batch_size) % len(self)

    def restyle(self, pixels: Tensor) -> Tensor:
        """Give each image of a batch the look of its position's environment."""
        if self.rule not in (STYLES, APPEARANCE):
            return pixels
        pixels = pixels.clone()
        if self.rule == STYLES:
            for place, strength in ((1, 0.6), (2, 1.2)):
                pixels[place :: len(self)] = restyle(pixels[place :: len(self)], strength)
            return pixels
        dark, blurred = pixels[1 :: len(self)], pixels[2 :: len(self)]
        dark.pow_(1.8)
        dark.copy_(blend(dark.mean((1, 2, 3), keepdim=True), dark, 0.6))
        deviation = pixels.shape[-1] / 128
        noise = 0.04 * torch.randn_like(blurred[:, :1])
        blurred.copy_((gaussian_blur(blurred, deviation, deviation) + noise).clamp(0, 1))
        return pixels
