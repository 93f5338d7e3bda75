"""Any supported dataset as the same rows, in a `datasets.DatasetDict`."""

from fairdomain_hf.data.facts import DatasetFacts, describe
from fairdomain_hf.data.loading import load_dataset
from fairdomain_hf.data.sides import names_a_side

__all__ = ["DatasetFacts", "describe", "load_dataset", "names_a_side"]
