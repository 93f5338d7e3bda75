"""The one way from whatever a user calls a model to a `FairModel` and its `FairProcessor`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import MODEL_MAPPING, PreTrainedConfig, PreTrainedModel
from transformers.image_processing_base import ImageProcessingMixin
from transformers.image_processing_utils import BaseImageProcessor
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES, AutoImageProcessor

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.architectures.unet3d import UNet3D
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import OUR_KEY, FairConfig
from fairdomain_hf.models.foreign.base import ForeignConfig, ForeignModel
from fairdomain_hf.models.foreign.stock import StockModel, stock_task
from fairdomain_hf.models.foreign.wrapped import WrappedConfig, WrappedModel
from fairdomain_hf.models.hub.shim import AUTO_CLASSES
from fairdomain_hf.models.hub.stored import model_place, stored_rule
from fairdomain_hf.models.parts.class_layers import unnamed
from fairdomain_hf.models.parts.encoders import quiet_loading
from fairdomain_hf.models.parts.timm_networks import any_config, is_timm
from fairdomain_hf.models.processing.processor import FairProcessor
from fairdomain_hf.models.processing.stock_processor import StockProcessor, stock_processor_from
from fairdomain_hf.models.processing.timm_processor import TIMM_PROCESSOR, TimmProcessor
from fairdomain_hf.models.processing.volume_processor import VolumeProcessor
from fairdomain_hf.tasks import VOLUME_SEGMENTATION, Task, configured_task, task_named

logger = logging.getLogger(__name__)


def present(
    model: Any,
    processor: Any = None,
    *,
    training: bool = False,
    task: str | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | None = None,
    module: nn.Module | None = None,
) -> tuple[FairModel, FairProcessor]:
    """Any segmenter or classifier, with its processor, behind the interface of our own. An object is not copied.

    Args:
        model: a run, a folder or a Hub id; or a model of ours, of transformers, of peft or from `wrap`.
        processor: ours or a stock one. By default it is the one that was saved with the model.
        training: also take a checkpoint that lacks a head or a processor, give all images one shape, and drop any
            decision rule.
        task, classes: for training, what the head must predict. Classes that it lacks start untrained.
        image_size: another input size.
        module: for a saved wrapped module, the network to load the weights into.

    Example:
        model, processor = present("microsoft/resnet-18")
        chances = model.task.probabilities(model(**processor("scan.png")).logits)
    """
    presented = model_of(model, training, task, module)
    source = model_place(model) if isinstance(model, str | Path) else presented.origin
    if processor is None:
        processor = presented.own_processor or _saved_processor(source, presented)
        processor = processor or _usual_processor(presented, source, training)
    if isinstance(presented, StockModel) and presented.task.logit_axes:
        presented = _as_labelled(presented, processor, training)
    if classes is not None:
        presented = presented.with_classes(classes, task_named(task) if task else None)
    return presented, _fitted(processor, presented, training, image_size)


def model_of(model: Any, training: bool = False, task: str | None = None, module: nn.Module | None = None) -> FairModel:
    """As `present`, without the processor."""
    wanted = task_named(task) if task else None
    found = _loaded(model, wanted, training, module) if isinstance(model, str | Path) else _presented(model)
    if training:  # its thresholds were fitted for these weights
        found.decision_rule = None
    if wanted and wanted.pipeline != found.task.pipeline:
        raise InputError(f"This {found.display_name} does {found.task}, but the data is for {wanted}.")
    return found


def task_of(model: Any) -> Task | None:
    """What a model does, from its config alone. None means an encoder without a head."""
    if not isinstance(model, str | Path):
        return _presented(model).task
    config = read_config(model)
    if isinstance(config, WrappedConfig) and "voxel_rule" in config.processing:
        return VOLUME_SEGMENTATION
    if isinstance(config, ForeignConfig):
        return task_named(config.task_name)
    if isinstance(config, FairConfig):
        return configured_task(MODEL_MAPPING[type(config)].task, config.problem_type)
    return stock_task(config.architectures or [], config)


def read_config(name: str | Path) -> PreTrainedConfig:
    place = Path(model_place(name))
    if (place / "adapter_config.json").is_file() and not (place / "model.safetensors").is_file():
        raise InputError(
            f"{name} holds only an adapter. Name the run or its `model` folder; or load it with peft, and pass the "
            "model from Python."
        )
    with _explained(name):
        return any_config(model_place(name))


@contextmanager
def _explained(name: str | Path) -> Iterator[None]:
    try:
        with quiet_loading():
            yield
    except InputError:
        raise
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load {name}. Name a finished run, a model's folder or a Hub id. ({reason})") from None


def _loaded(name: str | Path, task: Task | None, training: bool, module: nn.Module | None) -> FairModel:
    place, config = model_place(name), read_config(name)
    if module is not None and not isinstance(config, WrappedConfig):
        raise InputError(f"{name} is no wrapped module, and loads by itself. Leave `module` out.")
    with _explained(name):
        if isinstance(config, FairConfig):
            model = MODEL_MAPPING[type(config)].from_pretrained(place, **({} if module is None else {"module": module}))
        else:
            model = _loaded_stock(place, config, task, training)
    if training:
        model.config.pretrained_backbone = True
    return model


def _loaded_stock(place: str, config: PreTrainedConfig, wanted: Task | None, training: bool) -> StockModel:
    own = stock_task(config.architectures or [], config)
    task = wanted if training and wanted and (own is None or own.pipeline != wanted.pipeline) else own
    if task is None:
        raise InputError(
            f"{place} has no head for semantic segmentation or image classification. To train one on its encoder, name "
            "it after --backbone. For any other model, save its predictions in a table and use `fairdomain audit`."
        )
    auto_class = AUTO_CLASSES[task.pipeline]
    if type(config) not in auto_class._model_mapping:
        raise InputError(f"transformers has no {config.model_type} model for {task}. Name {place} after --backbone.")
    if task is not own:
        config.id2label, config.label2id = {0: "LABEL_0", 1: "LABEL_1"}, {"LABEL_0": 0, "LABEL_1": 1}
        config.problem_type = task.problem_type
        logger.warning("%s has no head for %s, so it gets an untrained one.", place, task)
    network, report = auto_class.from_pretrained(
        place, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    model = StockModel.around(network, task)
    encoder = {id(tensor) for tensor in model.encoder.state_dict(keep_vars=True).values()}
    tensors = network.state_dict(keep_vars=True)
    missing = [name for name in sorted(report["missing_keys"]) if not name.startswith("auxiliary_head.")]
    if lacking := [name for name in missing if task is own or (id(tensors[name]) in encoder and "norm" not in name)]:
        raise InputError(f"{place} has no weights for {lacking[0]} and {len(lacking) - 1} more of its layers.")
    if hasattr(config, OUR_KEY):  # a card that others wrote would describe another model
        model.remember_source(place, {})
    model.decision_rule = stored_rule(place)
    return model


def _presented(model: Any) -> FairModel:
    if hasattr(model, "get_base_model") and hasattr(model, "peft_config"):
        model = model.get_base_model()  # peft has put its layers into it
    if isinstance(model, FairModel):
        return model
    if isinstance(model, PreTrainedModel):
        if task := stock_task([kind.__name__ for kind in type(model).__mro__], model.config):
            return StockModel.around(model, task)
        cure = "Load it with AutoModelForSemanticSegmentation or AutoModelForImageClassification."
        raise InputError(f"A {type(model).__name__} gives no logits for an image's classes or pixels. {cure}")
    raise InputError(
        f"A {type(model).__name__} does not say what it predicts. Give a model's folder or Hub id, a model of "
        "transformers, or `fairdomain_hf.wrap(module, task=..., class_names=[...], image_size=...)`."
    )


def _saved_processor(source: str | None, model: FairModel) -> Any:
    if not source:
        return None
    place = model.card_source[1] if model.card_source else {}
    try:
        settings = ImageProcessingMixin.get_image_processor_dict(source, **place)[0]
    except OSError as error:
        if (Path(source) / "preprocessor_config.json").exists():
            raise InputError(f"Cannot read the processor of {source}: {error}") from None
        return None
    kinds = {kind.__name__: kind for kind in (FairProcessor, StockProcessor, VolumeProcessor)}
    ours = kinds.get(settings.get("image_processor_type"))
    with _explained(source):
        if ours:
            return ours.from_dict(settings)
        if settings.get("image_processor_type") == TIMM_PROCESSOR or _timm_config(model):
            return stock_processor_from(settings)  # transformers would read config.json instead
        return AutoImageProcessor.from_pretrained(source, backend="pil", trust_remote_code=False)


def _usual_processor(model: FairModel, source: str | None, training: bool) -> Any:
    """For a model that was saved without one. What its weights were trained on cannot be guessed."""
    config = model.config
    if isinstance(model, WrappedModel | UNet3D):
        return model.usual_processor()
    if described := getattr(_timm_config(model), "pretrained_cfg", None):
        return TimmProcessor.from_dict({"pretrained_cfg": described})
    if (source and not training) or model.prompted:
        raise InputError(
            f"{source or 'This model'} has no preprocessor_config.json, so nothing says how to prepare its images. "
            "Save its processor in that folder, or pass it from Python."
        )
    if not isinstance(model, StockModel):
        return FairProcessor(config.image_size, attribute_groups=config.attribute_groups)
    own = model.network.config
    name = IMAGE_PROCESSOR_MAPPING_NAMES.get(own.model_type, {}).get("torchvision")
    usual = StockProcessor(
        stock_processor_from({"image_processor_type": name}), attribute_groups=config.attribute_groups
    )
    usual = usual.replace(image_size=side) if isinstance(side := getattr(own, "image_size", None), int) else usual
    logger.warning("The model came without a processor, so it gets a %s at %d px.", name, usual.image_size)
    return usual


def _as_labelled(model: StockModel, processor: Any, training: bool) -> StockModel:
    """A segmenter that was trained under `do_reduce_labels` has no background. One without names takes the data's."""
    processor = getattr(processor, "image_processor", processor)
    is_reduced = getattr(getattr(processor, "stock", processor), "do_reduce_labels", False)
    if is_reduced and not (training and unnamed(model.config.class_names)):
        model.without_background()
    return model.with_background() if training else model


def _fitted(processor: Any, model: FairModel, training: bool, image_size: int | None) -> FairProcessor:
    processor = getattr(processor, "image_processor", processor)
    if not isinstance(processor, BaseImageProcessor):
        raise InputError(f"A {type(processor).__name__} is no image processor.")
    if model.task.reads_patches != isinstance(processor, VolumeProcessor):
        raise InputError("A 3-D network needs its VolumeProcessor, and no other network can use one.")
    if model.task.reads_patches and image_size not in (None, processor.image_size):
        raise InputError("A 3-D network keeps its patch. Leave --image-size out.")
    # What we stored learned its masks through this very processor, and goes on predicting what it did.
    is_settled = model.card_source and (isinstance(processor, FairProcessor) or hasattr(processor, OUR_KEY))
    if isinstance(processor, StockProcessor) or not isinstance(processor, FairProcessor):
        if model.task.logit_axes and (training or not is_settled):
            processor = StockProcessor.for_masks(processor)
        elif not isinstance(processor, StockProcessor):
            processor = StockProcessor(processor)
        processor = processor.for_training() if training else processor
    if image_size and image_size != processor.image_size:
        processor = processor.replace(image_size=image_size)
    groups = processor.attribute_groups | model.config.attribute_groups
    if groups != processor.attribute_groups:
        processor = processor.replace(attribute_groups=groups)
    if isinstance(model, ForeignModel):
        model.config.image_size = processor.image_size
        model.input_shape = processor.shape
        if training or image_size:
            with model.on_trial() as blank:
                model(blank, full_size=False)
    own, stock = _timm_config(model), getattr(processor, "stock", None)
    if training and own and isinstance(stock, TimmProcessor):
        own.pretrained_cfg = getattr(own, "pretrained_cfg", {}) | stock.pretrained_cfg()  # where others will read it
    return processor


def _timm_config(model: FairModel) -> PreTrainedConfig | None:
    return model.network.config if isinstance(model, StockModel) and is_timm(model.network.config) else None
