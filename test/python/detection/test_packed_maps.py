"""_pack_maps and _group_norm_regions treat each region as torch treats a map of its own."""

import pytest
import torch
import torch.nn.functional as F

from support.compare import assert_identical, assert_near
from support.tensors import DTYPES, LAYOUTS, dtype_name

pytestmark = pytest.mark.kernels
ops = torch.ops.sceneops
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
every_layout = pytest.mark.parametrize("layout", ["channels_last", "unaligned_channels_last"])

REGIONS = [(0, 0, 70, 29), (0, 30, 5, 8), (6, 30, 1, 1)]
NUMBERS = [number for region in REGIONS for number in region]


def parts(packed):
    return [packed[..., y : y + height, x : x + width] for y, x, height, width in REGIONS]


def laid_out(maps, gap):
    packed = maps[0].new_full((*maps[0].shape[:2], 70, 38), gap)
    for part, values in zip(parts(packed), maps, strict=True):
        part.copy_(values)
    return packed


# With 16 channels CUDA moves vectors.
@pytest.mark.parametrize("channels", [6, 16])
@every_layout
@every_dtype
def test_packing(device, dtype, layout, channels):
    maps = parts(torch.randn(2, channels, 70, 38).to(device, dtype))
    expected = laid_out(maps, 0), laid_out([0 * x for x in maps], torch.finfo(dtype).min)
    assert_identical(ops._pack_maps(list(map(LAYOUTS[layout], maps)), NUMBERS), expected)


@pytest.mark.parametrize(("channels", "groups"), [(6, 2), (32, 2)])
@every_layout
@every_dtype
def test_group_norm(device, dtype, layout, channels, groups):
    x = (3 * torch.randn(2, channels, 70, 38) + 2).to(dtype)
    weight, bias = torch.randn(2, channels).to(dtype)
    numbers = weight.double(), bias.double(), 0.25
    expected = laid_out([F.group_norm(y.double(), groups, *numbers).relu() for y in parts(x)], 0)
    x, weight, bias = LAYOUTS[layout](x.to(device)), weight.to(device), bias.to(device)
    assert_near(ops._group_norm_regions(x, NUMBERS, groups, weight, bias, 0.25), expected)


def test_group_norm_far_from_zero(device):
    x = torch.randn(1, 8, 40, 50, device=device) + 1000
    ones = x.new_ones(8)
    result = ops._group_norm_regions(x, [0, 0, 40, 50], 1, ones, 9 * ones, 0.0)
    expected = F.group_norm(x.double(), 1) + 9
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=1e-3)


def test_bad_regions():
    x, ones = torch.ones(1, 4, 2, 3), torch.ones(4)
    with pytest.raises(ValueError, match="regions must have the size of each map"):
        ops._pack_maps([x], [0, 0, 3, 2])
    with pytest.raises(ValueError, match="height and width for each of 2 maps"):
        ops._pack_maps([x, x], [0, 0, 2, 3])
    with pytest.raises(ValueError, match="regions must have pixels, and numbers from 0"):
        ops._pack_maps([x], [-1, 0, 2, 3])
    with pytest.raises(ValueError, match="regions must lie inside their map"):
        ops._group_norm_regions(x, [1, 0, 2, 3], 2, ones, ones, 0.1)
    with pytest.raises(ValueError, match="groups must divide the channels of input, 4, but got 3"):
        ops._group_norm_regions(x, [0, 0, 2, 3], 3, ones, ones, 0.1)
