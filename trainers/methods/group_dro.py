"""GroupDRO (Sagawa et al., ICLR 2020) as a generalisation method: its objective, with environments for groups."""

from torch import Tensor

from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Sample
from fairdomain_hf.trainers.methods.settings import GroupDROSettings
from fairdomain_hf.trainers.objectives.group_dro import GroupDRO, default_step_size


class GroupDROTrainer(FairTrainer):
    """Trains any model with more weight on the environments in which it does worst.

    Args:
        settings: `GroupDROSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = GroupDROSettings(group_step_size=0.05)
        >>> GroupDROTrainer(model, args, train_dataset=source, environments="race", settings=settings).train()
    """

    settings_class = GroupDROSettings
    takes_patches = False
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
