"""What a model's weights are known by, however they were saved or loaded."""

import hashlib

import torch


def weights_hash(model: torch.nn.Module) -> str:
    """The first half of the SHA-256 of its tensors, in their order."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()[:32]
