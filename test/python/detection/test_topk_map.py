"""_topk_map picks what a stable sort of every score picks."""

import math

import pytest
import torch

from support.tensors import DTYPES, LAYOUTS, dtype_name

pytestmark = pytest.mark.kernels
topk_map = torch.ops.sceneops._topk_map


def by_sorting(scores, k, group=1, bias=None, threshold=None):
    values = scores.cpu().to(torch.promote_types(scores.dtype, torch.float32)).permute(0, 2, 3, 1)
    values = values if bias is None else values + bias.cpu().to(values.dtype)
    values = values.flatten(1).unflatten(1, (-1, group)).double()
    best = values.masked_fill(values.isnan(), -math.inf).amax(2)
    is_eligible = ~values.isnan().all(2) if threshold is None else best > threshold
    picks = torch.full((len(values), k), -1)
    for row, image, eligible in zip(picks, best, is_eligible, strict=True):
        order = image.argsort(descending=True, stable=True)
        chosen = order[eligible[order]][:k]
        row[: len(chosen)] = chosen.sort()[0]
    return picks


def check(scores, *arguments):
    assert topk_map(scores, *arguments).cpu().equal(by_sorting(scores, *arguments))


def in_index_order(values, shape):
    batch, channels, height, width = shape
    return values.view(batch, height, width, channels).permute(0, 3, 1, 2)


def mostly_nan(n):
    values = torch.tensor([math.nan] * 200 + [-math.inf, math.inf, 0.0, -0.0, -1e-40, 1e-40])
    return values[torch.randint(len(values), (n,))]


SCENES = {
    "random": torch.randn,
    "equal": torch.ones,
    "few_values": lambda n: torch.randint(-2, 3, (n,)).float(),
    "last_bits": lambda n: -4 + torch.randint(300, (n,)) * 2.0**-22,
    "rising": lambda n: torch.linspace(-3, 3, n),
    "falling": lambda n: torch.linspace(3, -3, n),
    "mostly_nan": mostly_nan,
}


# With 24 channels CUDA loads vectors. The values of k lie around the numbers of tiles and of runs.
@pytest.mark.parametrize("channels", [23, 24])
@pytest.mark.parametrize("scene", SCENES)
def test_any_scores_and_any_k(device, scene, channels):
    shape = 2, channels, 37, 41
    scores = in_index_order(SCENES[scene](math.prod(shape)), shape).to(device)
    for k in (1, 7, 300, 2000, 40_000):
        check(scores, k)
    check(scores, 300, 1, None, 2.9)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("group", [1, 3])
def test_dtypes_groups_and_a_bias(device, dtype, group):
    scores = LAYOUTS["channels_last"](torch.randn(3, 24, 9, 31, dtype=torch.float64))
    scores[:, 1::2, ::2] = math.nan
    scores, bias = scores.to(device, dtype), torch.randn(24, device=device, dtype=dtype)
    check(scores, 50, group, bias)
    check(scores, 900, group, bias, 2.0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    check(LAYOUTS[layout](torch.randn(2, 16, 7, 12, device=device)), 20)


def test_more_tiles_than_a_block_has_threads(device):
    check(LAYOUTS["channels_last"](torch.randn(1, 8, 400, 350, device=device)), 100, 1, None, 3.0)


@pytest.mark.parametrize("threshold", [-math.inf, -1e300, -0.0, 0.1, 0.10000001, 1e300, math.inf])
def test_the_threshold_is_exclusive_and_never_rounded(device, threshold):
    largest = torch.finfo(torch.float32).max
    values = [-math.inf, -largest, -0.0, 0.0, 1e-45, 0.1, largest, math.inf]
    check(torch.tensor(values, device=device).view(1, 8, 1, 1), 8, 1, None, threshold)


def test_nothing_to_pick(device):
    assert topk_map(torch.ones(1, 4, 0, 3, device=device), 2).tolist() == [[-1, -1]]
    assert topk_map(torch.ones(2, 4, 1, 3, device=device), 0).shape == (2, 0)


def test_bad_arguments():
    scores = torch.ones(1, 6, 2, 2)
    with pytest.raises(ValueError, match="group must divide the channels of scores, 6, but got 4"):
        topk_map(scores, 1, 4)
    with pytest.raises(ValueError, match=r"bias must have the shape of a pixel, \[6\]"):
        topk_map(scores, 1, 1, torch.ones(5))
    with pytest.raises(ValueError, match="threshold must be a number or None"):
        topk_map(scores, 1, 1, None, math.nan)
    with pytest.raises(ValueError, match=f"scores must have at most {2**30} values an image"):
        topk_map(scores[..., :1, :1].expand(1, 6, 2**15, 2**15), 1)
    with pytest.raises(TypeError, match="scores must have dtype"):
        topk_map(scores.long(), 1)
