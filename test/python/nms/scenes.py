"""Inputs of any size whose answer is known by construction, and made on the device under test."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import torch

import sceneops
from nms import oracle, samples
from nms.routes import assert_kept, run_nms
from nms.switches import CUDA_GREEDY_LIMIT, CUDA_SECOND_SEARCH_LIMIT, NEIGHBOUR_COUNTS

THRESHOLD = 0.5
# Wider than any pattern that is repeated.
TILE_SIDE = 512


@dataclass(frozen=True)
class Scene:
    boxes: torch.Tensor
    scores: torch.Tensor
    is_kept: torch.Tensor
    idxs: torch.Tensor | None = None
    threshold: float = THRESHOLD

    def expected(self):
        order = self.scores.argsort(descending=True, stable=True)
        return order[self.is_kept[order]]

    def run(self):
        return run_nms(self.boxes, self.scores, self.threshold, self.idxs)

    def check(self):
        assert_kept(self.run(), self.expected())

    def shuffled(self):
        """Sound only where boxes that overlap have different scores."""
        order = torch.randperm(len(self.boxes), device=self.boxes.device)
        idxs = None if self.idxs is None else self.idxs[order]
        return Scene(
            self.boxes[order], self.scores[order], self.is_kept[order], idxs, self.threshold
        )

    def rotated(self):
        return replace(self, boxes=samples.as_rotated(self.boxes))


def _joined(scenes):
    parts = [(scene.boxes, scene.scores, scene.is_kept) for scene in scenes]
    return Scene(*map(torch.cat, zip(*parts, strict=True)))


def _solved(boxes, idxs=None):
    """Ranked by index, so that the answer for the first rows does not depend on the rest."""
    scores = torch.arange(len(boxes), 0, -1.0)
    if boxes.size(1) == 4:
        kept = oracle.nms(boxes, scores, THRESHOLD, idxs)
    else:
        iou = sceneops.box_iou_rotated(boxes, boxes)
        kept = oracle.nms_of_matrix(iou, scores, THRESHOLD, idxs)
    return Scene(boxes, scores, torch.isin(torch.arange(len(boxes)), kept), idxs)


def _tiled(pattern, n, device):
    """Copies side by side. Scores tie between copies, and never within one."""
    index = torch.arange(n, device=device)
    copy, row = index // len(pattern.boxes), index % len(pattern.boxes)
    columns = math.isqrt(n // len(pattern.boxes)) + 1
    shift = TILE_SIDE * torch.stack([copy % columns, copy // columns], 1)
    boxes = pattern.boxes.to(device)[row]
    boxes[:, :2] += shift
    if boxes.size(1) == 4:
        boxes[:, 2:] += shift
    scores = pattern.scores.to(device)[row] + 37 * (copy % 23)
    idxs = None if pattern.idxs is None else pattern.idxs.to(device)[row]
    return Scene(boxes, scores, pattern.is_kept.to(device)[row], idxs).shuffled()


@cache
def _cluster_pattern(is_rotated, is_labelled):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(1)
        boxes = (samples.rotated_clusters if is_rotated else samples.clusters)(499, per_object=6)
        return _solved(boxes, torch.randint(3, (len(boxes),)) if is_labelled else None)


def clusters(n, device, is_rotated=False, is_labelled=False):
    return _tiled(_cluster_pattern(is_rotated, is_labelled), n, device)


def _row_of_boxes(left, width, top=0):
    zero = torch.zeros_like(left)
    return torch.stack([left, zero + top, left + width, zero + top + 2], 1).float()


@cache
def _fan_pattern():
    rows = []
    for count in [*NEIGHBOUR_COUNTS, 200]:
        # Boxes 4 wide suppress each other if 1 apart. The box at 2 has `count` better neighbours:
        # the box at 0 removes all those at 1, so its fate hangs on whether there is one at 3.
        rows += [[0, *[1] * count, 2], [0, *[1] * (count - 1), 3, 2], [3, 0, *[1] * (count - 1), 2]]
    return _solved(
        torch.cat([_row_of_boxes(torch.tensor(row), 4, 4 * y) for y, row in enumerate(rows)])
    )


def fans(n, device):
    """Boxes whose lists of better neighbours are full or overflow, and one neighbour decides."""
    return _tiled(_fan_pattern(), n, device)


def piles(n, device, size=None):
    """Piles of equal boxes, by default one. Each pile takes up a stretch of the score order."""
    index = torch.arange(n, device=device)
    pile, depth = index // (size or n), index % (size or n)
    return Scene(_row_of_boxes(8 * pile, 4), (n - index).float(), depth == 0).shuffled()


def chain(n, device, reach):
    """Each box suppresses the next `reach`, so that the last one's fate hangs on all before it."""
    index = torch.arange(n, device=device)
    boxes = _row_of_boxes(index, 3 * reach + 1)
    return Scene(boxes, (n - index).float(), index % (reach + 1) == 0).shuffled()


def chain_behind_a_fan(n, device, fan):
    """A chain whose second box is there `fan` times, so that the third lists only dropped boxes."""
    index = torch.arange(n, device=device)
    link = torch.maximum(index.clamp(max=1), index - fan + 1)
    boxes = _row_of_boxes(2 * link, 8)
    boxes[0, 0] = 2  # Its smaller size puts it first in the BVH, so that every copy lists it.
    return Scene(boxes, (n - index).float(), link % 2 == 0).shuffled()


def chains_that_outlast_passes(device):
    """The first pass on CUDA defers both chains, and the second only the short, dense one."""
    dense = chain(CUDA_GREEDY_LIMIT + 1000, device, reach=40)
    sparse = chain_behind_a_fan(4 * CUDA_GREEDY_LIMIT, device, 2 * CUDA_SECOND_SEARCH_LIMIT)
    return _joined([dense, replace(sparse, boxes=sparse.boxes + 4)])


def mixed_sizes(n, device):
    """Layers on top of each other, each 16 times the last: too unlike to suppress one another."""
    layers = [clusters(len(part), device) for part in torch.empty(n).tensor_split(8)]
    scaled = [replace(x, boxes=x.boxes * 16.0 ** (k - 4)) for k, x in enumerate(layers)]
    return _joined(scaled).shuffled()


def far_outlier(n, device):
    outlier = piles(1, device)
    return _joined([clusters(n - 1, device), replace(outlier, boxes=1e15 * (outlier.boxes + 1))])


def negative_threshold(n, device):
    """The best box suppresses all others, however far away."""
    scene = clusters(n, device)
    is_best = torch.arange(n, device=device) == scene.expected()[0]
    return replace(scene, is_kept=is_best, threshold=-0.1)


def points_at_a_negative_threshold(n, device):
    """Two boxes without area have an IoU of NaN, so all are kept."""
    scene = lattice(n, device)
    return replace(scene, boxes=scene.boxes[:, :2].repeat(1, 2), threshold=-0.1)


def lattice(n, device):
    """Disjoint boxes with equal scores."""
    index = torch.arange(n, device=device)
    corner = 20.0 * torch.stack([index % 701, index // 701], 1)
    boxes = torch.cat([corner, corner + 10], 1)
    return Scene(boxes, torch.ones(n, device=device), index >= 0, threshold=0.7)


HARD = {
    "pile": piles,
    "piles_of_40": partial(piles, size=40),
    "fans": fans,
    "sparse_chain": partial(chain, reach=1),
    "chain_of_5": partial(chain, reach=5),
    "dense_chain": partial(chain, reach=40),
    "mixed_sizes": mixed_sizes,
    "far_outlier": far_outlier,
    "negative_threshold": negative_threshold,
    "points_at_a_negative_threshold": points_at_a_negative_threshold,
}
