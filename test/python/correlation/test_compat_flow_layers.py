"""FlowNet2's Resample2d and ChannelNorm, and sniklaus' correlation."""

import pytest
import torch
import torch.nn.functional as F

from sceneops import jit
from sceneops.compat import flownet2, sniklaus
from support.compare import assert_all, assert_exact, assert_near
from support.running import output_and_gradients


def resampled(image, flow):
    """Each corner of a sample is moved into the image on its own."""
    batch, _, height, width = image.shape
    x, y = flow[:, 0] + torch.arange(width), flow[:, 1] + torch.arange(height)[:, None]
    result = 0
    for column, across in ((x.floor(), 1 - x % 1), (x.floor() + 1, x % 1)):
        for row, down in ((y.floor(), 1 - y % 1), (y.floor() + 1, y % 1)):
            rows, columns = row.long().clamp(0, height - 1), column.long().clamp(0, width - 1)
            values = image[torch.arange(batch)[:, None, None], :, rows, columns]
            result = result + values * (across * down)[..., None]
    return result.permute(0, 3, 1, 2)


@pytest.mark.parametrize("capture", [lambda x: x, jit.script], ids=["eager", "script"])
def test_resample_repeats_the_border(capture, device):
    # Whole steps put many samples exactly on a border.
    inputs, grad = (
        [torch.randn(2, 3, 5, 6), torch.randint(-8, 9, (2, 2, 5, 6)) / 2],
        torch.randn(2, 3, 5, 6),
    )
    layer = capture(flownet2.Resample2d())
    actual = output_and_gradients(layer, [x.to(device) for x in inputs], grad.to(device))
    assert_all(assert_near, actual, output_and_gradients(resampled, inputs, grad))
    nearest = flownet2.Resample2d(bilinear=False)(*(x.to(device) for x in inputs))
    assert_exact(nearest, resampled(inputs[0], (inputs[1] + 0.5).floor()))


def test_the_norm_of_zero_passes_no_gradient(device):
    pixels = torch.tensor([[3.0, 0], [4, 0]], device=device).view(1, 2, 1, 2)
    norms, grad = output_and_gradients(flownet2.ChannelNorm(), [pixels], pixels[:, :1] * 0 + 5)
    assert_exact(norms, [[[[5, 0]]]])
    assert_near(grad, pixels)


@pytest.mark.parametrize(("stride", "radius"), [(None, 4), (1, 3), (2, 3)])
def test_sniklaus_correlation(stride, radius, device):
    first, second = torch.randn(2, 2, 3, 7, 9, device=device)
    step = stride or 1
    shifted = F.unfold(second, 2 * radius + 1, step, radius * step, step).unflatten(1, (3, -1))
    centres = first[..., ::step, ::step]
    expected = (shifted.unflatten(3, centres.shape[2:]) * centres[:, :, None]).mean(1)
    assert_near(jit.script(sniklaus.ModuleCorrelation())(first, second, stride), expected)
    for one, two in (
        ("tenOne", "tenTwo"),
        ("tenFirst", "tenSecond"),
        ("tensorFirst", "tensorSecond"),
    ):
        actual = sniklaus.FunctionCorrelation(**{one: first, two: second}, intStride=stride)
        assert_near(actual, expected)


def test_options_that_the_originals_get_wrong_are_refused():
    with pytest.raises(ValueError, match="kernel_size must be 1"):
        flownet2.Resample2d(3)
    with pytest.raises(ValueError, match="norm_deg must be 2"):
        flownet2.ChannelNorm(1)
    with pytest.raises(TypeError, match="needs tenTwo once"):
        sniklaus.FunctionCorrelation(torch.zeros(1, 1, 1, 1))
