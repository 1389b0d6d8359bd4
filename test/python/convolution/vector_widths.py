"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from convolution import test_fused_layers


def check():
    for dtype in (torch.float32, torch.float64):
        for name in ("unaligned", "dense"):
            test_fused_layers.test_a_layer("cpu", name, dtype)
