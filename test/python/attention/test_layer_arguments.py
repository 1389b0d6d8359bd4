"""The attention layers name the argument that does not fit them."""

import pytest
import torch

from sceneops.compat.deformable_detr import MSDeformAttn

SHAPES = [(2, 3), (1, 2)]


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"input_spatial_shapes": SHAPES}, TypeError, "integer tensors"),
        ({"input_level_start_index": [0, 6]}, TypeError, "integer tensors"),
        ({"input_spatial_shapes": torch.tensor([[2, 4]])}, ValueError, "spatial_shapes.*2 levels"),
        ({"reference_points": torch.zeros(1, 3, 3, 2)}, ValueError, "reference_points.*2 levels"),
    ],
)
def test_levels_that_do_not_fit_the_layer(wrong, error, message):
    given = {
        "query": torch.zeros(1, 3, 8),
        "reference_points": torch.zeros(1, 3, 1, 2),
        "input_flatten": torch.zeros(1, 8, 8),
        "input_spatial_shapes": torch.tensor(SHAPES),
        "input_level_start_index": torch.tensor([0, 6]),
    }
    layer = MSDeformAttn(8, 2, 2, 2)
    assert layer(**given).shape == (1, 3, 8)
    with pytest.raises(error, match=message):
        layer(**given | wrong)
