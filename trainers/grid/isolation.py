"""Cells share a process, since importing the libraries takes longer than a small cell. They share nothing else."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def isolated() -> Iterator[None]:
    """Free a cell's memory, and undo the environment variables in which `TrainingArguments` keeps some settings."""
    variables = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        gc.collect()  # a trainer refers to itself, so nothing else frees its weights
        torch.cuda.empty_cache()


@contextmanager
def quick_collections() -> Iterator[None]:
    """Memory is collected after every cell. This spares each collection the objects of the imported libraries."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
