"""Fairness objectives: modules that turn the per-sample losses of a labelled batch into one loss."""

from fairdomain_hf.trainers.objectives.base import UNKNOWN_GROUP, Objective, group_totals
from fairdomain_hf.trainers.objectives.group_dro import GroupDRO

__all__ = ["UNKNOWN_GROUP", "GroupDRO", "Objective", "group_totals"]
