"""AADG's policy search: the controller that proposes policies, their reward, and the loss that it learns by."""

import math
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.trainers.methods.aadg.operations import MAGNITUDES, OPERATIONS

SUB_POLICIES, PAIRS = 5, 2
POLICY_SHAPE = (SUB_POLICIES, PAIRS, 2)
SINKHORN_EPSILON = 0.05**2
# Iterating at a small epsilon alone converges very slowly, so it is approached from the largest possible cost.
EPSILONS = [max(2 * 0.9**turn, SINKHORN_EPSILON) for turn in range(100)]


class Controller(nn.Module):
    """An LSTM that writes each sub-policy afresh: an operation, its magnitude, an operation, its magnitude."""

    def __init__(self, hidden: int = 100, embedding: int = 32) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(embedding, hidden)
        self.heads = nn.ModuleList(nn.Linear(hidden, count) for count in (len(OPERATIONS), MAGNITUDES))
        self.embeddings = nn.ModuleList(nn.Embedding(count, embedding) for count in (len(OPERATIONS), MAGNITUDES))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def forward(self, count: int, policies: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Draw `count` policies, or follow the given ones. Returns them with the log-probability of each."""
        inputs, state = self.cell.weight_ih.new_zeros(count * SUB_POLICIES, self.cell.input_size), None
        choices, log_chances = [], []
        with torch.autocast(inputs.device.type, enabled=False):  # PPO's ratios are too fine for bf16
            for turn in range(2 * PAIRS):
                state = self.cell(inputs, state)
                # Bounded logits leave every choice some chance, so the search never stops exploring.
                options = (1.25 * self.heads[turn % 2](state[0]).tanh()).log_softmax(1)
                if policies is None:
                    choice = options.exp().multinomial(1)[:, 0]
                else:
                    choice = policies.view(-1, 2 * PAIRS)[:, turn]
                choices.append(choice)
                log_chances.append(options.gather(1, choice[:, None]))
                inputs = self.embeddings[turn % 2](choice)
        return torch.stack(choices, 1).view(count, *POLICY_SHAPE), torch.cat(log_chances, 1).view(count, -1).sum(1)


def transport_cost(first: Tensor, second: Tensor) -> Tensor:
    """Entropic optimal transport between the sets (..., n, D) and (..., m, D), at a cost of 1 - cosine."""
    costs = 1 - F.normalize(first, dim=-1) @ F.normalize(second, dim=-1).mT
    rows, columns = torch.zeros_like(costs[..., :1]), torch.zeros_like(costs[..., :1, :])

    def soft_minimum(values: Tensor, epsilon: float, dim: int) -> Tensor:
        return -epsilon * ((-values / epsilon).logsumexp(dim, keepdim=True) - math.log(values.shape[dim]))

    for epsilon in EPSILONS:
        rows = soft_minimum(costs - columns, epsilon, -1)
        columns = soft_minimum(costs - rows, epsilon, -2)
    return rows.mean((-2, -1)) + columns.mean((-2, -1))


def sinkhorn_divergence(first: Tensor, second: Tensor) -> Tensor:
    return transport_cost(first, second) - (transport_cost(first, first) + transport_cost(second, second)) / 2


def diversity(embeddings: Tensor) -> Tensor:
    """Each policy's reward, summed over pairs of environments. `embeddings` is (policies, environments, images, D)."""
    firsts, seconds = zip(*combinations(embeddings.unbind(1), 2), strict=True)
    return sinkhorn_divergence(torch.stack(firsts), torch.stack(seconds)).sum(0)


def advantages(rewards: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(rewards)
    return (rewards - mean) / (deviation + 1e-5)


def ppo_loss(log_chances: Tensor, when_drawn: Tensor, advantage: Tensor, clip: float = 0.2) -> Tensor:
    ratios = (log_chances - when_drawn).exp()
    return -torch.minimum(ratios * advantage, ratios.clamp(1 - clip, 1 + clip) * advantage).mean()
