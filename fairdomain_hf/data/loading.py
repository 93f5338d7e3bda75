"""The way in: a path or a name, and the options that say how to read it."""

import os
from collections.abc import Mapping

from datasets import DatasetDict

from fairdomain_hf.data.builder import build
from fairdomain_hf.data.cases import LoadOptions
from fairdomain_hf.data.layouts import open_layout
from fairdomain_hf.tables.flags import parse_columns


def load_dataset(
    path: str | os.PathLike[str] = "simulated",
    *,
    task: str | None = None,
    mask_values: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    positive_label: str | int | None = None,
    prompts: str | os.PathLike[str] | None = None,
    split_lists: str | os.PathLike[str] | None = None,
    race_coding: str | None = None,
    validation_share: float | None = None,
) -> DatasetDict:
    """Load a dataset as the splits `train`, `validation` and `test`, leaving out any that has no rows.

    Args:
        path: a folder, a table, a zip, a Hub dataset id, or `simulated[:patients=400,size=128,disparity=0.5,seed=0]`.
        task: `segmentation` or `classification`. It chooses within a release that has both.
        mask_values: the class of each stored value, such as `255=background,128=rim,0=cup`.
        columns: the table's own names for our columns, such as `label=dx,file_name=path`.
        positive_label: which of two labels is the positive one, where their names do not say.
        prompts: a table with `file_name` and `text`, to be joined on.
        split_lists: for a Harvard set, a folder with `train.txt` and `test.txt`, which replace its folders' split.
        race_coding: for a Harvard set whose files do not show it, `public` (2 is White) or `legacy` (2 is Asian).
        validation_share: if the data has no validation split, the share of its training patients that become one.
    """
    options = LoadOptions(
        task=task,
        mask_values=mask_values,
        columns=parse_columns(columns),
        positive_label=None if positive_label is None else str(positive_label),
        prompts=os.fspath(prompts) if prompts else None,
        split_lists=os.fspath(split_lists) if split_lists else None,
        race_coding=race_coding,
        validation_share=validation_share,
    )
    return build(open_layout(os.fspath(path), options))
