"""The columns that hold a model's results, which a user's own must not pass for."""

import pandas as pd

from fairdomain_hf.scoring.metrics import mask_metrics

_PREDICTED = ("prediction", "prediction_file_name", "prediction_values", "outline_file_name", "predicted_cdr", "score")
_LABEL_FREE = ("confidence", "unfamiliar")


def result_columns(frame: pd.DataFrame) -> list[str]:
    """A plain `size` is the patient's. Only `size:CLASS` is a result."""
    stems = (*_PREDICTED, *_LABEL_FREE, *mask_metrics(), "reference_pixels")
    return [column for column in frame if column.partition(":")[0].strip() in stems or column.startswith("size:")]
