"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

from dataclasses import replace

import torch

from roi_align import test_paths
from support.tensors import HALF_DTYPES


def check():
    for case in test_paths.PATHS[:18]:
        for dtype in (torch.float32, torch.float64):
            replace(case, dtype=dtype).check("cpu")
    for dtype in HALF_DTYPES:
        for route in test_paths.HALF_ROUTES:
            test_paths.test_every_half_value_is_read_exactly(*route, dtype)
