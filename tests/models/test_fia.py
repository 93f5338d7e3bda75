import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel

from fairdomain_hf import FairIdentityAttention
from fairdomain_hf.models import FPN
from fairdomain_hf.models.parts.fia import withhold


def awakened(*args, **kwargs):
    """A block as training leaves it: no layer is zero any more."""
    torch.manual_seed(0)
    block = FairIdentityAttention(*args, **kwargs).eval()
    for parameter in block.parameters():
        parameter.data.normal_(std=0.3)
    return block


@pytest.mark.parametrize("shape", [(2, 8, 5, 7), (2, 8, 1, 1), (2, 8, 40, 24), (2, 197, 8)])
def test_a_fresh_block_returns_its_input_at_any_size(shape):
    features = torch.randn(shape)
    assert torch.equal(FairIdentityAttention(8, [2, 3])(features, torch.tensor([[1, 3], [0, 2]])), features)


@pytest.mark.parametrize("group_terms", [False, True])
def test_it_computes_the_papers_equations_and_adds_the_attribute_to_the_mlp(group_terms):
    block = awakened(4, [2, 3], heads=1, grid=3, group_terms=group_terms)
    features = torch.randn(1, 4, 3, 3)
    image, position = features[0].flatten(1).T, block.positions[0].flatten(1).T
    attribute = block.embeddings[0].weight[2] + block.embeddings[1].weight[1]
    weights = (block.query(attribute + position) @ block.key(image + position).T / math.sqrt(4)).softmax(1)
    attended = image + block.output(weights @ block.value(image + position))
    normed = block.norm(attended) + attribute if group_terms else block.norm(attended)
    expected = attended + block.contract(F.gelu(block.expand(normed)))
    torch.testing.assert_close(block(features, torch.tensor([[2, 1]]))[0].flatten(1).T, expected)


def test_a_patients_group_changes_only_their_own_output():
    block, features = awakened(8, 2, heads=2), torch.randn(3, 8, 4, 4)
    change = block(features, torch.tensor([1, 1, 2])) - block(features, torch.tensor([1, 2, 2]))
    assert (change.flatten(1).abs().amax(1) > 0).tolist() == [False, True, False]


@pytest.mark.parametrize("group_terms", [False, True])
def test_where_all_tokens_are_alike_only_the_group_terms_carry_the_attribute(group_terms):
    block, tokens = awakened(8, 2, group_terms=group_terms), torch.randn(1, 1, 8).expand(2, 9, 8)
    block.positions.data.zero_()
    first, second = block(tokens, torch.tensor([1, 2]))
    assert torch.allclose(first, second, atol=1e-6) != group_terms


def test_no_ids_and_minus_one_are_both_unknown():
    block, features = awakened(8, 2), torch.randn(1, 8, 4, 4)
    unknown = block(features, torch.tensor([0]))
    assert torch.equal(block(features), unknown)
    assert torch.equal(block(features, torch.tensor([-1])), unknown)
    assert not torch.equal(block(features, torch.tensor([2])), unknown)


def test_without_positions_every_token_gets_the_same_answer():
    block, tokens = awakened(8, 2), torch.randn(1, 9, 8)
    for parameter in (block.positions, *block.contract.parameters()):
        parameter.data.zero_()
    added = block(tokens, torch.tensor([1])) - tokens
    assert added.abs().max() > 0.01
    torch.testing.assert_close(added, added[:, :1].expand_as(added))


def test_the_unknown_value_is_trained_and_an_absent_group_is_not():
    block = awakened(8, 2).train()
    block(torch.randn(200, 4, 8), torch.ones(200, dtype=torch.long)).square().sum().backward()
    assert (block.embeddings[0].weight.grad.abs().sum(1) > 0).tolist() == [True, True, False]


def test_withholding_hits_the_stated_share_and_whole_patients_too():
    torch.manual_seed(0)
    unknown = withhold(torch.ones(20_000, 4, dtype=torch.long), 0.2) == 0
    assert unknown.float().mean() == pytest.approx(0.2, abs=0.01)
    assert unknown.all(1).float().mean() > 0.1


def test_memory_is_linear_in_the_number_of_tokens():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            for part in result if isinstance(result, tuple) else [result]:
                self.size = max(self.size, part.numel() if isinstance(part, torch.Tensor) else 0)
            return result

    block = awakened(8, 2).train()
    with Largest() as largest:
        block(torch.randn(1, 8, 64, 64), torch.tensor([1])).sum().backward()
    assert largest.size == 64 * 64 * 16  # the MLP's hidden layer; attention weights would be 256 times as many


def test_on_a_grid_it_is_the_papers_attention_over_the_cells_means():
    full, pooled = awakened(8, 2, heads=2, grid=2), awakened(8, 2, heads=2, grid=16, key_grid=2)
    features, ids = torch.randn(2, 8, 6, 6), torch.tensor([1, 2])
    torch.testing.assert_close(pooled(features[..., :2, :2], ids), full(features[..., :2, :2], ids))
    for block in (full, pooled):
        for parameter in block.contract.parameters():
            parameter.data.zero_()
    means = features.reshape(2, 8, 2, 3, 2, 3).mean((3, 5))
    answers = F.interpolate(full(means, ids) - means, (6, 6), mode="bilinear")
    torch.testing.assert_close(pooled(features, ids), features + answers)
    assert pooled(torch.randn(1, 8, 7, 3)).shape == (1, 8, 7, 3)


def test_a_stored_model_keeps_the_papers_form_and_a_new_one_has_ours(tmp_path):
    stored = AutoModel.from_pretrained(Path(__file__).parents[1] / "fixtures/format-1/run/model")
    stored.save_pretrained(tmp_path)
    assert [(block.key_grid, block.group_terms) for block in AutoModel.from_pretrained(tmp_path).fia] == [(None, False)]
    new = FPN.from_backbone(fia_groups={"sex": ["f", "m"]})
    assert {(block.key_grid, block.group_terms) for block in new.fia} == {(8, True)}


def test_ids_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 2\)"):
        FairIdentityAttention(8, [2, 2])(torch.randn(2, 4, 8), torch.tensor([1, 1]))
