"""_prepare_images, against the torch operators that the eager models use."""

import pytest
import torch
import torch.nn.functional as F
from sceneops.models.images import channels_first_shape, prepare, to_channels_first

from support.tensors import DTYPES, dtype_name

pytestmark = pytest.mark.kernels

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.25]


def pixels(*size, device="cpu"):
    return torch.randint(256, (2, 3, *size), dtype=torch.uint8, device=device)


def interleaved(images):
    return images.permute(0, 2, 3, 1).contiguous()


def prepared(batches, size, padded=None, bgr=False, channels=4, dtype=torch.float32):
    return prepare("frame", batches, size, padded or size, MEAN, STD, bgr, channels, dtype)


def oracle(images, size, padded, channels):
    mean, std = (torch.tensor(x, dtype=torch.float64).view(3, 1, 1) for x in (MEAN, STD))
    resized = F.interpolate((images.cpu().double() / 255 - mean) / std, size, mode="bilinear")
    return F.pad(resized, [0, padded[1] - size[1], 0, padded[0] - size[0], 0, channels - 3])


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize(
    ("size", "padded", "channels"),
    [((9, 14), (9, 14), 8), ((9, 14), (16, 16), 4), ((20, 31), (20, 32), 3), ((2, 33), (3, 33), 9)],
)
def test_against_torch(device, dtype, size, padded, channels):
    first, second = pixels(9, 14, device=device), pixels(9, 14, device=device)
    batches = [first, second.double() / 255]
    result, in_range = prepared(batches, size, padded, False, channels, dtype)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert in_range.tolist() == [True, True]
    expected = oracle(torch.cat([first, second]), size, padded, channels)
    torch.testing.assert_close(result.cpu(), expected.to(dtype))


@pytest.mark.parametrize("bgr", [False, True])
def test_only_interleaved_images_follow_the_channel_order(device, bgr):
    rgb = pixels(5, 7, device=device)
    planar = rgb.flip(1) if bgr else rgb
    result, _ = prepared([interleaved(rgb), planar], [8, 8], bgr=bgr)
    assert result[:2].equal(result[2:])
    assert result[:2].equal(prepared([planar], [8, 8])[0])
    assert to_channels_first(interleaved(rgb), bgr).equal(planar)


def test_three_columns_of_three_planes_have_their_channels_first(device):
    images = pixels(5, 3, device=device)
    assert channels_first_shape(images) == [2, 3, 5, 3]
    expected = oracle(images, [5, 3], [5, 3], 4).float()
    torch.testing.assert_close(prepared([images], [5, 3], bgr=True)[0].cpu(), expected)


@pytest.mark.parametrize("value", [-0.76, 1.76, float("nan")])
def test_a_pixel_that_shrinking_skips_is_checked(device, value):
    good = torch.tensor([-0.75, 1.75], device=device).repeat(2, 3, 40, 20)
    bad = good.clone()
    bad[1, 2, 39, 39] = value
    if good.is_cuda:
        assert prepared([good, bad], [2, 2])[1].tolist() == [True, False]
    else:
        for batches, name in (([good, bad], "frame2"), ([bad, good], "frame1"), ([bad], "frame")):
            with pytest.raises(ValueError, match=rf"{name} must have values in 0\.\.1"):
                prepared(batches, [2, 2])


@pytest.mark.parametrize(
    ("batches", "padded", "message"),
    [
        ([torch.rand(1, 4, 4, 3)], [4, 4], r"\(N, H, W, 3\) in uint8, but got \[1, 4, 4, 3\]"),
        ([pixels(4, 4).long()], [4, 4], "must have dtype .* but got int64"),
        ([pixels(4, 4), pixels(4, 5)], [4, 4], "size of the first"),
        ([pixels(4, 4)] * 3, [4, 4], "between 1 and 2"),
        ([pixels(0, 4)], [4, 4], "must have pixels"),
        ([pixels(4, 4)], [4, 3], "padded_size must"),
    ],
)
def test_wrong_arguments(batches, padded, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepared(batches, [4, 4], padded)


def test_a_derivative_raises():
    result, _ = prepared([torch.rand(1, 3, 4, 4, requires_grad=True)], [4, 4])
    with pytest.raises(NotImplementedError, match="_prepare_images: the derivative"):
        result.sum().backward()
