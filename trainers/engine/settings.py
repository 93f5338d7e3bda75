"""A method's settings: a dataclass whose fields are also its flags."""

from dataclasses import dataclass
from typing import ClassVar

from fairdomain_hf.settings import Checked, setting

HOLDING = "keep a pretrained encoder's batch norm statistics as they are"
AVERAGING = "keep the mean of the weights over this last share of the run"
ROUGHENING = "train on grey and noisy images too"


@dataclass
class Settings(Checked):
    """What every method can be told. A default of None is chosen from the data and the run's length.

    Class attributes:
        default_objective, dafn_by_default: what the method switches on over `attributes`, unless told otherwise.

    Example:
        >>> FairTrainer(model, args, train_dataset=rows, settings=Settings(dice_weight=0.5, flip=False))
    """

    default_objective: ClassVar[str | None] = None
    dafn_by_default: ClassVar[bool] = False

    head_lr_factor: float | None = setting(None, "the head's rate over the encoder's: 10 if pretrained and 2-D, or 1")
    dice_weight: float = setting(0.0, "the share of soft Dice in a segmenter's supervised loss", high=1)
    soft_dice_weight: float | None = setting(None, "the weight of each image's own Dice loss: 1 with prompts, else 0")
    hold_statistics: bool | None = setting(False, HOLDING)
    roughen: bool | None = setting(False, ROUGHENING, formerly=False)
    average_weights: float | None = setting(None, f"{AVERAGING}: 0.5 in 3-D, else 0", high=1, formerly=0.0)
    augment: bool = setting(True, "zoom, turn and shift the training images a little")
    bend: float | None = setting(None, "how far --augment bends 3-D patches: 0.02 of a side", high=0.1, formerly=0.0)
    flip: bool | None = setting(None, "mirror training images; on unless a class or a prompt has a side")
