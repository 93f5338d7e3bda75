"""Grids: methods by attributes by seeds under one budget, with the tables and figures that compare them."""

from fairdomain_hf.trainers.grid.command import Outcome, benchmark
from fairdomain_hf.trainers.grid.documents import shipped_grids

__all__ = ["Outcome", "benchmark", "shipped_grids"]
