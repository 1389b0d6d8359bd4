"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from deform_conv.cases import CASES


def check():
    for case in CASES:
        for dtype in (torch.float32, torch.float64):
            case.check(case.tensors(dtype))
