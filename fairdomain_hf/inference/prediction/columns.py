"""The columns that hold a model's results, which a user's own must not pass for."""

import pandas as pd

_PREDICTED = ("prediction", "prediction_file_name", "prediction_values", "outline_file_name", "predicted_cdr", "score")
_LABEL_FREE = ("confidence", "unfamiliar")
_SCORED = ("dice", "iou", "hd95", "nsd", "volume_error", "cdr_error", "reference_pixels")


def result_columns(frame: pd.DataFrame) -> list[str]:
    """A plain `size` is the patient's. Only `size:CLASS` is a result."""
    stems = (*_PREDICTED, *_LABEL_FREE, *_SCORED)
    return [column for column in frame if column.partition(":")[0].strip() in stems or column.startswith("size:")]
