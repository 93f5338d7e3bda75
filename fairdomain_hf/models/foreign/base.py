"""What a stock model and a wrapped module share. Hooks that last for one pass read features, and add FIA and DAFN."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import field
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.geometry import size_text
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.tasks import BACKGROUND, Task, background_of, class_key, is_numbered, task_named

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, by which Pillow makes a picture grey
NEVER = 30  # how far below the lowest logit lies that of a class which the network lacks


class ForeignConfig(FairConfig):
    """What we must know of another's network.

    Args:
        task_name: what the network does.
        channels: 3, or 1 for a network that takes grey images. A 3-D network may take any number.
        fia_shapes, dafn_channels: the width and side of what each FIA block reads, and the width for each DAFN layer.
        logit_order: for each class, the index of the network's logit, or None for a background that it lacks. If it is
            not given, `id2label` is in the network's order. A segmenter's background is then moved to the front.
    """

    task_name: str = "segmentation"
    channels: int = 3
    fia_shapes: list[list[int]] = field(default_factory=list)
    dafn_channels: list[int] = field(default_factory=list)

    logit_order: list[int | None] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.logit_order is None:
            names, order = self.class_names, task_named(self.task_name).order_of(self.class_names)
            self.present([names[index] for index in order], order)

    @property
    def logit_names(self) -> list[str]:
        """The classes in the network's own order."""
        places = zip(self.logit_order or range(self.num_labels), self.class_names, strict=True)
        return [name for _, name in sorted(place for place in places if place[0] is not None)]

    def present(self, classes: Sequence[str], order: Sequence[int | None] | None = None) -> None:
        """Give the network's logits in this order, under these names. The network itself stays as it is."""
        self.id2label, self.label2id = dict(enumerate(classes)), {name: index for index, name in enumerate(classes)}
        self.logit_order = None if order is None or list(order) == list(range(len(classes))) else list(order)

    def small_backbone(self) -> None:
        return None


class ForeignModel(FairModel):
    """Holds the `network` itself, not a copy, and leaves its code and the names of its weights as they are."""

    suggested_backbone = None
    input_shape: tuple[int, ...] | None = None  # where the processor makes no square

    def __init__(self, config: ForeignConfig, network: nn.Module) -> None:
        super().__init__(config)
        self.task = task_named(config.task_name)
        self.network: Any = network
        self.training = network.training
        self._build_parts()
        self.post_init()

    def init_weights(self) -> None:
        """transformers would start every layer anew that it has not loaded itself."""

    @property
    def adapted_part(self) -> nn.Module:
        return self.network

    def head_parameters(self) -> Iterator[nn.Parameter]:
        encoder = set(self.encoder.parameters())
        return (weights for weights in self.network.parameters() if weights not in encoder)

    def without_background(self) -> None:
        """Read each logit as a structure's, as `do_reduce_labels` states, unless one is named as the background."""
        names, background = self.config.logit_names, background_of(self.config.class_names)
        if self.config.logit_order or self._logit_count() == 1:
            return
        if all(map(is_numbered, names)):  # LABEL_0 was trained on the masks' value 1
            names = [f"class_{value}" for value in range(1, len(names) + 1)]
        elif background is not None:
            return
        self.config.present([BACKGROUND, *names], [None, *range(len(names))])

    def with_background(self) -> Self:
        """A network that lacks a logit for the background gets one after its others, since masks have one to learn."""
        if None not in (self.config.logit_order or ()):
            return self
        classes = self.config.class_names
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self.with_logits([*classes[1:], BACKGROUND]).with_classes(classes)

    def with_classes(self, classes: Sequence[str], task: Task | None = None) -> Self:
        """If it has these classes in another order, the network keeps its own."""
        own, wanted = (list(map(class_key, names)) for names in (self._names_beside(classes), classes))
        order = self.config.logit_order or range(len(own))
        is_named = not all(map(is_numbered, self.config.class_names))
        if is_named and sorted(own) == sorted(set(wanted)) and task in (None, self.task) and None not in order:
            self.config.present(classes, [order[own.index(key)] for key in wanted])
            return self
        return self.with_logits(classes, task)

    def with_logits(self, classes: Sequence[str], task: Task | None = None) -> Self:
        """This model, with a network that has a logit for each of these classes, in this order."""
        self.config.present(self._names_beside(classes), self.config.logit_order)
        self.config.present(self.config.logit_names)
        return super().with_classes(classes, task)

    def _names_beside(self, classes: Sequence[str]) -> list[str]:
        """A segmenter's background is the data's, whatever each calls it."""
        own = self.config.class_names
        if not self.task.logit_axes or all(map(is_numbered, own)) or (background := background_of(classes)) is None:
            return own
        known = {*map(class_key, own)}
        is_structure = class_key(own[0]) in map(class_key, classes) or class_key(classes[background]) in known
        return own if is_structure else [classes[background], *own[1:]]

    def tap_features(self, change: Callable[[Any], Any]) -> RemovableHandle | None:
        """Hook `change` in where the head reads its features, if that place is known."""
        raise TypeError(f"{type(self).__name__} must define tap_features.")

    def fia_sites(self) -> list[nn.Module]:
        """The modules that FIA follows. With none, it acts where the head reads."""
        return []

    def forward(
        self,
        pixel_values: Tensor,
        attribute_ids: Tensor | None = None,
        labels: Tensor | None = None,
        *,
        full_size: bool = True,
    ) -> FairOutput:
        """As for our own models. Without `full_size`, a segmenter's logits keep the size that the network gave them."""
        told_ids = self.withheld(attribute_ids)
        fia = [partial(block, attribute_ids=self.ids_of(self.config.fia_groups, told_ids)) for block in self.fia]
        sites, found = self.fia_sites() if fia else [], [FairOutput()]

        def at_head(features: Any) -> Any:
            maps = _as_maps(features)
            if not maps:
                return features
            if fia and not sites:
                maps = [block(each) for block, each in zip(fia, maps, strict=True)]
            found.append(self.normalised(maps, attribute_ids, told_ids))
            changed = found[-1].feature_maps
            return changed[0].reshape(features.shape) if isinstance(features, Tensor) else type(features)(changed)

        with ExitStack() as hooks:
            for site, block in zip(sites, fia, strict=False):
                hooks.enter_context(after(site, block))
            if tap := self.tap_features(at_head):
                hooks.enter_context(tap)
            logits = self.logits_of(pixel_values)
        if logits.shape[1] == 1 < self.task.fewest_classes:  # a sigmoid is a softmax against zero
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        if order := self.config.logit_order:
            planes = [logits.detach().amin(1) - NEVER if index is None else logits[:, index] for index in order]
            logits = torch.stack(planes, 1)
        enlarges = (full_size or labels is not None) and logits.shape[2:] != pixel_values.shape[2:]
        return self.finished(found[-1], self.resized(logits, pixel_values) if enlarges else logits.float(), labels)

    def features(
        self, pixel_values: Tensor, attribute_ids: Tensor | None = None, told_ids: Tensor | None = None
    ) -> FairOutput:
        return self(pixel_values, attribute_ids, full_size=False)

    def logits_of(self, pixel_values: Tensor) -> Tensor:
        """The network's own logits. Of several outputs, as under deep supervision, they are the first."""
        if self.config.channels == 1 and not self.task.reads_patches:
            pixel_values = sum(share * pixel_values[:, channel, None] for channel, share in enumerate(LUMA))  # type: ignore[assignment]
        output = self.network(pixel_values)
        if isinstance(output, Mapping):
            output = output.get("logits", output.get("out"))
        output = output[0] if isinstance(output, list | tuple) else output
        if not isinstance(output, Tensor):
            raise InputError(f"{self.display_name} must return its logits: alone, first, or under the key `logits`.")
        if self.training and output.ndim == 3 + len(self.task.logit_axes):  # MONAI stacks deep supervision's outputs
            output = output[:, 0]
        return output

    @contextmanager
    def on_trial(self) -> Iterator[Tensor]:
        """Yields a blank image. A pass over it moves no statistic, and its failure is the user's to mend."""
        shape = self.input_shape or (self.config.image_size,) * 2
        channels = self.config.channels if self.task.reads_patches else 3
        modes = {part: part.training for part in self.modules()}
        try:
            with torch.no_grad():
                yield torch.zeros(1, channels, *shape, device=self.eval().device, dtype=self.dtype)
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{self.display_name} cannot take an image of {size_text(shape)} px: {reason}") from error
        finally:
            for part, mode in modes.items():
                part.training = mode

    @cached_property
    def has_features(self) -> bool:  # type: ignore[override]
        with self.on_trial() as blank:
            return self(blank, full_size=False).pooled is not None

    def _extended(self, **settings: Any) -> Self:
        self.require_features("FIA" if "fia_groups" in settings else "DAFN")
        model = copy.deepcopy(self)
        seen: list[Tensor] = []
        with ExitStack() as hooks, self.on_trial() as blank:
            for site in self.fia_sites() if "fia_groups" in settings else []:
                hooks.enter_context(after(site, seen.append))
            maps = self(blank, full_size=False).feature_maps
        if "fia_groups" in settings:
            settings["fia_shapes"] = [_width_and_side(features) for features in seen or maps]
        else:
            settings["dafn_channels"] = [features.shape[1] for features in maps]
        model.config = self.config_class.from_dict(self.config.to_dict() | settings)
        model._build_parts()
        for name in ("fia", "dafn"):
            part = getattr(model, name).to(self.device, self.dtype).train(self.training)
            part.load_state_dict(part.state_dict() | getattr(self, name).state_dict())
        return model

    def _build_parts(self) -> None:
        shapes = self.config.fia_shapes
        self.fia = self.fia_blocks([width for width, _ in shapes], [side for _, side in shapes])
        self.dafn = self.dafn_layers(self.config.dafn_channels)


def after(module: nn.Module, change: Callable[[Any], Any]) -> RemovableHandle:
    """It goes before the hooks by which transformers gathers hidden states, so that the head reads the result."""
    return module.register_forward_hook(lambda _, __, output: change(output), prepend=True)


def _as_maps(features: Any) -> list[Tensor]:
    """Vectors become maps of one cell. Anything but vectors and maps gives none."""
    if isinstance(features, Tensor) and features.ndim == 2:
        return [features[:, :, None, None]]
    maps = list(features) if isinstance(features, list | tuple) else [features]
    return maps if all(isinstance(each, Tensor) and each.ndim in (4, 5) for each in maps) else []


def _width_and_side(features: Tensor) -> list[int]:
    if features.ndim == 4:
        return [features.shape[1], features.shape[2]]
    return [features.shape[2], round(features.shape[1] ** 0.5)]
