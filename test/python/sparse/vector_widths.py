"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from sparse import test_operators


def check():
    for dtype in (torch.float32, torch.float64):
        for channels in ((1, 1), (31, 47)):
            test_operators.test_any_channels(channels, dtype, "cpu")
    for seed in range(2):
        test_operators.test_pooling_and_densifying(seed, "cpu")
