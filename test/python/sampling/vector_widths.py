"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from sampling import test_balls, test_farthest, test_index


def check():
    test_farthest.test_any_dimension("cpu", 19, 70)
    for dtype in (torch.float32, torch.float64):
        test_farthest.test_ties_go_to_the_lowest_index_in_ragged_clouds("cpu", 257, dtype)
        test_balls.test_ragged_clouds_with_points_on_the_boundary("cpu", dtype, 40, 300, 2, 5, 0)
        test_index.test_an_index_from_either_device_has_the_bits_of_knn("cpu", 1025, dtype)
