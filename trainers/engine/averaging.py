"""The mean of the weights over the end of a run, which is steadier than those of its last step."""

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from fairdomain_hf.trainers.engine.copies import running_statistics


def _learned(network: nn.Module) -> list[Tensor]:
    return [*(weight for weight in network.parameters() if weight.requires_grad), *running_statistics(network)]


class AverageWeights(TrainerCallback):
    """After the last step, the network takes the mean of its weights after each step in that `share` of the run.

    Attributes:
        means: a module of the means so far, for the method's memory.
    """

    def __init__(self, network: nn.Module, share: float) -> None:
        self.network, self.share, self.means = network, share, nn.Module()
        for number, tensor in enumerate(_learned(network)):
            self.means.register_buffer(str(number), tensor.detach().clone())

    @property
    def statistics(self) -> list[Tensor]:
        """The means of batch norm's, in which processes differ."""
        means = list(self.means.buffers())
        return means[len(means) - len(running_statistics(self.network)) :]

    @torch.no_grad()
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        count = state.global_step - state.max_steps + round(self.share * state.max_steps)
        if count > 0:
            means, learned = list(self.means.buffers()), _learned(self.network)
            torch._foreach_lerp_(means, learned, 1 / count)
            if state.global_step == state.max_steps:
                torch._foreach_copy_(learned, means)
