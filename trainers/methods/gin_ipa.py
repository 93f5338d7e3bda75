"""GIN + IPA (Ouyang et al., IEEE TMI 2022): the same anatomy under random looks must get the same prediction."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.trainers.engine.augment import uniform
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.settings import GinIpaSettings


def random_network(images: Tensor, kernels: Sequence[int], width: int) -> Tensor:
    """Pass each image through its own convolutional network with N(0, 1) weights, one layer for each kernel size."""
    count, channels = images.shape[:2]
    widths = [channels, *[width] * (len(kernels) - 1), channels]
    planes = images.flatten(0, 1)[None]  # each image is one group of a grouped convolution
    for layer, (kernel, (inputs, outputs)) in enumerate(zip(kernels, pairwise(widths), strict=True)):
        weights = torch.randn(count * outputs, inputs, kernel, kernel, device=images.device)
        biases = torch.randn(count * outputs, device=images.device)
        planes = F.conv2d(F.leaky_relu(planes) if layer else planes, weights, biases, padding="same", groups=count)
    return planes.reshape(images.shape)


def gin(images: Tensor, alphas: Tensor, kernels: Sequence[int], width: int = 2) -> Tensor:
    """Move each image a share `alpha` of the way to a random network's output, then restore its norm."""
    mixed = torch.lerp(images, random_network(images, kernels, width), alphas)
    before, after = (torch.linalg.vector_norm(part, dim=(1, 2, 3), keepdim=True) for part in (images, mixed))
    return mixed * before / (after + 1e-5)


def spline_basis(length: int, cells: int, device: torch.device) -> Tensor:
    """(length, cells + 2): each pixel's quadratic B-spline weights on control points that lie one cell apart."""
    positions = (torch.arange(length, device=device) + 0.5) * cells / length
    distances = (positions[:, None] - (torch.arange(cells + 2, device=device) - 0.5)).abs()
    return torch.where(distances < 0.5, 0.75 - distances**2, 0.5 * (1.5 - distances).clamp(min=0) ** 2)


def smooth_maps(images: Tensor, cells: int) -> Tensor:
    """A smooth random (B, 1, H, W) map for each image, which spans 0 to 1."""
    down, across = (spline_basis(length, cells, images.device) for length in images.shape[2:])
    maps = down @ torch.randn(len(images), 1, cells + 2, cells + 2, device=images.device) @ across.T
    maps = maps - maps.amin((2, 3), keepdim=True)
    return maps / maps.amax((2, 3), keepdim=True)


def ipa(first: Tensor, second: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Two opposite blends, so that how one part of an image looks says nothing of another part."""
    return torch.lerp(second, first, maps), torch.lerp(first, second, maps)


def consistency(logits: Sequence[Tensor]) -> Tensor:
    """KL(mean prediction || a view's prediction), averaged over views, pixels and classes."""
    views = torch.stack(list(logits)).float().log_softmax(2)
    mean = views.logsumexp(0) - math.log(len(views))
    return (mean.exp() * (mean - views)).mean()


class GinIpaTrainer(FairTrainer):
    """Trains a segmenter for unseen scanners: random looks of one image must get the same mask.

    Args:
        settings: `GinIpaSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = GinIpaSettings(consistency_weight=5)
        >>> GinIpaTrainer(model, args, train_dataset=source, settings=settings).train()
    """

    settings_class = GinIpaSettings
    tasks = (SEGMENTATION,)

    def prepare(self) -> None:
        statistics = torch.tensor([self.processor.image_mean, self.processor.image_std], device=self.args.device)
        self.mean, self.deviation = statistics[..., None, None]

    def views(self, pixels: Tensor) -> list[Tensor]:
        """Two opposite blends, then any plain look. GIN acts on standardised pixels, so these may leave 0 to 1."""
        settings, standard = self.settings, self.processor.normalise(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            kernels = self.rng.choice([1, 3], (settings.views, settings.gin_layers)).tolist()
            first, second, *third = (gin(standard, uniform(pixels, 0, 1), row, settings.gin_width) for row in kernels)
            views = [*ipa(first, second, smooth_maps(pixels, settings.ipa_cells)), *third]
        return [view * self.deviation + self.mean for view in views]

    def losses(self, batch: Batch, phase: str) -> Losses:
        views = [batch.source.showing(pixels) for pixels in self.views(batch.source.pixels)]
        outputs = [self.run(view) for view in views]
        return {
            # At equal shares this is the paper's cross-entropy plus Dice, against which the other weight was set.
            "source": 2 * self.supervised_loss(outputs[0], views[0]),
            "consistency": self.settings.consistency_weight * consistency([output.logits for output in outputs]),
        }
