"""What a model is asked to do. Code asks the task, and does not branch on which one it is.

Nothing here imports torch or NumPy. Tensors and arrays are used through their own methods.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from fairdomain_hf.errors import InputError

IGNORE = 255  # a pixel or a finding that no loss and no score counts
DEFAULT_THRESHOLD = 0.5


class Task(str):
    """A task equals its name, so `model.task == "segmentation"` holds. These answers are those of classification.

    Attributes:
        label_column, table_column: the column that holds the labels in a dataset's rows, and in a user's table.
        unknown: the label that no loss counts.
        logit_axes: the axes that logits and labels have after those of the batch and the class.
        answer: what a prediction is called, as among an ONNX graph's outputs.
        fewest_classes: how many classes a model must name.
        takes_volumes: whether a case may be a volume.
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
    takes_volumes: ClassVar[bool] = False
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
        return [f"not {names[0]}", *names] if len(names) == 1 else list(names)

    def scored_classes(self, classes: Sequence[str]) -> dict[str, int]:
        """The classes that get scores of their own, with their indices. Of two, that is only the last."""
        return {name: index for index, name in enumerate(classes) if index or len(classes) != 2}

    # Labels, logits and decisions

    def known(self, labels: Any) -> Any:
        return labels != self.unknown

    def probabilities(self, logits: Any) -> Any:
        """From a batch of logits, as a tensor."""
        return logits.softmax(1)

    def called(self, probabilities: Sequence[float]) -> list[int]:
        """The classes that one case is given: here its likeliest."""
        return [max(range(len(probabilities)), key=probabilities.__getitem__)]

    def confidences(self, classes: Sequence[str], probabilities: Sequence[float]) -> dict[str, float]:
        """The probability of the answer that one case is given, by its column."""
        return {"confidence": max(probabilities)}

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
    logit_axes = ("height", "width")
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

    def classes_of_logits(self, names: Sequence[str]) -> list[str]:
        return ["background", *names] if len(names) == 1 else list(names)

    def scored_classes(self, classes: Sequence[str]) -> dict[str, int]:
        """All but the background, which comes first."""
        return {name: index for index, name in enumerate(classes) if index}

    def batch_size(self, image_size: int) -> int:
        """Down to DAFormer's 2 at its 512 px, so that a step holds a like number of pixels."""
        return 8 if image_size <= 256 else 4 if image_size <= 384 else 2


class MultiLabel(Task):
    """Labels are (B, findings): 1, 0, or for unknown anything else, such as NaN or `IGNORE`."""

    unknown = IGNORE
    fewest_classes = 1
    problem_type = "multi_label_classification"
    activity = "looks for several findings"
    class_noun = "finding"
    labelling = "several findings for each image"

    def classes_of_logits(self, names: Sequence[str]) -> list[str]:
        return list(names)

    def scored_classes(self, classes: Sequence[str]) -> dict[str, int]:
        return {name: index for index, name in enumerate(classes)}

    def known(self, labels: Any) -> Any:
        return (labels >= 0) & (labels <= 1)

    def probabilities(self, logits: Any) -> Any:
        return logits.sigmoid()

    def called(self, probabilities: Sequence[float]) -> list[int]:
        """Each finding that is likelier than not."""
        return [index for index, each in enumerate(probabilities) if each >= DEFAULT_THRESHOLD]

    def confidences(self, classes: Sequence[str], probabilities: Sequence[float]) -> dict[str, float]:
        return {f"confidence:{name}": max(each, 1 - each) for name, each in zip(classes, probabilities, strict=True)}

    def joined(self, probabilities: Any) -> Any:
        """Findings may occur together, so the likeliest stands for them."""
        return probabilities.max(1)

    def top_k(self, classes: int) -> int:
        """Findings do not compete, so every one of them is given."""
        return classes


SEGMENTATION = Segmentation("segmentation")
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
