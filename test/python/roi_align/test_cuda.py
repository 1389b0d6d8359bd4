"""Tensors too large for 32-bit offsets."""

import pytest
import torch

from roi_align.cases import Case
from support.compare import assert_all, assert_near
from support.cuda import (
    require_free_memory,
)

pytestmark = pytest.mark.cuda


@pytest.mark.large
@pytest.mark.parametrize("count", [4, 180_000], ids=["in_place", "staged"])
def test_more_than_two_to_the_31_elements(count):
    require_free_memory(40)
    # The last rois lie in the last image, and its last channels have the largest offsets.
    small = Case((1, 2, 100, 100), 4, (7, 7), dtype=torch.float16)
    tail = small.tensors("cuda")
    images, channels = 850, 256
    input = tail[0].new_zeros(images, channels, 100, 100)
    grad = tail[2].new_zeros(count, channels, 7, 7)
    rois = torch.tensor([0.0, 10, 10, 30, 30], device="cuda").repeat(count, 1)
    rois[:, 0] = torch.arange(count) * (images - 1) // count
    input[-1:, -2:], rois[-4:], grad[-4:, -2:] = tail
    rois[-4:, 0] = images - 1
    output, grad_input = small.run(input, rois, grad)
    actual = output[-4:, -2:].cpu(), grad_input[-1:, -2:].cpu()
    del input, grad, output, grad_input
    torch.cuda.empty_cache()
    assert_all(assert_near, actual, small.expected(*tail))
