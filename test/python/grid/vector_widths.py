"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

from grid.oracle import scene
from grid.test_interpolation import check_derivatives
from support.tensors import DTYPES


def check():
    for dtype in DTYPES:
        check_derivatives(*scene("cpu", 31, dtype=dtype), "smooth_step")
