"""torchvision's FCOS and SSD, with the inputs and the results of `RetinaNet`."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops import nms_padded

from ..retinanet.boxes import clip, decode, finish
from ..retinanet.resizing import prepare_in_one_pass

_Detections = tuple[Tensor, Tensor, Tensor, Tensor]


class _Detector(nn.Module):
    """What comes before the backbone, and from NMS on. It shares the network's layers.

    torchvision's own transform is not used, since it rounds sizes differently once it is scripted.
    """

    _image_inputs = {"images": "RGB"}  # noqa: RUF012 - TorchScript knows no ClassVar.
    _output_names = ("boxes", "scores", "labels", "count")

    def __init__(self, network: Any) -> None:
        super().__init__()
        transform = network.transform
        self.name = type(network).__name__
        self.mean, self.std = transform.image_mean, transform.image_std
        self.min_size, self.max_size = transform.min_size[-1], transform.max_size
        self.size_divisible = transform.size_divisible
        self.fixed_size = None if transform.fixed_size is None else list(transform.fixed_size)[::-1]
        self.backbone, self.head = network.backbone, network.head
        self.score_thresh, self.nms_thresh = float(network.score_thresh), float(network.nms_thresh)
        self.topk_candidates, self.rows = network.topk_candidates, network.detections_per_img

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects, as `RetinaNet.forward` does."""
        resized, padded, in_range = prepare_in_one_pass(
            images,
            self.mean,
            self.std,
            self.min_size,
            self.max_size,
            self.fixed_size,
            self.size_divisible,
            3,
            torch.float32,
            self.name,
        )
        size = resized.size(2), resized.size(3)
        boxes, scores, labels, count = self._detect(self.backbone(padded), padded, size)
        boxes, scores, count = finish(boxes, scores, count, in_range, resized, images)
        return boxes, scores, labels, count

    def _detect(
        self, maps: dict[str, Tensor], padded: Tensor, size: tuple[int, int]
    ) -> _Detections:
        """Returns padded detections, within the first `size` pixels of the `padded` images."""
        raise NotImplementedError

    def _suppress(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> _Detections:
        boxes, scores, labels, _, count = nms_padded(
            clip(boxes, size[0], size[1]),
            scores,
            self.nms_thresh,
            self.rows,
            self.score_thresh,
        )
        return boxes, scores, labels, count


class FCOS(_Detector):
    """torchvision's FCOS, for serving."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.anchors = _Anchors(network.anchor_generator)

    def _detect(
        self, maps: dict[str, Tensor], padded: Tensor, size: tuple[int, int]
    ) -> _Detections:
        features = list(maps.values())
        outputs = self.head(features)
        scores = (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()
        classes, start = scores.size(2), 0
        best: list[Tensor] = []
        for x in features:
            level = scores.narrow(1, start, x.size(2) * x.size(3)).flatten(1)
            best.append(level.topk(min(self.topk_candidates, level.size(1)))[1] + start * classes)
            start += x.size(2) * x.size(3)
        pairs = torch.cat(best, 1)[:, :, None]
        rows = (pairs // classes).expand(-1, -1, 4)

        anchors = self.anchors.grid(padded, features).expand(rows.size(0), -1, -1).gather(1, rows)
        low, high = anchors.chunk(2, 2)
        before, after = outputs["bbox_regression"].gather(1, rows).chunk(2, 2)
        centres, sides = (low + high) / 2, high - low
        boxes = torch.cat([centres - before * sides, centres + after * sides], 2)
        # A row's other classes are no candidates.
        chosen = scores.flatten(1).gather(1, pairs[:, :, 0])[:, :, None]
        is_own = pairs % classes == torch.arange(classes, device=pairs.device)
        return self._suppress(boxes, chosen * is_own, size)


class SSD(_Detector):
    """torchvision's SSD or SSDlite, for serving."""

    anchors: Tensor
    divisors: Tensor

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        with torch.no_grad():  # The images have one size, and so the anchors are constant.
            images, _ = network.eval().transform([torch.zeros(3, 1, 1)])
            maps = list(network.backbone(images.tensors).values())
        self.register_buffer("anchors", network.anchor_generator(images, maps)[0])
        self.register_buffer("divisors", torch.tensor(network.box_coder.weights))
        self.max_log_growth = network.box_coder.bbox_xform_clip

    def _detect(
        self, maps: dict[str, Tensor], padded: Tensor, size: tuple[int, int]
    ) -> _Detections:
        outputs = self.head(list(maps.values()))
        boxes = decode(self.anchors, outputs["bbox_regression"], self.divisors, self.max_log_growth)

        # Each class but the background has its own candidates.
        scores, rows = outputs["cls_logits"].softmax(2)[:, :, 1:].topk(self.topk_candidates, 1)
        boxes = boxes.gather(1, rows.flatten(1)[:, :, None].expand(-1, -1, 4))
        boxes, scores, labels, count = self._suppress(
            boxes.unflatten(1, rows.shape[1:]), scores, size
        )
        return boxes, scores, labels + (labels >= 0), count


class _Anchors(nn.Module):
    """torchvision's `AnchorGenerator`, which would assign to itself in every call."""

    cells: Tensor

    def __init__(self, generator: Any) -> None:
        super().__init__()
        self.register_buffer("cells", torch.stack(generator.cell_anchors), persistent=False)

    def grid(self, padded: Tensor, features: list[Tensor]) -> Tensor:
        """Returns the (A, 4) anchors of one image: by level, row, column and shape."""
        levels: list[Tensor] = []
        for level, x in enumerate(features):
            ys, xs = [
                torch.arange(x.size(i), device=x.device) * (padded.size(i) // x.size(i))
                for i in [2, 3]
            ]
            rows, columns = torch.meshgrid([ys, xs], indexing="ij")
            shifts = torch.stack([columns, rows, columns, rows], 2).view(-1, 1, 4)
            levels.append((shifts + self.cells[level]).flatten(0, 1))
        return torch.cat(levels)
