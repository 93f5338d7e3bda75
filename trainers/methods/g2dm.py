"""G2DM (Albuquerque et al., 2019): features in which no environment can be told from the others."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.phases import Losses, Phase
from fairdomain_hf.trainers.methods.settings import G2DMSettings

DISCRIMINATORS, TASK = "discriminators", "task"


class Discriminator(nn.Module):
    """An MLP that sees the features only through a random projection of its own, which is never trained."""

    projection: Tensor

    def __init__(self, channels: int, projection_size: int) -> None:
        super().__init__()
        projection = torch.randn(projection_size, channels)
        self.register_buffer("projection", projection / projection.norm())
        self.layers = nn.Sequential(
            nn.Linear(projection_size, 512),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(512, 256),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(256, 1),
        )

    def forward(self, pooled: Tensor) -> Tensor:
        return self.layers(F.linear(pooled, self.projection))


def one_versus_rest_losses(logits: Tensor, environments: Tensor, flipped: bool = False) -> Tensor:
    """Each discriminator's loss, from (B, environments) logits. The k-th is to say yes to environment k alone."""
    own = environments[:, None] == torch.arange(logits.shape[1], device=logits.device)
    return F.binary_cross_entropy_with_logits(logits.float(), (own ^ flipped).float(), reduction="none").mean(0)


def hypervolume_loss(losses: Tensor, slack: float) -> Tensor:
    """Minus the mean log distance to a point `slack` times worse than the worst loss. Larger losses count for more."""
    nadir = slack * losses.detach().max() + 1e-6  # finite even if every loss is 0
    return -(nadir - losses).log().mean()


class G2DMTrainer(FairTrainer):
    """Trains any model that has features, until no environment can be told from the others by them.

    Args:
        settings: `G2DMSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = G2DMSettings(task_share=0.9)
        >>> G2DMTrainer(model, args, train_dataset=source, environments="domains", settings=settings).train()
    """

    settings_class = G2DMSettings
    tasks = FairTrainer.tasks
    needs_features = True
    min_environments = 2

    def prepare(self) -> None:
        channels = self.pooled_width()
        self.memory.discriminators = nn.ModuleList(
            Discriminator(channels, self.settings.projection_size) for _ in self.environments.names
        )

    def learning_rates(self) -> dict[nn.Parameter, float]:
        rates = super().learning_rates()
        for parameter in self.memory.discriminators.parameters():
            rates[parameter] *= self.settings.discriminator_lr_factor
        return rates

    def phases(self) -> list[Phase]:
        discriminators = list(self.memory.discriminators.parameters())
        others = set(self.model.parameters()) - set(discriminators)
        return [Phase(DISCRIMINATORS, discriminators), Phase(TASK, list(others))]

    def losses(self, batch: Batch, phase: str) -> Losses:
        source, settings = batch.source, self.settings
        with torch.set_grad_enabled(phase == TASK):
            outputs = self.run(source)
        logits = torch.cat([discriminator(outputs.pooled) for discriminator in self.memory.discriminators], 1)
        if phase == DISCRIMINATORS:
            return {"discriminator": one_versus_rest_losses(logits, source.environments).sum()}
        fooling = one_versus_rest_losses(logits, source.environments, flipped=True)
        joined = (
            fooling.mean() if settings.aggregation == "average" else hypervolume_loss(fooling, settings.nadir_slack)
        )
        return {
            "source": settings.task_share * self.supervised_loss(outputs, source),
            "adversarial": (1 - settings.task_share) * joined,
        }
