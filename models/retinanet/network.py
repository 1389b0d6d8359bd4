"""RetinaNet (Lin, Goyal, Girshick, He and Dollár, 2017) with torchvision's layers and weights."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import nms_padded
from sceneops._layers import has_methods_of

from .batch_norms import set_epsilon
from .boxes import finish, select_candidates, split_levels
from .builders import build_network, check_network
from .resizing import normalize, pad_to_multiple, resize_within
from .wrapper import Wrapper, cell_anchors_of, check_epsilon, positive

_SETTINGS = ("score_thresh", "nms_thresh", "detections_per_img", "topk_candidates")
_COCO_LOGITS = 91 * 9  # Classes times anchors.


class RetinaNet(Wrapper):
    """A torchvision RetinaNet for serving: it takes a batch, and gives fixed-shape detections.

    It shares the network's backbone and head, under torchvision's state-dict keys, and puts them in
    eval mode. Building one needs torchvision, but running a saved one does not.

    Args:
        network: A torchvision `RetinaNet`, or "resnet50_fpn" or "resnet50_fpn_v2" to build one.
        epsilon: The epsilon of the backbone's batch norms. With None, a "resnet50_fpn" that is
            built with random weights takes the epsilon of whatever weights it loads later, and any
            other network keeps its own.
        **options: `score_thresh`, `nms_thresh`, `detections_per_img` and `topk_candidates` override
            the network's settings, and `topk_candidates=None` sends every anchor to NMS. If
            `network` is a name, any other option goes to torchvision's builder. Nothing is
            downloaded unless `weights` or `weights_backbone` is given.
    """

    mean: Tensor
    std: Tensor
    cell_anchors: Tensor

    def __init__(
        self,
        network: nn.Module | str = "resnet50_fpn",
        *,
        epsilon: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_epsilon("RetinaNet", epsilon)
        given = epsilon, options.get("weights"), options.get("weights_backbone")
        self._takes_loaded_epsilon = network == "resnet50_fpn" and all(x is None for x in given)
        if isinstance(network, str):
            network = build_network(network, options)
        elif unknown := sorted(options.keys() - _SETTINGS):
            raise TypeError(
                f"RetinaNet: expected only the options {_SETTINGS} with a built network, "
                f"got {unknown}"
            )
        check_network(network)
        self._adopt_settings({name: getattr(network, name) for name in _SETTINGS} | options)
        self._adopt_network(network)
        if epsilon is not None:
            set_epsilon(self.backbone, float(epsilon))
        self.eval()

    def _adopt_settings(self, settings: dict[str, Any]) -> None:
        self.score_thresh = float(settings["score_thresh"])
        self.nms_thresh = float(settings["nms_thresh"])
        self.detections_per_img = positive("RetinaNet", settings, "detections_per_img")
        unlimited = settings["topk_candidates"] is None
        self.topk_candidates = (
            None if unlimited else positive("RetinaNet", settings, "topk_candidates")
        )

    def _adopt_network(self, network: Any) -> None:
        self.backbone = network.backbone
        self.head = network.head
        self.max_log_growth = float(network.box_coder.bbox_xform_clip)

        transform = network.transform
        self._adopt_sizes(transform)

        weight = next(network.parameters())
        buffers = {
            "mean": torch.as_tensor(transform.image_mean).to(weight).view(-1, 1, 1),
            "std": torch.as_tensor(transform.image_std).to(weight).view(-1, 1, 1),
            "cell_anchors": cell_anchors_of(network.anchor_generator, weight.device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects in a batch of images, without synchronising with the GPU.

        Args:
            images: One RGB tensor: (B, 3, H, W), floating in 0..1 or uint8, or else uint8
                (B, H, W, 3). It is normalised, resized and padded as torchvision does.

        Returns:
            `(boxes, scores, labels, count)`, with M = `detections_per_img` rows for each image. The
            first `count[b]` rows are detections, by descending score. The rest hold 0, and the
            label -1. On a GPU, an image with values far outside 0..1 gets NaN boxes and scores, and
            a count of -1.

            - `boxes` (B, M, 4): x1, y1, x2, y2, in pixels of `images`.
            - `scores` (B, M): from 0 to 1.
            - `labels` (B, M) and `count` (B,): int64.

        Raises:
            TypeError: `images` is not one tensor.
            ValueError: Its shape is wrong or, on the CPU, it has values far outside 0..1.
        """
        if not isinstance(images, Tensor):
            raise TypeError("RetinaNet: expected images in one (B,3,H,W) tensor; use torch.stack")
        normalized, in_range = normalize(images, self.mean, self.std)
        resized = self._resize(normalized)
        padded = pad_to_multiple(resized, self.size_divisible)
        features = self._features(padded)
        outputs = self.head(features)
        boxes, scores = select_candidates(
            split_levels(outputs["cls_logits"], features, self.cell_anchors),
            split_levels(outputs["bbox_regression"], features, self.cell_anchors),
            self.cell_anchors,
            resized,
            padded,
            self.topk_candidates,
            self.score_thresh,
            self.max_log_growth,
        )
        boxes, scores, labels, _, count = nms_padded(
            boxes, scores, self.nms_thresh, self.detections_per_img, self.score_thresh
        )
        boxes, scores, count = finish(boxes, scores, count, in_range, resized, images)
        return boxes, scores, labels, count

    def _resize(self, images: Tensor) -> Tensor:
        size = self.fixed_size
        if size is None:
            return resize_within(images, self.min_size, self.max_size)
        else:  # TorchScript skips this branch, rather than reject it, where the size is None.
            return F.interpolate(images, size, mode="bilinear", align_corners=False)

    def _features(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        return [maps] if isinstance(maps, Tensor) else list(maps.values())

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        from .serving import serving_form  # Late: it imports sceneops.export, which imports this.

        is_own = has_methods_of(self, RetinaNet, ("forward", "_resize", "_features"))
        return serving_form(self, dtype) if is_own else self

    def _has_cocos_classes(self, state_dict: Mapping[str, Any], prefix: str) -> bool:
        biases = state_dict.get(f"{prefix}head.classification_head.cls_logits.bias", ())
        return len(biases) == _COCO_LOGITS
