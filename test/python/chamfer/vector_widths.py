"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from chamfer import scenes, test_search


def check():
    for norm in (1, 2):
        test_search.test_any_dimension(5, norm, "cpu")
        for dtype in (torch.float32, torch.float64):
            x, y = (
                scenes.spoilt(scenes.grid(1, n, 3)).to(dtype).clamp(max=99) for n in (300, 2100)
            )
            test_search.check("knn", "cpu", x, y, 3, None, None, norm)
    for k in (1, 32, 33, 129):
        for dtype in (torch.float32, torch.float64):
            test_search.test_any_k_on_the_cpu_bvh(k, dtype)
    test_search.check("chamfer", "cpu", *scenes.scene("not_finite", 2100, 2100))
