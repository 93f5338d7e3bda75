"""GroupDRO (Sagawa et al., ICLR 2020) as a generalisation method: its objective, with environments for groups."""

from dataclasses import dataclass

from torch import Tensor

from fairdomain_hf.settings import setting
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Sample
from fairdomain_hf.trainers.engine.settings import Settings
from fairdomain_hf.trainers.objectives.group_dro import GroupDRO, default_step_size


@dataclass
class GroupDROSettings(Settings):
    group_step_size: float | None = setting(None, "how fast weight moves to the worst environment: 0.01 to 0.1")
    size_adjustment: float = setting(0.0, "an environment of n images counts as this over the root of n worse")


class GroupDROTrainer(FairTrainer):
    settings_class = GroupDROSettings
    min_environments = 2

    def prepare(self) -> None:
        settings = self.settings
        if settings.group_step_size is None:
            settings.group_step_size = default_step_size(self.args.max_steps)
        sizes = [len(members) for members in self.environments.members]
        self.memory.group_dro = GroupDRO(sizes, self.sum_over_ranks, settings.group_step_size, settings.size_adjustment)

    def batch_wide_term(self) -> str:
        return "each environment's loss, which moves its weight,"

    def weighted(self, losses: Tensor, sample: Sample) -> Tensor:
        return losses * self.memory.group_dro.emphasis(losses, sample.environments)
