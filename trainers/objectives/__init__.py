"""Fairness objectives: modules that turn the per-sample losses of a labelled batch into one loss."""

from importlib import import_module
from typing import Any

from fairdomain_hf.trainers.lookup import Registry
from fairdomain_hf.trainers.objectives import settings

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
_HOMES = OBJECTIVES.homes() | {
    "Objective": f"{__name__}.base",
    "ObjectiveSettings": f"{__name__}.settings",
    "TrainingGroups": f"{__name__}.groups",
}
__all__ = ["OBJECTIVES", "OFF", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
