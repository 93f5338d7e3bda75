"""Fairness objectives: modules that turn the per-sample losses of a labelled batch into one loss."""

from fairdomain_hf.trainers.objectives.adversarial import Adversarial
from fairdomain_hf.trainers.objectives.base import Objective, ObjectiveSettings
from fairdomain_hf.trainers.objectives.fcl import FCL
from fairdomain_hf.trainers.objectives.febs import FEBS
from fairdomain_hf.trainers.objectives.group_dro import GroupDRO
from fairdomain_hf.trainers.objectives.groups import UNKNOWN_GROUP, TrainingGroups

__all__ = [
    "FCL",
    "FEBS",
    "OBJECTIVES",
    "UNKNOWN_GROUP",
    "Adversarial",
    "GroupDRO",
    "Objective",
    "ObjectiveSettings",
    "TrainingGroups",
]

OBJECTIVES: dict[str, type[Objective]] = {"fcl": FCL, "group-dro": GroupDRO, "adversarial": Adversarial, "febs": FEBS}
