"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from voxel import samples, test_encode_pillars, test_scatter, test_voxelize


def check():
    for channels in (1, 3, 13, 64):
        test_encode_pillars.test_any_columns_and_channels(200, 5, channels, "cpu")
    for dtype in (torch.float32, torch.float64):
        test_voxelize.test_points_on_both_sides_of_every_border(dtype, "cpu")
        for channels in (1, 3, 4, 13, 64):
            for reduce in samples.REDUCTIONS:
                test_scatter.test_reduction_and_its_gradient(reduce, dtype, channels, "cpu")
