"""GroupDRO (Sagawa et al., ICLR 2020) as a generalisation method: its objective, with environments for groups."""

from dataclasses import dataclass

from torch import Tensor

from fairdomain_hf.flags import setting
from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.base import FairTrainer
from fairdomain_hf.trainers.objectives import GroupDRO
from fairdomain_hf.trainers.pool import Sample
from fairdomain_hf.trainers.settings import Settings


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
            # The paper's 0.01 from 3,000 steps on. At that rate a short run would end before the weights had moved.
            settings.group_step_size = min(max(30 / self.args.max_steps, 0.01), 0.1)
        sizes = [len(members) for members in self.environments.members]
        self.memory.group_dro = GroupDRO(sizes, self.sum_over_ranks, settings.group_step_size, settings.size_adjustment)

    def supervised_loss(self, outputs: FairOutput, sample: Sample) -> Tensor:
        return self.memory.group_dro(outputs, sample.labels, self.sample_losses(outputs, sample), sample.environments)
