"""What a model is asked to do. Code asks the task, and does not branch on which one it is.

Nothing here imports torch or NumPy. Tensors and arrays are used through their own methods.
"""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from fairdomain_hf.errors import InputError

IGNORE = 255  # a pixel or a finding that no loss and no score counts
DEFAULT_THRESHOLD = 0.5

BACKGROUND = "background"
NEGATIVE_AND_POSITIVE = [
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("absent", "present"),
    ("normal", "abnormal"),
]
NO_FINDING = ("no finding", "no findings", "no_finding", "none", "normal", "healthy")
_NOT_SICK = (*NO_FINDING, "well", "benign", "control", "negative")
# A model that has several of these has the earliest as its background.
_BACKGROUNDS = (BACKGROUND, "bg", "unlabeled", "unlabelled", "void", "0")


def class_key(name: str) -> str:
    """What the spellings of a class share. A class without a name is its number, in LABEL_1, class_1 and 1 alike."""
    return re.sub(r"^(label|class)_(\d+)$", r"\2", " ".join(name.lower().split()).strip("_"))


def is_numbered(name: str) -> bool:
    return class_key(name).isdigit()


def affirms(name: str, other: str) -> bool:
    """Whether `other` is the denial of `name`, as `no` is of `yes` and `no glaucoma` of `glaucoma`."""
    name, other = class_key(name), class_key(other)
    return (other, name) in NEGATIVE_AND_POSITIVE or bool(re.fullmatch(rf"(no|non|not)[ _-]?{re.escape(name)}", other))


def positive_class(classes: Sequence[str], stated: str | None = None) -> str | None:
    """Of two classes the one that is looked for, if that is stated or their names say it. Their order says nothing."""
    if len(classes) != 2:
        return None
    chosen = [name for name in classes if stated is not None and class_key(name) == class_key(stated)]
    sick = [name for name in classes if class_key(name) not in _NOT_SICK]
    affirmed = [name for name, other in (classes, classes[::-1]) if affirms(name, other)]
    return next((found[0] for found in (chosen, sick, affirmed) if len(found) == 1), None)


def background_of(classes: Sequence[str]) -> int | None:
    """The index of the class that a segmenter's names give as its background, if they give one."""
    keys = [class_key(name) for name in classes]
    if named := [keys.index(name) for name in _BACKGROUNDS if name in keys]:
        return named[0]
    structure = positive_class(classes)
    return None if structure is None else 1 - list(classes).index(structure)


class Task(str):
    """A task equals its name, so `model.task == "segmentation"` holds. These answers are those of classification.

    Attributes:
        label_column, table_column: the column that holds the labels in a dataset's rows, and in a user's table.
        unknown: the label that no loss counts.
        logit_axes: the axes that logits and labels have after those of the batch and the class.
        answer: what a prediction is called, as among an ONNX graph's outputs.
        fewest_classes: how many classes a model must name.
        classes_compete: whether a case, or a pixel, has exactly one class.
        takes_volumes: whether a case may be a volume.
        reads_patches: whether the network is 3-D, and so reads patches of a volume and not its slices.
        metric: the score by which models are chosen.
        pipeline, problem_type: what transformers calls the task in `pipeline` and in a config.
        default_model, largest_image_size, holds_statistics: defaults of training.
        activity, class_noun, labelling, limit: wording for reports, messages and model cards.

    Example:
        chances = model.task.probabilities(model(**inputs).logits)
    """

    label_column: ClassVar[str] = "label"
    table_column: ClassVar[str] = "label"
    unknown: ClassVar[int] = -100
    logit_axes: ClassVar[tuple[str, ...]] = ()
    answer: ClassVar[str] = "probabilities"
    fewest_classes: ClassVar[int] = 2
    classes_compete: ClassVar[bool] = True
    takes_volumes: ClassVar[bool] = False
    reads_patches: ClassVar[bool] = False
    metric: ClassVar[str] = "auc"
    pipeline: ClassVar[str] = "image-classification"
    problem_type: ClassVar[str | None] = None
    default_model: ClassVar[str] = "classifier"
    largest_image_size: ClassVar[int] = 224
    holds_statistics: ClassVar[bool] = False
    activity: ClassVar[str] = "classifies cases"
    class_noun: ClassVar[str] = "class"
    labelling: ClassVar[str] = "one class for each image"
    limit: ClassVar[str] = (
        "Its scores follow the prevalence in its training data. Choose the threshold on your own validation data."
    )

    @property
    def name(self) -> str:
        """A plain string, for files."""
        return str(self)

    # Classes

    def classes_in(self, facts: Any) -> list[str]:
        """Those of a dataset's labels, from its `DatasetFacts`."""
        return facts.label_classes

    def with_findings(self, several: bool) -> "Task":
        """The task on data whose images have several findings each, or one class each."""
        return MULTI_LABEL if several else CLASSIFICATION

    def classes_of_logits(self, names: Sequence[str]) -> list[str]:
        """The classes of a network whose logits have these names. A lone logit stands for the second of two."""
        if list(names) == ["LABEL_0"]:  # transformers numbered the logit, not the class
            return ["LABEL_0", "LABEL_1"]
        return [self.absence_of(names[0]), *names] if len(names) == 1 else list(names)

    def absence_of(self, name: str) -> str:
        return f"not {name}"

    def order_of(self, classes: Sequence[str]) -> list[int]:
        """The order in which the rest of the package needs the classes of another's network."""
        return list(range(len(classes)))

    def positive_among(self, classes: Sequence[str], stated: str | None = None) -> str | None:
        """None if the task has no positive class, or if nothing says which it is."""
        return positive_class(classes, stated)

    def needs_positive(self, classes: Sequence[str]) -> bool:
        return len(classes) == 2

    def scored_classes(self, classes: Sequence[str]) -> dict[str, int]:
        """The classes that get scores of their own, with their indices. Of two, the positive one must be last."""
        return {name: index for index, name in enumerate(classes) if index or len(classes) != 2}

    def reported_classes(self, classes: Sequence[str], positive: str | None) -> dict[str, int]:
        """Those of a model's classes that get columns in `predict`'s table. While it is unclear which count, all do."""
        return {name: index for index, name in enumerate(classes) if positive in (None, name)}

    # Labels, logits and decisions

    def known(self, labels: Any) -> Any:
        return labels != self.unknown

    def probabilities(self, logits: Any) -> Any:
        """From a batch of logits, as a tensor."""
        return logits.softmax(1)

    def confidences(self, classes: Sequence[str], probabilities: Any, called: Any) -> dict[str, float]:
        """The probability of the answer that one case is given, by its column. The arrays have an entry per class."""
        return {"confidence": float(probabilities[called][0])}

    def joined(self, probabilities: Any) -> Any:
        """The probability of each row's classes taken as one, from an array that is 0 for those outside it."""
        return probabilities.sum(1).clip(max=1)

    def top_k(self, classes: int) -> int:
        """How many classes a pipeline gives by default."""
        return 5

    def batch_size(self, image_size: int) -> int:
        return 16


class Segmentation(Task):
    """Labels are masks of class indices, (B, H, W)."""

    label_column = "mask"
    table_column = "mask_file_name"
    unknown = IGNORE
    logit_axes: ClassVar[tuple[str, ...]] = ("height", "width")
    answer = "mask"
    takes_volumes = True
    metric = "dice"
    pipeline = "image-segmentation"
    default_model = "fpn"
    largest_image_size = 512
    holds_statistics = True
    activity = "outlines structures in images"
    labelling = "a mask for each image"
    limit = "Detail that is lost when an image is resized cannot be found. It sees a volume one slice at a time."

    def classes_in(self, facts: Any) -> list[str]:
        return facts.mask_classes

    def with_findings(self, several: bool) -> Task:
        return self

    def absence_of(self, name: str) -> str:
        return BACKGROUND

    def order_of(self, classes: Sequence[str]) -> list[int]:
        """The background comes first."""
        background = background_of(classes)
        return sorted(range(len(classes)), key=lambda index: index != background)

    def positive_among(self, classes: Sequence[str], stated: str | None = None) -> None:
        return None

    def needs_positive(self, classes: Sequence[str]) -> bool:
        return False

    def reported_classes(self, classes: Sequence[str], positive: str | None) -> dict[str, int]:
        background = background_of(classes)
        return {name: index for index, name in enumerate(classes) if index != background}

    def scored_classes(self, classes: Sequence[str]) -> dict[str, int]:
        """All but the background, which comes first."""
        return {name: index for index, name in enumerate(classes) if index}

    def batch_size(self, image_size: int) -> int:
        """Down to DAFormer's 2 at its 512 px, so that a step holds a like number of pixels."""
        return 8 if image_size <= 256 else 4 if image_size <= 384 else 2


class VolumeSegmentation(Segmentation):
    """Segmentation by a 3-D network. It equals `SEGMENTATION`, since its labels and its scores are the same."""

    logit_axes = ("x", "y", "z")
    reads_patches = True
    activity = "outlines structures in volumes"
    limit = "Detail that is lost when a volume is resampled cannot be found. It sees a volume one patch at a time."

    def batch_size(self, image_size: int) -> int:
        return 2


class MultiLabel(Task):
    """Labels are (B, findings): 1, 0, or for unknown anything else, such as NaN or `IGNORE`."""

    unknown = IGNORE
    fewest_classes = 1
    classes_compete = False
    problem_type = "multi_label_classification"
    activity = "looks for several findings"
    class_noun = "finding"
    labelling = "several findings for each image"

    def classes_of_logits(self, names: Sequence[str]) -> list[str]:
        return list(names)

    def positive_among(self, classes: Sequence[str], stated: str | None = None) -> None:
        return None

    def needs_positive(self, classes: Sequence[str]) -> bool:
        return False

    def scored_classes(self, classes: Sequence[str]) -> dict[str, int]:
        return {name: index for index, name in enumerate(classes)}

    def known(self, labels: Any) -> Any:
        return (labels >= 0) & (labels <= 1)

    def probabilities(self, logits: Any) -> Any:
        return logits.sigmoid()

    def confidences(self, classes: Sequence[str], probabilities: Any, called: Any) -> dict[str, float]:
        answers = zip(classes, probabilities.tolist(), called, strict=True)
        return {f"confidence:{name}": chance if is_called else 1 - chance for name, chance, is_called in answers}

    def joined(self, probabilities: Any) -> Any:
        """Findings may occur together, so the likeliest stands for them."""
        return probabilities.max(1)

    def top_k(self, classes: int) -> int:
        """Findings do not compete, so every one of them is given."""
        return classes


SEGMENTATION = Segmentation("segmentation")
VOLUME_SEGMENTATION = VolumeSegmentation("segmentation")
CLASSIFICATION = Task("classification")
MULTI_LABEL = MultiLabel("multi-label")
TASKS = {task.name: task for task in (SEGMENTATION, CLASSIFICATION, MULTI_LABEL)}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise InputError(f"The task is {name!r}. It takes one of: {', '.join(TASKS)}.")
    return TASKS[name]


def configured_task(task: Task, problem_type: str | None) -> Task:
    """What a model for `task` does under the `problem_type` of its transformers config."""
    return task.with_findings(problem_type == MULTI_LABEL.problem_type)
