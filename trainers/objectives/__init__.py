"""Fairness objectives: modules that turn the per-sample losses of a labelled batch into one loss."""

import lazy_loader

from fairdomain_hf.trainers.objectives import settings
from fairdomain_hf.trainers.registry import Registry

OFF = "none"
OBJECTIVES = Registry(
    "objective",
    {
        "fcl": ("objectives.fcl:FCL", settings.FCLSettings),
        "group-dro": ("objectives.group_dro:GroupDRO", settings.DROSettings),
        "adversarial": ("objectives.adversarial:Adversarial", settings.AdversarialSettings),
        "febs": ("objectives.febs:FEBS", settings.FEBSSettings),
    },
)
_NAMES = OBJECTIVES.names_by_module("objectives.") | {"base": ["Objective"], "groups": ["TrainingGroups"]}
_NAMES["settings"].append("ObjectiveSettings")
__getattr__, _, _lazy_names = lazy_loader.attach(__name__, submod_attrs=_NAMES)
__all__ = ["OBJECTIVES", "OFF", *_lazy_names]
