"""Bad arguments are refused alike on every device and on fake tensors, by name."""

from math import nan

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import sceneops

LIMIT = 2**30
# A tuple is the shape of a float32 tensor, and a dtype replaces the valid tensor's.
VALID = {
    "nms": {"boxes": (3, 4), "scores": (3,), "iou_threshold": 0.5},
    "batched_nms": {"boxes": (3, 4), "scores": (3,), "idxs": (3,), "iou_threshold": 0.5},
    "nms_rotated": {"boxes": (3, 5), "scores": (3,), "iou_threshold": 0.5, "idxs": (3,)},
    "nms_padded": {"boxes": (2, 3, 4), "scores": (2, 3, 6), "iou_threshold": 0.5, "max_output": 2},
    "box_iou_rotated": {"boxes1": (3, 5), "boxes2": (2, 5)},
}
# The operator, the argument that the message must name, and the changes.
FAULTS = [
    *(
        (operator, argument, {argument: value})
        for operator in ("nms", "batched_nms", "nms_rotated")
        for argument, values in {
            "boxes": [(0,), (3, 6), (1, 3, 4), torch.int64],
            "scores": [(), (3, 1), (2,), torch.int32],
            "idxs": [(3, 1), (4,), torch.complex64],
        }.items()
        if argument in VALID[operator]
        for value in values
    ),
    ("nms", "boxes", {"boxes": (3, 5)}),
    ("nms_rotated", "boxes", {"boxes": (3, 4)}),
    ("nms", "boxes", {"boxes": (LIMIT + 1, 4), "scores": (LIMIT + 1,)}),
    *(("nms_padded", "boxes", {"boxes": x}) for x in [(3, 4), (2, 3, 5), torch.uint8]),
    *(("nms_padded", "scores", {"scores": x}) for x in [(2, 3), (1, 3, 6), (2, 4, 6), torch.bool]),
    ("nms_padded", "scores", {"boxes": (2, 3, 5, 4)}),
    ("nms_padded", "scores", {"scores": (2, 3, LIMIT // 3 + 1)}),
    *(("nms_padded", "max_output", {"max_output": x}) for x in (-1, LIMIT + 1)),
    ("nms_padded", "score_threshold", {"score_threshold": nan}),
    *(("box_iou_rotated", "boxes1", {"boxes1": x}) for x in [(5,), (3, 4), torch.int64]),
    *(("box_iou_rotated", "boxes2", {"boxes2": x}) for x in [(2, 6), torch.float64]),
    ("box_iou_rotated", "boxes2", {"aligned": True}),
]


def arguments(operator, changes, device):
    def built(name, value):
        if isinstance(value, torch.dtype):
            return torch.zeros(VALID[operator][name], dtype=value, device=device)
        return torch.zeros((), device=device).expand(value) if isinstance(value, tuple) else value

    return {name: built(name, value) for name, value in (VALID[operator] | changes).items()}


def assert_refused(operator, argument, changes, device):
    error = TypeError if isinstance(changes.get(argument), torch.dtype) else ValueError
    with pytest.raises(error, match=rf"^sceneops::{operator}: {argument} must .+, but got .+"):
        getattr(sceneops, operator)(**arguments(operator, changes, device))


@pytest.mark.parametrize(("operator", "argument", "changes"), FAULTS, ids=str)
def test_bad_argument(operator, argument, changes, device):
    assert_refused(operator, argument, changes, device)


@pytest.mark.parametrize(("operator", "argument", "changes"), FAULTS, ids=str)
def test_bad_fake_argument(operator, argument, changes):
    with FakeTensorMode(shape_env=ShapeEnv()):
        assert_refused(operator, argument, changes, "cpu")


@pytest.mark.cuda
def test_inputs_on_two_devices(call):
    tensors = call.tensors("cuda")
    for moved, tensor in enumerate(tensors):
        with pytest.raises(ValueError, match="must be on the device of"):
            call(*tensors[:moved], tensor.cpu(), *tensors[moved + 1 :])
