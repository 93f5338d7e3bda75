"""SRCP: rewrites of a prompt that change its wording and the patient's demographics, and keep its findings."""

from fairdomain_hf.prompts.candidate import Candidate
from fairdomain_hf.prompts.selection import candidates, counterfactuals, describe_yield
from fairdomain_hf.prompts.settings import SRCPSettings

__all__ = ["Candidate", "SRCPSettings", "candidates", "counterfactuals", "describe_yield"]
