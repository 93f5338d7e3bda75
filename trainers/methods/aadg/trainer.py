"""AADG (Lyu et al., IEEE TMI 2022): train under learned augmentation policies that push the environments apart."""

import math
from bisect import bisect_right

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.trainers.engine.augment import uniform
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.copies import FrozenCopy
from fairdomain_hf.trainers.engine.phases import Losses, Phase
from fairdomain_hf.trainers.methods.aadg.controller import (
    POLICY_SHAPE,
    SUB_POLICIES,
    Controller,
    advantages,
    diversity,
    ppo_loss,
)
from fairdomain_hf.trainers.methods.aadg.operations import apply_sub_policies
from fairdomain_hf.trainers.methods.settings import AADGSettings

EMBEDDING_WIDTH, KEPT_TURNS = 128, 64
PAPER_ROUNDS, PAPER_SET_SIZE, PAPER_CONTROLLER_RATE = 120, 8, 3.5e-4
CONTROLLER = "controller"


def softened_loss(logits: Tensor, environments: Tensor) -> Tensor:
    """Cross-entropy against labels that give the true environment 0.8 to 1, and the others the rest in equal parts."""
    count, true_share = logits.shape[1], uniform(logits, 0.8, 1).view(-1, 1)
    is_true = environments[:, None] == torch.arange(count, device=logits.device)
    return F.cross_entropy(logits.float(), torch.where(is_true, true_share, (1 - true_share) / (count - 1)))


class AADGTrainer(FairTrainer):
    """Trains a segmenter for unseen scanners, under augmentation policies that it learns.

    A batch is a row of turns, each with one image of every environment. The policies take the turns in rotation.

    Args:
        settings: `AADGSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = AADGSettings(policies=4)
        >>> AADGTrainer(model, args, train_dataset=source, environments="domains", settings=settings).train()
    """

    settings_class = AADGSettings
    tasks = (SEGMENTATION,)
    needs_features = True
    min_environments = 2

    def prepare(self) -> None:
        settings, memory, environments = self.settings, self.memory, len(self.environments)
        self.refuse_accumulating([*[Phase(CONTROLLER)] * settings.ppo_updates, Phase()])
        copies = settings.policies if settings.copy_per_policy else 1
        self.turns_per_rank = copies * self.batch_size // environments
        self.turns_per_step = self.turns_per_rank * self.args.world_size
        self.round_starts = self.plan_rounds()
        if settings.controller_learning_rate is None:
            settings.controller_learning_rate = PAPER_CONTROLLER_RATE * min(10, PAPER_ROUNDS / len(self.round_starts))
        memory.embedder = nn.Sequential(nn.Linear(self.pooled_width(), EMBEDDING_WIDTH), nn.LeakyReLU(0.2))
        memory.classifier = nn.Linear(EMBEDDING_WIDTH, environments)
        memory.slow_embedder = FrozenCopy(memory.embedder)
        memory.controller = Controller()
        memory.register_buffer("policies", torch.zeros(settings.policies, *POLICY_SHAPE, dtype=torch.long))
        memory.register_buffer("log_chances", torch.zeros(settings.policies))
        memory.register_buffer("rewards", torch.zeros(settings.policies))
        memory.register_buffer("embeddings", torch.zeros(KEPT_TURNS * settings.policies, environments, EMBEDDING_WIDTH))

    def plan_rounds(self) -> list[int]:
        """The steps at which policies are drawn. Before a round's last step, every policy has had a turn."""
        settings, first = self.settings, self.step_at(self.settings.source_only)
        steps, steps_per_rotation = self.args.max_steps - first, settings.policies / self.turns_per_step
        if settings.rounds is None:
            settings.rounds = int(np.clip(steps / (PAPER_SET_SIZE * steps_per_rotation), 2, PAPER_ROUNDS))
        rounds = max(1, min(settings.rounds, steps // (math.ceil(steps_per_rotation) + 1)))
        return [first + steps * index // rounds for index in range(rounds)]

    def learning_rates(self) -> dict[nn.Parameter, float]:
        own = dict.fromkeys(self.memory.controller.parameters(), self.settings.controller_learning_rate)
        return super().learning_rates() | own

    @property
    def searching(self) -> bool:
        return self.step >= self.round_starts[0]

    @property
    def round_ends(self) -> bool:
        return self.step + 1 in self.round_starts[1:]

    @property
    def turns_taken(self) -> int:
        """By all ranks, in this round's earlier steps."""
        start = self.round_starts[bisect_right(self.round_starts, self.step) - 1]
        return (self.draw - start * self.args.gradient_accumulation_steps) * self.turns_per_step

    def refresh_steps(self) -> list[int]:
        return self.round_starts

    def refresh(self) -> None:
        memory = self.memory
        keep = self.settings.domain_momentum if self.step > self.round_starts[0] else 0.0
        memory.slow_embedder.follow(memory.embedder, keep)
        memory.policies[:], memory.log_chances[:] = memory.controller(self.settings.policies)

    def before_step(self) -> None:
        if self.round_ends:
            by_policy = self.memory.embeddings.unflatten(0, (KEPT_TURNS, -1))
            filled = by_policy[: self.turns_taken // self.settings.policies]
            self.memory.rewards[:] = diversity(filled.permute(1, 2, 0, 3))

    def phases(self) -> list[Phase]:
        update = Phase(CONTROLLER, list(self.memory.controller.parameters()))
        return [*[update] * (self.settings.ppo_updates if self.round_ends else 0), Phase()]

    def next_batch(self) -> Batch:
        source, device = super().next_batch().source, self.args.device
        if not self.searching:
            return Batch(source)
        if self.settings.copy_per_policy:
            turns = torch.arange(len(source), device=device).view(-1, len(self.environments))
            source = source[turns.repeat_interleave(self.settings.policies, 0).flatten()]
        first = self.turns_taken + self.args.process_index * self.turns_per_rank
        policies = (first + torch.arange(len(source), device=device) // len(self.environments)) % self.settings.policies
        sub_policies = self.memory.policies[policies, torch.randint_like(policies, SUB_POLICIES)]
        return Batch(source.showing(apply_sub_policies(source.pixels, sub_policies)))

    def keep_embeddings(self, features: Tensor) -> None:
        """Each turn's go to the row of its number, round and round, so a row always belongs to the same policy."""
        kept = self.memory.embeddings
        latest = self.accelerator.gather(self.memory.slow_embedder(features).float()).view(-1, *kept.shape[1:])
        rows = (self.turns_taken + torch.arange(len(latest), device=kept.device)) % len(kept)
        kept[rows[-len(kept) :]] = latest[-len(kept) :]

    def losses(self, batch: Batch, phase: str) -> Losses:
        memory = self.memory
        if phase == CONTROLLER:
            _, log_chances = memory.controller(self.settings.policies, memory.policies)
            return {CONTROLLER: ppo_loss(log_chances, memory.log_chances, advantages(memory.rewards))}
        outputs = self.run(batch.source)
        features = outputs.pooled.detach()
        if self.searching:
            self.keep_embeddings(features)
        return {
            "source": self.supervised_loss(outputs, batch.source),
            "domain": softened_loss(memory.classifier(memory.embedder(features)), batch.source.environments),
        }
