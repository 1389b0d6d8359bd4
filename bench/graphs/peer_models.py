"""Each model as a PyTorch user has it: torch's own layers, in float16 and channels-last.

Of sceneops they use only what torch lacks, such as a cost volume, and NMS that does not wait.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

import sceneops
from bench import plain
from bench.graphs.cases import RCNN, Workload
from bench.graphs.checks import check_results
from sceneops.export.bundled import build_model

# PointPillars' canvas, and about the share of it that a front view fills.
CANVAS, FILLED = (1, 64, 496, 432), 0.02
MAPS_TOLERANCE = 0.02


@dataclass(frozen=True)
class Peer:
    """A model, its inputs, and a function that raises unless its results are right."""

    model: nn.Module
    inputs: list[Tensor]
    check: Callable[[Sequence[Tensor]], None]
    # Whether it waits for the GPU, so that it can be neither compiled whole nor captured.
    waits: bool = False


class PlainRetinaNet(nn.Module):
    """torchvision's backbone and head, then top-k, decoding and NMS with fixed shapes.

    It serves images of the example's size, which must need no resizing or padding.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, weights: str, example: Tensor) -> None:
        from torchvision.models.detection import retinanet_resnet50_fpn
        from torchvision.models.detection.image_list import ImageList

        super().__init__()
        self.network = network = retinanet_resnet50_fpn(weights_backbone=None).eval()
        network.load_state_dict(torch.load(weights, map_location="cpu"))
        network.to(example.device)
        self.register_buffer("mean", example.new_tensor(network.transform.image_mean).view(3, 1, 1))
        self.register_buffer("std", example.new_tensor(network.transform.image_std).view(3, 1, 1))

        maps = list(network.backbone(example).values())
        # No buffer, so that it stays float32.
        (self.anchors,) = network.anchor_generator(ImageList(example, [example.shape[2:]]), maps)
        per_cell = network.anchor_generator.num_anchors_per_location()
        self.level_sizes = [n * x.size(2) * x.size(3) for n, x in zip(per_cell, maps, strict=True)]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Returns what `sceneops.models.RetinaNet` does, for one image."""
        network = self.network
        outputs = network.head(list(network.backbone((images - self.mean) / self.std).values()))
        logits, offsets = outputs["cls_logits"][0], outputs["bbox_regression"][0]

        # The best pairs of anchor and class belong to the best anchors, which are far fewer.
        peaks, limit, start = logits.amax(dim=1), network.topk_candidates, 0
        rows, scores = [], []
        for size in self.level_sizes:
            rows.append(peaks[start : start + size].topk(min(limit, size), sorted=False)[1] + start)
            pairs = logits[rows[-1]].float().sigmoid().flatten()
            best, places = pairs.topk(min(limit, len(pairs)), sorted=False)
            scores.append(torch.full_like(pairs, -math.inf).scatter(0, places, best))
            start += size

        chosen = torch.cat(rows)
        boxes = self._decode(offsets[chosen].float(), self.anchors[chosen], images)
        boxes, kept_scores, labels, _, count = sceneops.nms_padded(
            boxes[None],
            torch.cat(scores).view(1, len(chosen), -1),
            network.nms_thresh,
            network.detections_per_img,
            network.score_thresh,
        )
        return boxes, kept_scores, labels, count

    def _decode(self, offsets: Tensor, anchors: Tensor, images: Tensor) -> Tensor:
        sides = anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + (offsets[:, :2] + 0.5) * sides
        reach = offsets[:, 2:].clamp(max=self.network.box_coder.bbox_xform_clip).exp() * sides / 2
        x, y = torch.stack([centres - reach, centres + reach], dim=1).unbind(2)
        return torch.stack([x.clamp(0, images.size(3)), y.clamp(0, images.size(2))], 2).flatten(1)


class TorchvisionRCNN(nn.Module):
    """torchvision's Faster R-CNN under autocast, for images that need no resizing.

    A cast to float16 would round its boxes.
    """

    def __init__(self, weights: str, example: Tensor) -> None:
        from torchvision.models import get_model

        super().__init__()
        height, width = example.shape[2:]
        self.network = get_model(RCNN, weights_backbone=None, min_size=height, max_size=width)
        self.network.load_state_dict(torch.load(weights, map_location="cpu"))
        self.network.to(example.device, memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Returns what `sceneops.models.FasterRCNN` does, for one image that fills every row."""
        with torch.autocast(images.device.type, torch.float16, enabled=images.is_cuda):
            (found,) = self.network(list(images))
        rows = (found[name][None] for name in ("boxes", "scores", "labels"))
        return *rows, torch.tensor([len(found["boxes"])])


class TorchvisionRAFT(nn.Module):
    """torchvision's large RAFT under autocast. A cast to float16 would round its positions."""

    def __init__(self, weights: str, example: Tensor) -> None:
        from torchvision.models.optical_flow import raft_large

        super().__init__()
        self.network = raft_large()
        self.network.load_state_dict(torch.load(weights, map_location="cpu"))
        self.network.to(example.device, memory_format=torch.channels_last)

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Returns what `sceneops.models.RAFT` does, for sizes that are multiples of 8."""
        with torch.autocast(frame1.device.type, torch.float16, enabled=frame1.is_cuda):
            flow: Tensor = self.network(2 * frame1 - 1, 2 * frame2 - 1)[-1]
        return flow


@torch.no_grad()
def make_peer(workload: Workload, device: str) -> Peer:
    """Builds the peer of a workload. For PointPillars that is its dense part alone."""
    inputs = [torch.from_numpy(np.load(path)).to(device) for path in workload.inputs]
    check: Callable[[Sequence[Tensor]], None] = partial(check_results, expected=workload.expected)
    if eager := {RCNN: TorchvisionRCNN, "raft_large": TorchvisionRAFT}.get(workload.model):
        return Peer(eager(str(workload.weights), inputs[0]).eval(), inputs, check, True)
    if workload.model == "retinanet":
        model: nn.Module = PlainRetinaNet(str(workload.weights), inputs[0])
    else:
        model = build_model(workload.model, workload.weights).to(device)
    if workload.model == "pointpillars":
        backbone, neck, head = map(model.get_submodule, ("backbone", "neck", "bbox_head"))
        model = nn.Sequential(backbone, neck, head)
        rng = torch.Generator().manual_seed(0)
        is_filled = torch.rand(CANVAS[2:], generator=rng) < FILLED
        inputs = [(torch.rand(CANVAS, generator=rng) * is_filled).to(device)]
        expected = [maps.cpu() for maps in model(*inputs)]
        check = partial(plain.assert_close, expected=expected, tolerance=MAPS_TOLERANCE)
        _fold_transposed(neck)

    model.to(dtype=torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = [x.to(torch.float16, memory_format=torch.channels_last) for x in inputs]
    return Peer(model.eval().requires_grad_(False), inputs, check)


def _fold_transposed(neck: Any) -> None:
    """Folds the batch norms that follow the neck's transposed convolutions.

    Freezing in torch 2.11 scales the wrong axis of such a weight if it has as many inputs as
    outputs, and leaves the others unfolded.
    """
    for block in neck.deblocks:
        block[0], block[1] = fuse_conv_bn_eval(block[0], block[1], transpose=True), nn.Identity()
