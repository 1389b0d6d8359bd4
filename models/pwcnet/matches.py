"""The matching stage's arithmetic between its convolutions.

A cell is a pixel of its feature maps, and flows are in cells. Tracing scripts these functions, so
that a traced network reads sizes at run time.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import widen

CUE_CHANNELS = 12
CONTROL_CHANNELS = 16
# Added before the logarithm, so that the noise of black pixels does not become texture.
DARKEST = 0.06
# The logit of two equal features.
TEMPERATURE = 24.0


def thumbnail_size(frames: Tensor) -> list[int]:
    """Limits sides that are multiples of 64 to 320 and 512, which bounds the number of pairs."""
    return [64 * min(frames.size(2) // 64, 5), 64 * min(frames.size(3) // 64, 8)]


@torch.jit.script_if_tracing
def thumbnails(frames: Tensor, darkest: float = DARKEST) -> Tensor:
    """Shrinks frames in 0..1, and takes the logarithm, which gives dark objects their contrast."""
    antialias = bool(frames.size(0) > 0)  # Its CUDA kernel fails on an empty batch.
    small = F.interpolate(
        widen(frames), thumbnail_size(frames), mode="bilinear", antialias=antialias
    )
    return (torch.log(small.clamp(min=0) + darkest) + 1.0).type_as(frames)


def match_scores(units1: Tensor, units2: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """Returns the (N, cells, cells) logits of all pairs of features whose mean square is 1."""
    return torch.bmm(units1.flatten(2).mT * (temperature / units1.size(1)), units2.flatten(2))


@torch.jit.script_if_tracing
def best_matches(scores: Tensor, like: Tensor) -> Tensor:
    """Returns (N, 3, H, W): the flow to each cell's best match, and a confidence in 0..1.

    A pair's probability is the product of the softmaxes over both frames, so each cell must prefer
    the other. A mean weighted by its square stands in for the argmax, which rounding could flip.
    """
    count, _, height, width = like.shape
    odds = widen(scores).exp()  # The scores are bounded, so no maximum need be subtracted.
    weights = (odds / odds.sum(1, keepdim=True)).mul_(odds).div_(odds.sum(2, keepdim=True))
    weights = weights.mul_(weights).reshape(count, height, width, height, width)
    by_column, by_row = weights.sum(3), weights.sum(4)
    xs, ys = _indices(width, odds), _indices(height, odds)
    total = by_row.sum(3) + 1e-20
    u = (by_column * (xs - xs[:, None])).sum(3) / total
    v = (by_row * (ys - ys[:, None, None])).sum(3) / total
    return torch.stack([u, v, total.sqrt()], dim=1)


def motion_cues(flow: Tensor, matches: Tensor) -> Tensor:
    """Describes the flow relative to the best match and to the four neighbours, in 12 channels.

    No channel holds the flow itself, so what the network learns holds at any speed.
    """
    padded = F.pad(flow, [1, 1, 1, 1], mode="replicate")
    rows, columns = padded[:, :, 1:-1], padded[:, :, :, 1:-1]
    others = [matches[:, :2], rows[..., :-2], rows[..., 2:], columns[:, :, :-2], columns[:, :, 2:]]
    differences = torch.cat(others, dim=1) - flow.repeat(1, 5, 1, 1)
    agreement = 2 / (1 + differences[:, :2].square().sum(1, keepdim=True))
    bounded = differences / (0.5 + differences.abs() / 4)
    return torch.cat([bounded, agreement, 3 * matches[:, 2:].sqrt()], dim=1)


@torch.jit.script_if_tracing
def update_flow(flow: Tensor, matches: Tensor, controls: Tensor) -> Tensor:
    """Corrects the flow, and lets uncertain cells take theirs from the cells that they move with.

    The channels of `controls` are a correction (2), the logit of the best match's share (1), the
    logit of the share that the cell keeps of its own flow (1), and those of `_affine_fit` (12).
    """
    correction, to_match, to_keep, rest = widen(controls).split([2, 1, 1, 12], dim=1)
    own = torch.lerp(flow + correction, matches[:, :2], to_match.sigmoid())
    return torch.lerp(_affine_fit(own, rest), own, to_keep.sigmoid())


def _affine_fit(flow: Tensor, controls: Tensor) -> Tensor:
    """Fits an affine motion for each cell by weighted least squares, and evaluates it there.

    A cell's controls are the logit of its weight in others' fits (1), the logarithm of the rate at
    which its own fit discounts distance (1), and an embedding (10): cells with similar ones count
    more for each other. The samples are merged in blocks of 2x2, which quarters the work.
    """
    count, _, height, width = flow.shape
    trust, decay, embedding = controls.split([1, 1, 10], dim=1)
    xs, ys = _indices(width, flow) - width / 2, _indices(height, flow) - height / 2
    places = torch.stack([xs.expand(height, width), ys[:, None].expand(height, width)])[None]
    offsets = places.flatten(2)[..., None] - F.avg_pool2d(places, 2).flatten(2)[:, :, None]
    distances = offsets.square().sum(1).sqrt()

    # Each sample's x, y, u and v, then those times x, and those times y.
    samples = torch.cat([places.expand_as(flow), flow], dim=1)
    terms = torch.cat([samples, samples * places[:, :1], samples * places[:, 1:]], dim=1)
    trust = trust.clamp(-20, 20).exp()
    block_trust = F.avg_pool2d(trust, 2)
    block_terms = (F.avg_pool2d(terms * trust, 2) / block_trust).flatten(2)

    # Minus the squared distance of the embeddings, but for a term that the softmax ignores.
    keys = F.avg_pool2d(embedding, 2).flatten(2)
    bias = block_trust.log().flatten(2) - keys.square().sum(1, keepdim=True)
    logits = bias + torch.bmm(2 * embedding.flatten(2).mT, keys)
    logits = torch.addcmul(logits, decay.clamp(-5, 3).exp().flatten(2).mT, distances, value=-1)
    # Covariances are small differences of these means, and autocast leaves only float64 alone.
    means = torch.bmm(block_terms.double(), logits.softmax(2).double().mT).type_as(flow)

    mean, by_x, by_y = means.reshape(count, 12, height, width).chunk(3, dim=1)
    by_x, by_y = by_x - mean * mean[:, :1], by_y - mean * mean[:, 1:2]
    # The 1 keeps the slopes small where few samples count.
    xx, xy, yy = by_x[:, :1] + 1, by_x[:, 1:2], by_y[:, 1:2] + 1
    dx, dy = (places - mean[:, :2]).chunk(2, dim=1)
    change = by_x[:, 2:] * (yy * dx - xy * dy) + by_y[:, 2:] * (xx * dy - xy * dx)
    return mean[:, 2:] + change / (xx * yy - xy * xy)


def _indices(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)
