"""A method's settings: a dataclass whose fields are also its flags."""

from dataclasses import dataclass

from fairdomain_hf.settings import Checked, setting


@dataclass
class Settings(Checked):
    """What every method can be told. A default of None is chosen from the data and the run's length."""

    head_lr_factor: float | None = setting(None, "the head's rate over the encoder's: 10 if that is pretrained, else 1")
    dice_weight: float = setting(0.0, "the share of soft Dice in a segmenter's supervised loss", high=1)
    soft_dice_weight: float | None = setting(None, "the weight of each image's own Dice loss: 1 with prompts, else 0")
    augment: bool = setting(True, "zoom, turn and shift the training images a little")
    flip: bool | None = setting(None, "mirror training images; on unless a class or a prompt names a side")
