"""What the classifiers share: one head, or CGDM's two, on the mean of the last feature map."""

from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, nn

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig, check_rate
from fairdomain_hf.models.parts.heads import TwoHeads
from fairdomain_hf.tasks import CLASSIFICATION, configured_task

MAX_HEAD_WIDTH = 1000  # CGDM's, on ResNet-50's 2,048 channels


class HeadsConfig(FairConfig):
    """The settings of every classifier.

    Args:
        head_count: 1, or 2 for CGDM's pair.
        head_width: the hidden units of each of a pair. By default as many as the encoder's channels, up to 1,000.
        head_dropout: the dropout before each hidden layer of a pair.
    """

    head_count: int = 1
    head_width: int | None = None
    head_dropout: float = 0.5

    def __post_init__(self, **kwargs: Any) -> None:
        if self.head_count not in (1, 2):
            raise InputError(f"head_count is {self.head_count!r}. A classifier has 1 head, or 2 for CGDM.")
        if self.head_width is not None and not (isinstance(self.head_width, int) and self.head_width > 0):
            raise InputError(f"head_width is {self.head_width!r}. It must be a whole number above 0.")
        check_rate("head_dropout", self.head_dropout)
        super().__post_init__(**kwargs)


class FairClassifier(FairModel):
    """A model that gives each image a class, or any number of findings. An architecture sets `head` with `new_head`."""

    task = CLASSIFICATION

    def __init__(self, config: HeadsConfig) -> None:
        super().__init__(config)
        self.task = configured_task(self.task, config.problem_type)

    def heads(self) -> list[nn.Module]:
        return list(self.head) if isinstance(self.head, TwoHeads) else [self.head]

    def single_head(self, channels: int) -> nn.Module:
        return nn.Linear(channels, self.config.num_labels)

    def new_head(self, channels: int) -> nn.Module:
        config = self.config
        if config.head_count == 1:
            return self.single_head(channels)
        config.head_width = config.head_width or min(channels, MAX_HEAD_WIDTH)
        return TwoHeads(channels, config.head_width, config.num_labels, config.head_dropout)

    def with_heads(self, head_count: int) -> Self:
        """This model if it has that many heads, else a copy with its encoder, FIA and DAFN under untrained heads."""
        if head_count == self.config.head_count:
            return self
        model = type(self)(self.config_class.from_dict({**self.config.to_dict(), "head_count": head_count}))
        model.encoder.load_state_dict(self.encoder.state_dict())
        model.fia.load_state_dict(self.fia.state_dict())
        model.dafn.load_state_dict(self.dafn.state_dict())
        return model.train(self.training)

    def decode(self, feature_maps: Sequence[Tensor]) -> Tensor:
        return self.head(feature_maps[-1].mean((2, 3)))
