"""The stand-in for torchvision's rotated IoU, whose angles are degrees, anticlockwise."""

import pytest
import torch
import torchvision

import sceneops  # noqa: F401 - It defines the operators.


def test_the_unit_and_direction_of_angles(device):
    # With y down, a bar that turns anticlockwise reaches up and to the right.
    bars = torch.tensor([[0.0, 0, 10, 2, 45], [0, 0, 10, 2, -45]], device=device)
    square = torch.tensor([[2.0, -2, 1, 1, 0]], device=device)
    before = bars.clone()
    ious = torch.ops.sceneops._box_iou_degrees(bars, square)
    torch.testing.assert_close(ious.cpu(), torch.tensor([[1 / 20], [0]]))
    assert bars.equal(before)


def test_other_shapes_are_refused():
    with pytest.raises(ValueError, match="boxes2"):
        torch.ops.sceneops._box_iou_degrees(torch.ones(2, 5), torch.ones(2, 4))


def rotated_iou(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.ops.torchvision.box_iou_rotated(first, second)


@pytest.mark.skipif(
    not hasattr(torch.ops.torchvision, "box_iou_rotated"),
    reason=f"torchvision {torchvision.__version__} has no rotated IoU",
)
def test_a_converted_call_gives_torchvisions_result(convert):
    torch.jit.script(rotated_iou).save("in.pt")
    assert convert() == (0, "replaced 1 call to torchvision::box_iou_rotated\n", "")
    boxes = (torch.rand(2, 30, 5) + 0.2) * torch.tensor([4, 4, 6, 3, 360])
    torch.testing.assert_close(torch.jit.load("out.pt")(*boxes), rotated_iou(*boxes))
