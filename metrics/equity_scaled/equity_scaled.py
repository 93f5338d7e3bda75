"""A score, discounted for its differences between groups."""

import evaluate

# The module, not the class: `evaluate.load` takes the first metric class that it finds in this file.
from fairdomain_hf.metrics import base


class EquityScaled(base.GroupMetric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="A score discounted for its differences between groups, beside what a fair model would get.",
            citation="",
            inputs_description=base.INPUTS + "Returns:\n    One result of an audit, as in audit.json.\n",
            features=self.features_of_a_case,
        )
