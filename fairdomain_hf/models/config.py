"""The settings that every architecture has."""

from dataclasses import field, fields
from typing import Any, ClassVar, NoReturn

from transformers import AutoConfig, PreTrainedConfig

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_format

FORMAT_VERSION = 4
OUR_KEY = "fairdomain"  # what we add to the files of a stock model


class FairConfig(PreTrainedConfig):
    """Settings of every architecture.

    Args:
        backbone_config: the encoder's own config. It is saved in full, so loading needs none of the encoder's files.
        pretrained_backbone: whether the encoder began from pretrained weights.
        image_size: the side that the model was built for.
        fia_groups: for each attribute that FIA reads, its groups. Empty means no FIA.
        fia_key_grid: the side of the grid on which FIA attends. None is the paper's attention over every token.
        dafn_groups: the same for DAFN.
        group_terms: whether FIA and DAFN learn a term for each group. The papers' forms have none.
        unknown_rate: the chance that an attribute is withheld in training.
        dafn_statistics: `own` for those of the patient's groups, or `shared` for the mean of all groups'.
        dafn_restore_scale: whether DAFN's output gets the mean and deviation of all patients, or 0 and 1.
        dafn_rate: the weight of new statistics in DAFN's moving averages.
        use_dafn: set it to False to predict without DAFN.
        reads_headers: whether `predict` may take the attributes that the model reads from DICOM headers.
        training_images: summaries of what the model was trained on, by which unfamiliar images are found.
        positive_label: which of a classifier's two classes is looked for. None leaves that to their names.
    """

    sub_configs: ClassVar[dict[str, type]] = {"backbone_config": AutoConfig}
    # The fields that have flags of their own, or follow from the data.
    derived: ClassVar[tuple[str, ...]] = (
        "format_version",
        "pretrained_backbone",
        "image_size",
        "fia_groups",
        "dafn_groups",
        "group_terms",
        "use_dafn",
        "reads_headers",
        "training_images",
        "positive_label",
    )

    format_version: int = FORMAT_VERSION
    backbone_config: Any = None
    pretrained_backbone: bool = False
    image_size: int = 128
    fia_groups: dict[str, list[str]] = field(default_factory=dict)
    fia_key_grid: int | None = 8
    dafn_groups: dict[str, list[str]] = field(default_factory=dict)
    group_terms: bool = True
    unknown_rate: float = 0.1
    dafn_statistics: str = "own"
    dafn_restore_scale: bool = True
    dafn_rate: float = 0.3
    use_dafn: bool = True
    reads_headers: bool = True
    training_images: list[dict[str, Any]] = field(default_factory=list)
    positive_label: str | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        stored_format = check_format(self.format_version, FORMAT_VERSION, "This model")
        if stored_format == 1 and self.fia_groups:
            self.fia_key_grid = None
        if stored_format < 3 and (self.fia_groups or self.dafn_groups):
            self.group_terms = False
        if stored_format < 3:
            self.reads_headers = False
        self.format_version = FORMAT_VERSION
        if self.fia_key_grid is not None and self.fia_key_grid < 1:
            raise InputError(
                f"fia_key_grid is {self.fia_key_grid}. It takes a side of 1 or more, or null for all keys."
            )
        if self.backbone_config is None:
            self.backbone_config = self.small_backbone()
        elif isinstance(self.backbone_config, dict):
            self.backbone_config = AutoConfig.for_model(**self.backbone_config)
        # config.json sorts its keys, so any other order of attributes would change on saving.
        self.fia_groups = dict(sorted(self.fia_groups.items()))
        self.dafn_groups = dict(sorted(self.dafn_groups.items()))
        if any(self.dafn_groups.get(name, groups) != groups for name, groups in self.fia_groups.items()):
            raise InputError("An attribute that both FIA and DAFN read must have the same groups in both.")
        if self.dafn_statistics not in ("own", "shared"):
            raise InputError(f"dafn_statistics is {self.dafn_statistics!r}. It takes own or shared.")
        check_rate("dafn_rate", self.dafn_rate)
        super().__post_init__(**kwargs)
        forget_paths(self)

    def small_backbone(self) -> PreTrainedConfig | None:
        """The encoder that is trained from scratch when no backbone is named."""
        return AutoConfig.for_model(
            "resnet", embedding_size=16, hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1], layer_type="basic"
        )

    @property
    def class_names(self) -> list[str]:
        """The classes in index order. A segmenter's background is first."""
        return [self.id2label[index] for index in range(self.num_labels)]

    @property
    def attribute_groups(self) -> dict[str, list[str]]:
        """Every attribute that the model reads, in the order of the columns of `attribute_ids`."""
        return dict(sorted((self.fia_groups | self.dafn_groups).items()))

    def push_to_hub(self, *_: Any, **__: Any) -> NoReturn:
        """transformers' own would make a public repository of the class and group names."""
        raise InputError("A config is published with its model. Use model.push_to_hub.")

    @classmethod
    def adjustable(cls) -> list[str]:
        """The fields that `--model-config` may set."""
        fixed = {*cls.derived, *(entry.name for entry in fields(PreTrainedConfig))}
        return [entry.name for entry in fields(cls) if entry.name not in fixed]


def forget_paths(config: PreTrainedConfig) -> None:
    """transformers saves the folder that a nested config was read from, and a local path must not be published."""
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            part._name_or_path = ""
            forget_paths(part)


def check_rate(name: str, rate: Any) -> None:
    if not (isinstance(rate, int | float) and 0 <= rate < 1):
        raise InputError(f"{name} is {rate!r}. It must be at least 0 and below 1.")
