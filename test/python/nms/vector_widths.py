"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

import torch

from nms import calls, edges, oracle, routes, samples, scenes, switches


def check():
    for call in calls.ALL.values():
        call.check(call.tensors("cpu"))
    for make in scenes.HARD.values():
        make(switches.BVH_SIZE["cpu"], "cpu").check()
    scenes.clusters(switches.BVH_SIZE["cpu"], "cpu", is_rotated=True, is_labelled=True).check()
    for dtype in (torch.float32, torch.float64):
        for threshold in edges.THRESHOLDS:
            for boxes in (edges.pairs_at(threshold, dtype), edges.special_boxes(dtype, 100)):
                scores = samples.tied_scores(len(boxes))
                expected = oracle.nms(boxes, scores, threshold)
                routes.assert_every_route_keeps(expected, "cpu", boxes, scores, threshold)
