"""FairVLM (Rahman et al., WACV 2026): the same mask under reworded prompts, with DAFN and FCL switched on."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairdomain_hf.models import SEGMENTATION, ExtraPrompts, FairModel, FairOutput
from fairdomain_hf.prompts import counterfactuals, describe_yield
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch, to_device
from fairdomain_hf.trainers.engine.cache_lock import in_turn
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.settings import FairVLMSettings


def prompt_regularisation(losses: Tensor, batch_size: int, prompts_each: int = 1) -> Tensor:
    """CPR from the supervised loss under each counterfactual. One that is missing adds 0 and still counts below."""
    return losses.sum() / (batch_size * prompts_each)


class FairVLMTrainer(FairTrainer):
    """Trains a segmenter that reads text to give the same mask under reworded prompts, with DAFN and FCL.

    Args:
        settings: `FairVLMSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = FairVLMSettings(cpr_weight=0.5)
        >>> FairVLMTrainer(model, args, train_dataset=source, attributes=["race"], settings=settings).train()
    """

    settings_class = FairVLMSettings
    tasks = (SEGMENTATION,)

    @classmethod
    def check_model(cls, model_class: type[FairModel]) -> str | None:
        if not model_class.prompted:
            return "it rewords prompts, which only samed and lvit read. --dafn and --objective fcl suit any model"
        return None

    def prepare(self) -> None:
        self.rewrites: list[list[str]] = [[] for _ in self.source.prompts]
        if self.settings.srcp:
            with in_turn(self.args):
                self.rewrites = counterfactuals(self.source.prompts, self.settings)

    def summary(self) -> list[str]:
        return [describe_yield(self.rewrites, self.settings)] if self.settings.srcp else []

    def record(self) -> dict[str, Any]:
        if not self.settings.srcp:
            return {}
        complete = np.mean([len(found) >= self.settings.counterfactual_count for found in self.rewrites])
        digest = hashlib.sha256(json.dumps(self.rewrites).encode()).hexdigest()[:32]
        return {"srcp_yield": round(float(complete), 4), "prompts_fingerprint": digest}

    def next_batch(self) -> Batch:
        batch = super().next_batch()
        if self.settings.cpr:
            return batch
        choices = ([self.source.prompts[row], *self.rewrites[row]] for row in batch.source_rows)
        drawn = [prompts[self.rng.integers(len(prompts))] for prompts in choices]
        return replace(batch, source=replace(batch.source, **self._tokens(drawn)))

    def losses(self, batch: Batch, phase: str) -> Losses:
        source, settings = batch.source, self.settings
        if not (settings.cpr and settings.cpr_weight):
            return super().losses(batch, phase)
        places = [place for place, row in enumerate(batch.source_rows) for _ in self.rewrites[row]]
        if not places:
            # Under SRCP, such a step still counts towards the logged mean.
            idle = {"cpr": torch.zeros((), device=self.args.device)} if settings.srcp else {}
            return super().losses(batch, phase) | idle
        texts = [text for row in batch.source_rows for text in self.rewrites[row]]
        extra = ExtraPrompts(**self._tokens(texts), images=to_device(np.array(places), self.args.device))
        outputs = self.run(source, extra_prompts=extra)
        losses = self.sample_losses(FairOutput(logits=outputs.extra_logits), source[extra.images])
        prompts_each = settings.counterfactual_count if settings.cpr_reduction == "mean" else 1
        return {
            "source": self.supervised_loss(outputs, source),
            "cpr": settings.cpr_weight * prompt_regularisation(losses, len(source), prompts_each),
        }

    def _tokens(self, prompts: list[str]) -> dict[str, Tensor]:
        return {name: to_device(array, self.args.device) for name, array in self.processor.tokenize(prompts).items()}
