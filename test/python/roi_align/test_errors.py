"""Bad arguments are refused by name, alike on every device."""

import math
import re

import pytest
import torch

import sceneops
from support.tensors import moved

OPTIONS = {
    "spatial_scale": 1.0,
    "pooled_height": 2,
    "pooled_width": 3,
    "sampling_ratio": 2,
    "aligned": False,
}
SIZES = {"batch_size": 2, "channels": 4, "height": 5, "width": 6}

SHARED_FAULTS = [
    ({"rois": torch.zeros(5)}, "rois must have shape (K, 5), but got [5]"),
    ({"rois": torch.zeros(7, 4)}, "rois must have shape (K, 5), but got [7, 4]"),
    ({"spatial_scale": math.inf}, "spatial_scale must be finite, but got inf"),
    ({"pooled_height": 0}, "pooled_height must be between 1 and 32768, but got 0"),
    ({"pooled_width": 32769}, "pooled_width must be between 1 and 32768, but got 32769"),
    ({"sampling_ratio": 32769}, "sampling_ratio must be at most 32768, but got 32769"),
]


@pytest.fixture(params=["cpu", "meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


def forward(changes, device):
    arguments = {"input": torch.zeros(2, 4, 5, 6), "rois": torch.zeros(7, 5), **OPTIONS}
    return sceneops.roi_align(**moved(arguments | changes, device))


def backward(changes, device):
    arguments = {"grad": torch.zeros(7, 4, 2, 3), "rois": torch.zeros(7, 5), **OPTIONS, **SIZES}
    return torch.ops.sceneops._roi_align_backward(**moved(arguments | changes, device))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *SHARED_FAULTS,
        (
            {"input": torch.zeros(4, 5, 6)},
            "input must have 4 dimensions (N, C, H, W), but got [4, 5, 6]",
        ),
        ({"input": torch.zeros(1, 0, 1, 2**30 + 1)}, "width must be between 0 and 1073741824"),
        ({"input": torch.zeros(3, 0, 2**29, 1)}, "batch_size * height must be between 0 and"),
    ],
)
def test_bad_value(changes, message, device):
    with pytest.raises(ValueError, match=re.escape(f"sceneops::roi_align: {message}")):
        forward(changes, device)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *SHARED_FAULTS,
        (
            {"grad": torch.zeros(7, 4, 6)},
            "grad must have 4 dimensions (N, C, H, W), but got [7, 4, 6]",
        ),
        ({"grad": torch.zeros(6, 4, 2, 3)}, "grad must have the shape of the output, [7, 4, 2, 3]"),
        ({"channels": 3}, "grad must have the shape of the output, [7, 3, 2, 3]"),
        ({"batch_size": -1}, "batch_size must be between 0 and"),
        ({"height": -1}, "height must be between 0 and"),
    ],
)
def test_bad_value_for_the_backward_operator(changes, message, device):
    with pytest.raises(ValueError, match=re.escape(f"sceneops::_roi_align_backward: {message}")):
        backward(changes, device)


@pytest.mark.parametrize(
    ("features", "rois", "message"),
    [
        (torch.int32, torch.int32, "(input|grad) must have dtype float16, .* but got int32"),
        (torch.float32, torch.float64, "rois must have the dtype of .*, float32, but got float64"),
        (torch.float64, torch.float32, "rois must have the dtype of .*, float64, but got float32"),
        (torch.float16, torch.bfloat16, "rois must .*, float16, or float32, but got bfloat16"),
    ],
)
def test_bad_dtype(features, rois, message, device):
    values, rois = torch.zeros(7, 4, 2, 3, dtype=features), torch.zeros(7, 5, dtype=rois)
    with pytest.raises(TypeError, match=message):
        forward({"input": values, "rois": rois}, device)
    with pytest.raises(TypeError, match=message):
        backward({"grad": values, "rois": rois}, device)


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_rois_on_another_device(other):
    with pytest.raises(ValueError, match="rois must be on the device of input, cpu"):
        sceneops.roi_align(torch.zeros(1, 1, 2, 2), torch.zeros(1, 5, device=other), **OPTIONS)
