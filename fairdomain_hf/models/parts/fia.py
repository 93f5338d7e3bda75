"""Fair Identity Attention (FairDomain, section 4.2): a patient's attributes ask the image's tokens a question."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

UNKNOWN = 0


def withhold(attribute_ids: Tensor, rate: float) -> Tensor:
    """Make a random share of the patients unknown, so that the unknown value is trained.

    Whole patients are withheld as well as single attributes, because both happen at inference.
    """
    device = attribute_ids.device
    single = torch.rand(attribute_ids.shape, device=device) < rate / 2
    whole = torch.rand(len(attribute_ids), 1, device=device) < rate / (2 - rate)
    return attribute_ids.masked_fill(single | whole, UNKNOWN)


def _tokens(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(1, 2) if features.ndim == 4 else features


def _shaped_like(features: Tensor, tokens: Tensor) -> Tensor:
    return tokens.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2) if features.ndim == 4 else tokens


class FairIdentityAttention(nn.Module):
    """Z = X + Attention(Q = E_a + E_p, K = V = X + E_p), then Z + MLP(LN(Z) + E_a).

    Both branches end in a layer that starts at zero, so a fresh block can join a trained network without harm.

    Args:
        channels: the width of the features.
        group_counts: how many groups each attribute has. Their ids count from 1, and 0 is unknown.
        heads: attention heads. By default there is one for every 64 channels, as in MiT.
        grid: the side of the position table, which is interpolated to the size of the input.
        unknown_rate: the chance that an attribute is withheld in training.
        key_grid: attend over a larger map's averages on a grid of this side, and enlarge the answers. Time then grows
            with the area, not with its square. None is the paper's attention over every token.
        group_terms: add E_a to the MLP's input. Without it, as in the paper, the attributes only choose which tokens
            are averaged, and can tell the model nothing where the tokens are alike.

    Example:
        fia = FairIdentityAttention(channels=64, group_counts=[2, 3], key_grid=8)
        features = fia(torch.randn(2, 64, 24, 32), attribute_ids=torch.tensor([[1, 3], [2, 0]]))
    """

    def __init__(
        self,
        channels: int,
        group_counts: int | Sequence[int],
        heads: int | None = None,
        grid: int = 16,
        unknown_rate: float = 0.1,
        key_grid: int | None = None,
        group_terms: bool = True,
    ) -> None:
        super().__init__()
        self.heads = heads or (channels // 64 if channels % 64 == 0 else 1)
        if channels % self.heads:
            raise ValueError(f"{channels} channels cannot be divided among {self.heads} heads.")
        self.unknown_rate, self.key_grid, self.group_terms = unknown_rate, key_grid, group_terms
        counts = [group_counts] if isinstance(group_counts, int) else group_counts
        self.embeddings = nn.ModuleList(nn.Embedding(count + 1, channels) for count in counts)
        grid = min(grid, key_grid or grid)
        self.positions = nn.Parameter(0.02 * torch.randn(1, channels, grid, grid))
        self.query = nn.Linear(channels, channels)
        self.key = nn.Linear(channels, channels, bias=False)  # the softmax would cancel a bias
        self.value = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)
        self.norm = nn.LayerNorm(channels, eps=1e-6)
        self.expand = nn.Linear(channels, 2 * channels)
        self.contract = nn.Linear(2 * channels, channels)
        for parameter in (*self.output.parameters(), *self.contract.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, attribute_ids: Tensor | None = None) -> Tensor:
        """Condition a map (B, C, H, W) or tokens (B, N, C) on ids (B, attributes). Without ids all are unknown."""
        is_map, identity = features.ndim == 4, self._identity(attribute_ids, features.shape[0])[:, None]
        cell = math.ceil(max(features.shape[2:]) / self.key_grid) if is_map and self.key_grid else 1
        if cell == 1:
            answers = self._attend(features, identity)
        else:  # adaptive pooling would fail on MPS at uneven sizes
            answers = self._attend(F.avg_pool2d(features, cell, ceil_mode=True), identity)
            answers = F.interpolate(answers, features.shape[2:], mode="bilinear")
        tokens = _tokens(features + answers)
        normed = self.norm(tokens) + identity if self.group_terms else self.norm(tokens)
        return _shaped_like(features, tokens + self.contract(F.gelu(self.expand(normed))))

    def _attend(self, features: Tensor, identity: Tensor) -> Tensor:
        positions = self._positions(features)
        placed = _tokens(features) + positions
        queries = self.query(identity + positions)
        by_head = [
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (queries, self.key(placed), self.value(placed))
        ]
        if self.key_grid and placed.shape[1] <= self.key_grid**2:  # on so few, a CPU's fused kernel is the slower
            attended = (by_head[0] @ by_head[1].mT / math.sqrt(by_head[0].shape[-1])).softmax(-1) @ by_head[2]
        else:  # it never holds the N x N weights, which keeps memory linear in the number of tokens
            attended = F.scaled_dot_product_attention(by_head[0], by_head[1], by_head[2])
        return _shaped_like(features, self.output(attended.transpose(1, 2).flatten(2)))

    def _identity(self, attribute_ids: Tensor | None, batch_size: int) -> Tensor:
        shape = (batch_size, len(self.embeddings))
        if attribute_ids is None:
            attribute_ids = torch.full(shape, UNKNOWN, device=self.positions.device)
        elif attribute_ids.ndim == 1:
            attribute_ids = attribute_ids[:, None]
        if attribute_ids.shape != shape:
            raise ValueError(f"attribute_ids must have the shape {shape}, not {tuple(attribute_ids.shape)}.")
        if self.training and self.unknown_rate:
            attribute_ids = withhold(attribute_ids, self.unknown_rate)
        # A table's "-1" is unknown too, and must never wrap round to the last group.
        columns = attribute_ids.clamp(min=UNKNOWN).unbind(1)
        return torch.stack([table(ids) for table, ids in zip(self.embeddings, columns, strict=True)]).sum(0)

    def _positions(self, features: Tensor) -> Tensor:
        """The position table as (1, N, C). Bare tokens have no grid, so for them it is stretched as one long row."""
        if features.ndim == 4:
            table = F.interpolate(self.positions, features.shape[2:], mode="bilinear").flatten(2)
        else:
            table = F.interpolate(self.positions.flatten(2), features.shape[1], mode="linear")
        return table.transpose(1, 2)
