"""What every layout provides: a list of cases whose pixels are read on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fairdomain_hf.data.options import LoaderOptions
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import DEFAULT_SCALING, MaskCoding, parse_scaling
from fairdomain_hf.images.input_rule import FORMAT_2_SCALING, InputRule, stored_scaling, with_window
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.settings import setting
from fairdomain_hf.tables.domains import ONE_DOMAIN
from fairdomain_hf.tasks import TASKS, task_named

SPLITS = ("train", "validation", "test")


@dataclass
class LoadOptions(LoaderOptions):
    """The keywords of `load_dataset`."""

    task: str | None = setting(None, "what the data is for", choices=tuple(TASKS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task:  # The table tells whether an image has several findings.
            self.task = task_named(self.task).with_findings(False).name
        self.columns = self.columns or None
        if self.grey_scaling or self.window:
            scaling = parse_scaling(self.grey_scaling or DEFAULT_SCALING)
            self.grey_scaling = stored_scaling(with_window(scaling, self.window), 2 if self.format_2_greys else 3)
            self.window = None

    @property
    def reads_masks(self) -> bool:
        return not self.task or task_named(self.task).label_column == "mask"

    @property
    def reads_labels(self) -> bool:
        return not self.task or task_named(self.task).label_column == "label"


@dataclass
class Case:
    """An image or a volume, and all that is known of it."""

    where: str  # how messages point at it: a table's row, or a file
    file_name: str
    read_image: Callable[[], np.ndarray]
    read_mask: Callable[[], np.ndarray | Runs] | None = None  # stored values
    spacing: Sequence[float] | None = None  # millimetres between any slices, between rows and between columns
    read_file: Callable[[], bytes] | None = None  # the image as it is encoded, if it may be a PNG or JPEG
    path: Path | None = None  # of the image, if it is read from a file or folder of its own
    version: str = ""  # changes with the image, if a `Dataset` holds it
    may_be_deep: bool = False
    same_as: str = ""  # what stands for the patient if none is named, and the file name would not do
    is_volume: bool = False
    slice: tuple[int, int, float | None] | None = None  # `SLICE_COLUMNS`, where a volume was cut before it came here
    label: str | None = None
    findings: list[float] | None = None
    patient_id: str = ""
    domain: str = ONE_DOMAIN
    split: str = ""
    text: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # attributes, and other wordings of the text


class Problems(list[InputError]):
    """Faults found so far. Loading stops at them; `data inspect` carries on and lists them all."""

    def add(self, problem: str | InputError, where: str = "") -> None:
        error = InputError(problem) if isinstance(problem, str) else problem
        if where:
            error.args = (f"{where}: {str(error).removeprefix(where).lstrip(': ')}",)
        self.append(error.with_traceback(None))

    @contextmanager
    def noting(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error, where)

    def stop(self) -> None:
        if len(self) > 1:
            self[0].args = (f"{self[0]} There are {len(self) - 1} more: `fairdomain data inspect` lists them.",)
        if self:
            raise self[0] from None


class Layout(ABC):
    """One way of arranging a dataset. Making one must be quick, since a cached load does no more than that."""

    name: str
    licence: str | None = None
    simulated = False
    published = False  # its splits are a benchmark's, and not the user's to repair
    whole = True  # a whole dataset, and no single split, whose masks may all be empty
    labelled = True  # it must have what its task needs
    threadsafe = False  # its cases can be read at the same time
    default_source: str | None = None
    default_target: str | None = None
    coding: MaskCoding | None = None
    mask_classes: Sequence[str] = ()  # the names of the masks' values, if those are indices but for a 255
    classes_declared = True  # whether the names in `coding` or `mask_classes` mean anything
    label_classes: list[str] | None = None
    positive_label: str | None = None  # as it was settled when these rows were first loaded
    multi_label = False
    lists_masks = False  # True where that is known without looking at its cases
    has_patient_ids: bool | None = None  # None: if any case has one
    rescaled = False  # its pixels are 8-bit already, and were made so by `grey_scaling`
    other_columns: Sequence[str] = ()  # in every row, but no attributes
    from_headers: Sequence[str] = ()
    notes: Sequence[str] = ()
    split_origin = "given"
    own_options: Sequence[str] = ()  # those that it takes, of the options that only some layouts do
    manifest: Path | None = None

    def __init__(self, source: str, options: LoadOptions) -> None:
        self.source = source
        self.options = options
        self.grey_scaling = options.grey_scaling or (FORMAT_2_SCALING if options.format_2_greys else DEFAULT_SCALING)

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file on which the rows depend."""

    def content(self) -> object:
        """What else the rows depend on. However its path is spelled, a folder is cached once."""
        return self.name

    @abstractmethod
    def cases(self, problems: Problems) -> list[Case]:
        """The cases. What is wrong with a single one goes into `problems`."""


def check_scaling(wanted: str | None, used: str, rescaled: bool, source: str) -> str:
    """The rule of data that has been read before. Pixels that are 8-bit already cannot be scaled another way."""
    if rescaled and wanted and not InputRule.named(wanted).accepts(InputRule.named(used)):
        raise InputError(
            f"The images of {source} were made 8-bit with the grey scaling {used}, but {wanted} is needed. "
            f"Load the original files with grey_scaling={wanted!r}."
        )
    return used if not wanted or (rescaled and wanted == DEFAULT_SCALING) else wanted
