"""torchvision's FCOS, SSD and R-CNNs, with the inputs and the results of `RetinaNet`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList

from sceneops import nms_padded

from ..retinanet.boxes import finish
from ..retinanet.resizing import prepare_in_one_pass

_Detections = tuple[Tensor, Tensor, Tensor, Tensor]


class _Detector(nn.Module):
    """What comes before the backbone, and after NMS. It shares the network's layers.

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
        self.backbone = network.backbone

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


class _OneStage(_Detector):
    """A detector whose candidates have a fixed shape, so that it never waits for the GPU."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.head = network.head
        self.score_thresh, self.nms_thresh = float(network.score_thresh), float(network.nms_thresh)
        self.topk_candidates, self.rows = network.topk_candidates, network.detections_per_img

    def _suppress(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> _Detections:
        x, y = boxes[..., 0::2].clamp(0, size[1]), boxes[..., 1::2].clamp(0, size[0])
        boxes, scores, labels, _, count = nms_padded(
            torch.stack([x, y], -1).flatten(-2),
            scores,
            self.nms_thresh,
            self.rows,
            self.score_thresh,
        )
        return boxes, scores, labels, count


class FCOS(_OneStage):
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


class SSD(_OneStage):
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
        low, high = self.anchors.chunk(2, 1)
        shifts, growths = (outputs["bbox_regression"] / self.divisors).chunk(2, 2)
        centres = (low + high) / 2 + shifts * (high - low)
        sides = growths.clamp(max=self.max_log_growth).exp() * (high - low)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], 2)

        # Each class but the background has its own candidates.
        scores, rows = outputs["cls_logits"].softmax(2)[:, :, 1:].topk(self.topk_candidates, 1)
        boxes = boxes.gather(1, rows.flatten(1)[:, :, None].expand(-1, -1, 4))
        boxes, scores, labels, count = self._suppress(
            boxes.unflatten(1, rows.shape[1:]), scores, size
        )
        return boxes, scores, labels + (labels >= 0), count


class RCNN(_Detector):
    """torchvision's Faster, Mask or Keypoint R-CNN, of which only the boxes are returned.

    Both stages run torchvision's own code, which waits for the GPU, and can only be scripted.
    """

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.rpn, self.roi_heads = network.rpn, network.roi_heads
        self.rpn.anchor_generator = _Anchors(self.rpn.anchor_generator)
        # The pooler keeps the scales that it guesses from its first image. A thin one misleads it.
        with torch.no_grad():
            maps = self.backbone.eval()(torch.zeros(1, 3, 64, 64))
            self.roi_heads.box_roi_pool(maps, [torch.zeros(0, 4)], [(64, 64)])
        self.rows = self.roi_heads.detections_per_img

    def _detect(
        self, maps: dict[str, Tensor], padded: Tensor, size: tuple[int, int]
    ) -> _Detections:
        sizes = [size for _ in range(padded.size(0))]
        proposals, _ = self.rpn(ImageList(padded, sizes), maps)
        found, _ = self.roi_heads(maps, proposals, sizes)
        counts = [x["scores"].size(0) for x in found]
        spare = [self.rows - count for count in counts]
        return (
            torch.stack([F.pad(x["boxes"], [0, 0, 0, spare[i]]) for i, x in enumerate(found)]),
            torch.stack([F.pad(x["scores"], [0, spare[i]]) for i, x in enumerate(found)]),
            torch.stack(
                [F.pad(x["labels"], [0, spare[i]], value=-1.0) for i, x in enumerate(found)]
            ),
            torch.tensor(counts, device=padded.device),
        )


class _Anchors(nn.Module):
    """torchvision's `AnchorGenerator`, which would assign to itself in every call."""

    cells: Tensor

    def __init__(self, generator: Any) -> None:
        super().__init__()
        self.register_buffer("cells", torch.stack(generator.cell_anchors), persistent=False)

    def forward(self, images: ImageList, features: list[Tensor]) -> list[Tensor]:
        anchors = self.grid(images.tensors, features)
        return [anchors for _ in images.image_sizes]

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
