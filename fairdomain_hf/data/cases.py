"""What every layout provides: a list of cases whose pixels are read on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.masks import MaskCoding

TASKS = ("segmentation", "classification")
SPLITS = ("train", "validation", "test")
ONE_DOMAIN = "all"


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load_dataset`."""

    task: str | None = None
    mask_values: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    positive_label: str | None = None
    prompts: str | None = None
    split_lists: str | None = None
    race_coding: str | None = None
    validation_share: float | None = None

    def __post_init__(self) -> None:
        if self.task not in (None, *TASKS):
            raise InputError(f"The task is {' or '.join(TASKS)}, not {self.task!r}.")
        if not 0 <= (self.validation_share or 0) <= 0.5:
            raise InputError(f"--validation-share is {self.validation_share}. It must be from 0 to 0.5.")


@dataclass
class Case:
    where: str  # how messages point at it: a table's row, or a file
    file_name: str
    read_image: Callable[[], np.ndarray]
    read_mask: Callable[[], np.ndarray] | None = None  # stored values
    read_spacing: Callable[[], tuple[float, float] | None] | None = None
    label: str | None = None
    patient_id: str = ""
    domain: str = ONE_DOMAIN
    split: str = ""
    text: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # attributes, and other wordings of the text


class Problems(list[str]):
    """Faults found so far. Loading stops at them; `data inspect` carries on and lists them all."""

    @contextmanager
    def noting(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error) if where in str(error) else f"{where}: {error}")

    def stop(self) -> None:
        if self:
            more = f" There are {len(self) - 1} more: `fairdomain data inspect` lists them." if len(self) > 1 else ""
            raise InputError(self[0] + more)


class Layout(ABC):
    """One way of arranging a dataset on disk. Making one must be quick, since a cached load does no more than that."""

    name: str
    licence: str | None = None
    simulated = False
    published = False  # its splits are a benchmark's, and not the user's to repair
    default_source: str | None = None
    default_target: str | None = None
    coding: MaskCoding | None = None
    classes_declared = True  # whether the names in `coding` mean anything
    label_classes: list[str] | None = None
    text_columns: Sequence[str] = ()  # in every row, but no attributes
    split_origin = "given"
    own_options: Sequence[str] = ()  # those that it takes, of the options that only some layouts do
    manifest: Path | None = None

    def __init__(self, source: str, options: LoadOptions) -> None:
        self.source = source
        self.options = options

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file on which the rows depend."""

    @abstractmethod
    def cases(self, problems: Problems) -> list[Case]:
        """The cases. What is wrong with a single one goes into `problems`."""
