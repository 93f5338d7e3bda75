"""Invariant risk minimisation (Arjovsky et al., 2019, IRMv1): no environment should gain by rescaling the logits."""

from collections.abc import Callable

import torch
from torch import Tensor

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.environments import APPEARANCE, SINGLE
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.settings import IRMSettings
from fairdomain_hf.trainers.objectives.base import group_totals, membership


def risk_slopes(logits: Tensor, losses_of: Callable[[Tensor], Tensor], environments: Tensor, count: int) -> Tensor:
    """For each environment, the derivative of its mean loss of w · logits at w = 1. The penalty is its square.

    `losses_of` gives each image's loss from logits, which may be a classifier's or a segmenter's.
    """
    scales = torch.ones(len(logits), *[1] * (logits.ndim - 1), device=logits.device, requires_grad=True)
    (slopes,) = torch.autograd.grad(losses_of(scales * logits).sum(), scales, create_graph=True)
    sums, sizes = group_totals(slopes.flatten(), membership(environments, count))
    return sums / sizes.clamp(min=1)


class IRMTrainer(FairTrainer):
    """Trains any model so that no environment would gain by rescaling its logits.

    Args:
        settings: `IRMSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = IRMSettings(penalty_weight=10)
        >>> IRMTrainer(model, args, train_dataset=source, environments="domains", settings=settings).train()
    """

    settings_class = IRMSettings
    tasks = FairTrainer.tasks
    min_environments = 1

    def prepare(self) -> None:
        # FairDomain's own code has one environment. That must be asked for by name, as nothing can be invariant in it.
        if len(self.environments) < 2 and self.environments.rule != SINGLE:
            raise InputError(
                f"--environments {self.environments.rule} gives one environment, and --method irm compares several. "
                f"Try --environments {APPEARANCE}, or {SINGLE} to only penalise the logits' scale."
            )

    def batch_wide_term(self) -> str | None:
        return "IRM's penalty" if self.settings.penalty_weight else super().batch_wide_term()

    def penalty_weight(self) -> float:
        weight = self.settings.penalty_weight
        return min(weight, 1.0) if self.step < self.step_at(self.settings.penalty_warmup) else weight

    def losses(self, batch: Batch, phase: str) -> Losses:
        source = batch.source
        outputs = self.run(source)
        slopes = risk_slopes(
            outputs.logits,
            lambda logits: self.sample_losses(FairOutput(logits=logits), source),
            source.environments,
            len(self.environments),
        )
        # A mean of squares is not the square of a mean, so each rank takes the value of all, with its own gradient.
        slopes = slopes - slopes.detach() + self.sum_over_ranks(slopes) / self.args.world_size
        weight = self.penalty_weight()
        scale = max(weight, 1.0)  # keeps the gradient's size when the weight jumps
        # Environments have equal shares of a batch, so its mean loss is the mean of their risks.
        return {
            "source": self.supervised_loss(outputs, source) / scale,
            "penalty": weight * slopes.square().mean() / scale,
        }
