"""Tensors too large for 32-bit offsets."""

from dataclasses import replace

import pytest
import torch

from correlation import oracle
from correlation.cases import Case
from support.compare import assert_all
from support.cuda import (
    require_free_memory,
)
from support.running import output_and_gradients
from support.tensors import LAYOUTS

pytestmark = pytest.mark.cuda


@pytest.mark.large
@pytest.mark.parametrize(
    "case",
    [
        Case("correlation", (1, 2, 5200, 5200), {"patch_size": 9}),
        Case("correlation", (1, 1, 5200, 5200), {"patch_size": 9, "kernel_size": 3, "padding": 1}),
        Case("cost_volume", (3, 2, 3000, 3000), {"negative_slope": 0.25, "normalize": False}),
        Case("warp", (1, 80, 5200, 5200)),
        # In these it is the inputs that are so large.
        Case("correlation", (1, 80, 5200, 5200), {"patch_size": 3}),
        Case("correlation", (1, 80, 5200, 5200), {"patch_size": 3, "stride": 4}),
        Case("cost_volume", (3, 80, 3000, 3000), {"radius": 1}, layouts=("channels_last",) * 3),
    ],
    ids=str,
)
def test_more_than_two_to_the_31_elements(case):
    require_free_memory(40)

    def integers(shape):
        values = torch.empty(shape, dtype=torch.float16, device="cuda").random_(-2, 3)
        return LAYOUTS[case.layouts[0]](values)

    batch, _, height, width = case.shape
    first = integers(case.shape)
    second = integers((batch, 2, height, width) if case.operator == "warp" else case.shape)
    grad = integers(getattr(oracle, f"{case.operator}_shape")(case.shape, **case.options))
    assert max(first.numel(), grad.numel()) > 2**31
    results = output_and_gradients(case, [first, second], grad)

    # The last corner has the largest offsets. The oracle sees it with a margin wider than a shift.
    def corners(tensors, side):
        sides = side // case.options.get("stride", 1), side, side
        return [x[-1:, ..., -n:, -n:].cpu() for x, n in zip(tensors, sides, strict=True)]

    grad_crop, *crops = corners([grad, first, second], 48)
    expected = corners(replace(case, shape=crops[0].shape).expected([*crops, grad_crop]), 32)
    actual = corners(results, 32)
    del first, second, grad, results
    torch.cuda.empty_cache()
    assert_all(case.compare, actual, expected)
