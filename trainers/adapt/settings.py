"""The settings of `fairdomain adapt`. Reading and refusing them needs no torch."""

from dataclasses import dataclass

from fairdomain_hf.data.options import LoaderOptions
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.settings import setting
from fairdomain_hf.tables.flags import parse_bins, parse_names


@dataclass
class AdaptSettings(LoaderOptions):
    target: list[str] | None = setting(None, "the new scanner's domain, if the data has several")
    source: list[str] | None = setting(None, "the old scanner's domains; by default the run's own, else the rest")
    attributes: list[str] | None = setting(
        None, "the groups to protect, such as sex,age; by default all that the data has", read=parse_names
    )
    bins: dict[str, list[float]] | None = setting(
        None, "where to cut numbers into groups, such as age=40,60,80;weight=70", read=parse_bins
    )
    same_patients: bool | None = setting(None, "whether an id that the model trained on means the same person here")
    unchecked: bool = setting(False, "with too few labels to check a change, make one all the same")
    labels: int | None = setting(None, "for a study, use the labels of only so many training patients, drawn by chance")
    max_steps: int | None = setting(None, "the steps of each fine-tuning; by default they follow the labels", low=1)
    learning_rate: float | None = setting(None, "the encoder's rate; by default half that of training", low=1e-12)
    use_cpu: bool = setting(False, "leave the GPU alone")
    seed: int = setting(0, "the seed of the folds, the training and the resamples")

    def for_scoring(self) -> AuditSettings:
        return AuditSettings(
            attributes=self.attributes or [], bins=self.bins or {}, seed=self.seed, blank_labels="ignore"
        )
