"""The objectives' settings. They lie apart from the mathematics so that flags are listed and checked without torch."""

from dataclasses import dataclass

from fairdomain_hf.settings import Checked, setting


@dataclass
class ObjectiveSettings(Checked):
    balance_groups: bool = setting(False, "draw each group equally often, and not each image")


@dataclass
class FCLSettings(ObjectiveSettings):
    fcl_weight: float = setting(1.0, "the weight of the fairness term")
    fcl_form: str = setting("shortfall", "printed is the paper's own formula", choices=("shortfall", "printed"))
    fcl_rate: float = setting(0.3, "the weight of a batch in each group's running score", low=1e-6, high=1)
    fcl_straight_through: bool = setting(True, "pass a batch's whole gradient, and not only that share of it")
    fcl_group_weights: str = setting("entropy", "entropy, inverse-log, or your own, such as sex=female:2,sex=male:1")


@dataclass
class DROSettings(ObjectiveSettings):
    dro_step_size: float | None = setting(None, "how fast weight moves to the worst group: 0.01 to 0.1")
    dro_size_adjustment: float = setting(0.0, "a group of n images counts as this over the root of n worse")


@dataclass
class AdversarialSettings(ObjectiveSettings):
    reversal_strength: float = setting(0.1, "how hard the encoder works against the adversary, once warmed up")


@dataclass
class FEBSSettings(ObjectiveSettings):
    febs_form: str = setting("upweight", "official favours the best group", choices=("upweight", "official"))
    febs_gamma: float = setting(1.0, "the power on the ratio of the groups' losses")
    febs_share: float = setting(0.8, "the scaled Dice loss's share; the rest is the supervised loss", high=1)
