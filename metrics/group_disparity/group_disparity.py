"""The gap between groups, with its interval and a verdict."""

import evaluate

# The module, not the class: `evaluate.load` takes the first metric class that it finds in this file.
from fairdomain_hf.metrics import base


class GroupDisparity(base.GroupMetric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="The largest gap between groups with its interval, p-value and verdict, and STD, DI and RPG.",
            citation="",
            inputs_description=base.INPUTS + "Returns:\n    One result of an audit, without the equity scaling.\n",
            features=self.features_of_a_case,
        )

    def _select(self, result: dict) -> dict:
        return {key: value for key, value in result.items() if not key.startswith("equity_")}
