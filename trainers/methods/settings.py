"""The methods' settings. They lie apart from the mathematics so that flags are listed and checked without torch."""

from dataclasses import dataclass
from typing import ClassVar

from fairdomain_hf.prompts.settings import SRCPSettings
from fairdomain_hf.settings import setting
from fairdomain_hf.trainers.engine.settings import AVERAGING, HOLDING, ROUGHENING, Settings

STATISTICS = ("running", "batch")
RESTYLING = "how widely the source's colours, light and sharpness vary"
BORROWING = "the share of source images in a target image's colours"


@dataclass
class SteadySettings(Settings):
    """Defaults that `erm` and the papers lack, and that help a segmenter on a real new scanner."""

    soft_dice_weight: float | None = setting(1.0, "the weight of each image's own Dice loss", formerly=0.0)
    hold_statistics: bool | None = setting(None, f"{HOLDING}; on for a segmenter", formerly=False)
    roughen: bool | None = setting(None, f"{ROUGHENING}; on for a far noisier or greyer target", formerly=False)


@dataclass
class RestylingSettings(SteadySettings):
    restyle: float | None = setting(1.0, RESTYLING, high=2, formerly=0.0)
    target_colours: float | None = setting(0.5, BORROWING, high=1, formerly=0.0)


@dataclass
class MatchingSettings(RestylingSettings):
    match_proportions: float = setting(2.0, "how far draws favour the target's proportions", high=4, formerly=0.0)


@dataclass
class RobustSettings(MatchingSettings):
    """For `RobustTrainer`, as in `RobustSettings(restyle=0.5)`. Each field is also a flag."""

    restyle: float | None = setting(None, f"{RESTYLING}; 1 for a segmenter, else 0", high=2, formerly=0.0)
    target_colours: float | None = setting(None, f"{BORROWING}; 0.5 for a segmenter, else 0", high=1, formerly=0.0)
    average_weights: float | None = setting(0.5, AVERAGING, high=1, formerly=0.0)
    encoder_lr_factor: float | None = setting(
        None, "scales the encoder's rate: 0.25 in a held classifier", formerly=1.0
    )
    swell: float = setting(0.6, "how far a structure grows or shrinks within its surroundings", high=1)
    enlarge: float | None = setting(
        None, "a classifier enlarges its images so many times: 1.5, to at most 224 px", low=1, high=4, formerly=1.0
    )
    mirror_average: bool | None = setting(
        None, "a classifier also looks at the mirror image; as --flip", formerly=False
    )


@dataclass
class TeacherSettings(RestylingSettings):
    teacher_statistics: str | None = setting(
        None, "for batch norm in labelling: running if the encoder's are held", choices=STATISTICS, formerly="batch"
    )
    min_drawn: float = setting(
        0.1, "fail if a class's area on the target falls below this share of the source's", high=1, formerly=0.0
    )

    def choose_statistics(self, held: bool) -> None:
        """A batch's own statistics erase the target's case mix. Running ones that follow the source do worse still."""
        self.teacher_statistics = self.teacher_statistics or ("running" if held else "batch")


@dataclass
class DAFormerSourceSettings(RestylingSettings):
    rare_class_sampling: bool = setting(True, "draw images with rare classes more often")
    rare_class_temperature: float | None = setting(None, "lower favours rare classes more", low=1e-6)
    rare_class_min_pixels: int | None = setting(None, "an image counts for a class if it has more pixels of it")
    feature_distance_weight: float | None = setting(None, "0.005 if the encoder is pretrained, else 0")


@dataclass
class DAFormerSettings(TeacherSettings, MatchingSettings, DAFormerSourceSettings):
    """For `DAFormerTrainer`, as in `DAFormerSettings(source_only=0.3)`. Each field is also a flag."""

    source_only: float = setting(0.2, "the share of the run before self-training begins", high=1)
    teacher_momentum: float | None = setting(None, "by default the teacher averages a fortieth of the run", high=1)
    confidence_threshold: float = setting(0.968, "the share of target pixels above this weighs the pseudo-labels")
    # Scans show the same anatomy in the same place, so pasting covers the very borders that the target must teach.
    unmixed_share: float = setting(0.5, "the share of target images that nothing is pasted into", high=1)
    joint_pass: bool = setting(True, "pass source and mixed images together, so that they share batch norm")
    restyle_source: bool = setting(False, "also jitter, grey and blur the source images")
    jitter: float = setting(0.2, "the strength of the colour jitter on mixed images", high=1)
    mixed_attributes: str = setting("target", "whose attributes a mixed image has", choices=("target", "source"))


@dataclass
class DAFormerDGSettings(DAFormerSourceSettings):
    """For `DAFormerDGTrainer`, as in `DAFormerDGSettings(distortion=1.5)`. Each field is also a flag."""

    distortion: float = setting(1.0, "the strength of the photometric distortion; 1 is the paper's", high=2)


@dataclass
class SelfTrainingSettings(TeacherSettings):
    source_only: float = setting(0.3, "the share of the run before self-training begins", high=1)


@dataclass
class PixMatchSettings(SelfTrainingSettings):
    """For `PixMatchTrainer`, as in `PixMatchSettings(consistency_weight=0.2)`. Each field is also a flag."""

    consistency_weight: float = setting(0.1, "the weight of the cropped and recoloured target view")
    fourier_weight: float = setting(0.0, "the weight of a target view with the source's low frequencies")
    cutmix_weight: float = setting(0.0, "the weight of a target view with a box of a source image in it")
    confidence_threshold: float = setting(0.0, "pseudo-labels that are less sure than this are ignored", high=1)
    min_crop_area: float = setting(0.8, "the smallest share of the image that a crop keeps", low=0.01, high=1)
    fourier_window: float = setting(0.01, "the highest swapped frequency, in cycles per pixel", high=0.5)


@dataclass
class CBSTSettings(SelfTrainingSettings):
    """For `CBSTTrainer`, as in `CBSTSettings(rounds=2)`. Each field is also a flag."""

    rounds: int = setting(4, "how often the target is labelled anew", low=1, high=1000)
    portion: float = setting(0.2, "the share of each predicted class that the first round keeps", high=1)
    portion_step: float = setting(0.05, "what each further round adds to that share", high=1)
    max_portion: float = setting(0.5, "the share stops growing here", high=1)
    target_weight: float = setting(1.0, "the weight of the pseudo-labelled images; the source's is 1")


@dataclass
class GinIpaSettings(SteadySettings):
    """For `GinIpaTrainer`, as in `GinIpaSettings(consistency_weight=5)`. Each field is also a flag."""

    dice_weight: float = setting(0.5, "the share of soft Dice in the supervised loss", high=1)
    soft_dice_weight: float | None = setting(None, "the weight of each image's own Dice loss, beside that one")
    consistency_weight: float = setting(10.0, "the weight of the divergence between the views' predictions")
    views: int = setting(2, "the looks of each image in a step; the paper has 3", low=2, high=3, formerly=3)
    gin_layers: int = setting(4, "layers in each random network", low=1, high=16)
    gin_width: int = setting(2, "channels between those layers", low=1, high=64)
    ipa_cells: int = setting(4, "how many cells of the blending map's control grid span the image", low=1, high=64)


@dataclass
class AADGSettings(SteadySettings):
    """For `AADGTrainer`, as in `AADGSettings(policies=4)`. Each field is also a flag."""

    source_only: float = setting(0.2, "the share of the run before policies are applied", high=1)
    policies: int = setting(6, "how many policies compete in a round", low=2, high=64)
    copy_per_policy: bool = setting(False, "show each batch under every policy, at that many times the cost")
    rounds: int | None = setting(None, "how often policies are drawn; it follows the run's length", low=1, high=10_000)
    ppo_updates: int = setting(5, "the controller's updates at the end of a round", high=100)
    controller_learning_rate: float | None = setting(None, "0.00035 for 120 rounds, and up to ten times so for fewer")
    domain_momentum: float = setting(0.999, "how much of itself the embedding layer's copy keeps in a round", high=1)


@dataclass
class ClusteringSettings(Settings):
    source_only: float = setting(0.5, "the share of the run before adaptation begins", high=1)
    rounds: int = setting(4, "the rounds of adaptation, each with new pseudo-labels", low=1, high=10_000)


@dataclass
class CDTransSettings(ClusteringSettings):
    """For `CDTransTrainer`, as in `CDTransSettings(rounds=2)`. Each field is also a flag."""


@dataclass
class CGDMSettings(ClusteringSettings):
    """For `CGDMTrainer`, as in `CGDMSettings(encoder_steps=4)`. Each field is also a flag."""

    rounds: int = setting(8, "the rounds of adaptation; all but the first have pseudo-labels", low=2, high=10_000)
    entropy_weight: float = setting(0.01, "the weight of the target's information loss")
    pseudo_label_weight: float = setting(0.1, "the weight of the loss on the target's pseudo-labels")
    gradient_weight: float = setting(0.01, "the weight of the gradient discrepancy")
    encoder_steps: int = setting(1, "the encoder's updates for each of the heads'; the paper has 4", low=1, high=100)


@dataclass
class IRMSettings(SteadySettings):
    """For `IRMTrainer`, as in `IRMSettings(penalty_weight=10)`. Each field is also a flag."""

    penalty_weight: float = setting(1.0, "the weight of the invariance penalty; 0 is plain training")
    penalty_warmup: float = setting(0.2, "the share of the run for which that weight is at most 1", high=1)


@dataclass
class GroupDROSettings(SteadySettings):
    """For `GroupDROTrainer`, as in `GroupDROSettings(group_step_size=0.05)`. Each field is also a flag."""

    group_step_size: float | None = setting(None, "how fast weight moves to the worst environment: 0.01 to 0.1")
    size_adjustment: float = setting(0.0, "an environment of n images counts as this over the root of n worse")


@dataclass
class G2DMSettings(SteadySettings):
    """For `G2DMTrainer`, as in `G2DMSettings(task_share=0.9)`. Each field is also a flag."""

    task_share: float = setting(0.8, "the supervised loss's share; the rest goes to fooling the discriminators", high=1)
    aggregation: str = setting("hypervolume", "how their losses are joined", choices=("hypervolume", "average"))
    nadir_slack: float = setting(2.5, "nearer 1, the hypervolume heeds the largest loss more", low=1.01)
    projection_size: int = setting(512, "the width of each discriminator's random projection", low=1, high=16384)
    discriminator_lr_factor: float = setting(0.5, "the discriminators' learning rate over the head's")


@dataclass
class FairVLMSettings(SRCPSettings, Settings):
    """For `FairVLMTrainer`, as in `FairVLMSettings(cpr_weight=0.5)`. Each field is also a flag."""

    default_objective: ClassVar[str | None] = "fcl"
    dafn_by_default: ClassVar[bool] = True

    srcp: bool = setting(True, "make counterfactual prompts")
    cpr: bool = setting(True, "add a loss for each; without it they only take turns with the original prompt")
    cpr_weight: float = setting(1.0, "the weight of that loss")
    cpr_reduction: str = setting("sum", "how an image's counterfactuals are joined", choices=("sum", "mean"))
