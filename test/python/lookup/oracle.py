"""RAFT's lookup, straight from its definition, in plain tensors."""

import torch


def pooled(maps, stereo):
    height, width = maps.shape[-2:]
    maps = maps[..., : width // 2 * 2].unflatten(-1, (width // 2, 2)).mean(-1)
    return (
        maps if stereo else maps[..., : height // 2 * 2, :].unflatten(-2, (height // 2, 2)).mean(-2)
    )


def tents(positions, size, radius):
    """Each pixel's weight in each sample of a window: (B, H, W, 2 * radius + 1, size)."""
    samples = positions[..., None] + torch.arange(-radius, radius + 1)
    return (1 - (samples[..., None] - torch.arange(size)).abs()).clamp(min=0)


def lookup(first, second, coords, levels, radius, stereo=False):
    scores = torch.einsum("bchw,bchx->bhwx" if stereo else "bchw,bcyx->bhwyx", first, second)
    scores, results = scores / max(first.size(1), 1) ** 0.5, []
    for level in range(levels):
        across = tents(coords[:, 0] / 2**level, scores.size(-1), radius)
        if stereo:
            results.append(torch.einsum("bhwx,bhwix->bihw", scores, across))
        else:
            down = tents(coords[:, 1] / 2**level, scores.size(-2), radius)
            samples = torch.einsum("bhwyx,bhwix,bhwjy->bijhw", scores, across, down)
            results.append(samples.flatten(1, 2))
        scores = pooled(scores, stereo)
    return torch.cat(results, dim=1)


def positions(batch, height, width, size):
    """In and around a map of `size`. As odd sixteenths, none is on a pixel's centre."""
    sides = torch.tensor(size[::-1]).view(2, 1, 1)
    return ((torch.rand(batch, 2, height, width) * (sides + 8) - 4) * 8).floor() / 8 + 1 / 16
