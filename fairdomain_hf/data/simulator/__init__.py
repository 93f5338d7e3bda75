"""A seeded cohort of simulated optic discs, each seen in two modalities."""

from fairdomain_hf.data.simulator.cohort import Cohort, Patient
from fairdomain_hf.data.simulator.imaging import MODALITIES

__all__ = ["MODALITIES", "Cohort", "Patient"]
