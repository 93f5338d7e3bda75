"""Turns among the processes of a run."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import datasets
from datasets.fingerprint import Hasher
from filelock import FileLock
from transformers import TrainingArguments


def in_turn(args: TrainingArguments) -> AbstractContextManager[Any]:
    """For long work that fills a cache: a run's processes do it one by one, so that only the first has much to do.

    At a barrier the others would give up after half an hour. For this lock they wait as long as it takes.
    """
    if args.world_size == 1:
        return nullcontext()
    return FileLock(Path(datasets.config.HF_DATASETS_CACHE) / f"fairdomain-{Hasher.hash(args.output_dir)}.lock")
