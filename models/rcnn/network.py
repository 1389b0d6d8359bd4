"""Faster R-CNN (Ren, He, Girshick and Sun, 2015) and Mask R-CNN, with torchvision's layers."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from sceneops._layers import has_methods_of

from ..images import channels_first_shape
from ..retinanet.batch_norms import set_epsilon
from ..retinanet.boxes import finish
from ..retinanet.resizing import prepare_in_one_pass
from ..retinanet.wrapper import Wrapper, check_epsilon
from .builders import build_network, check_network, measure_scales
from .heads import RoIHeads
from .masks import paste_masks
from .proposals import ProposalNetwork

_COCO_CLASSES = 91


class FasterRCNN(Wrapper):
    """A torchvision Faster or Mask R-CNN for serving: batched, with fixed-shape detections.

    It shares the network's layers, under torchvision's state-dict keys, and puts them in eval mode.
    Building one needs torchvision, but running a saved one does not.

    Args:
        network: A torchvision `FasterRCNN` or `MaskRCNN`, or the name of a builder of one, such as
            "maskrcnn_resnet50_fpn_v2". The prefix "fasterrcnn_" may be left out. Of a
            `KeypointRCNN`, only the boxes are kept.
        masks: For a Mask R-CNN, "image" gives masks of the images' size, as torchvision does, and
            "box" gives them across each box, for `paste_masks`. None leaves out their layers.
        epsilon: The epsilon of the backbone's batch norms. With None, a "resnet50_fpn" that is
            built with random weights takes the epsilon of whatever weights it loads later, and any
            other network keeps its own.
        **options: `box_score_thresh`, `box_nms_thresh`, `box_detections_per_img`,
            `rpn_pre_nms_top_n_test`, `rpn_post_nms_top_n_test`, `rpn_nms_thresh` and
            `rpn_score_thresh` override the network's settings. If `network` is a name, any other
            option goes to torchvision's builder. Nothing is downloaded unless `weights` or
            `weights_backbone` is given.
    """

    # Empty. It has the dtype that the backbone takes, also after the model is cast.
    like: Tensor

    def __init__(
        self,
        network: nn.Module | str = "resnet50_fpn",
        *,
        masks: Literal["image", "box"] | None = "image",
        epsilon: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_epsilon("FasterRCNN", epsilon)
        if masks not in ("image", "box", None):
            raise ValueError(f'FasterRCNN: expected masks "image", "box" or None, got {masks!r}')
        if isinstance(network, str):
            given = epsilon, options.get("weights"), options.get("weights_backbone")
            is_first_version = network.endswith("resnet50_fpn")
            self._takes_loaded_epsilon = is_first_version and all(x is None for x in given)
            network, options = build_network(network, options), {}
        check_network(network)
        settings = _settings_of(network)
        if unknown := sorted(options.keys() - settings.keys()):
            raise TypeError(
                f"FasterRCNN: expected only the options {tuple(settings)} with a built network, "
                f"got {unknown}"
            )
        self._adopt_network(network, settings | options, masks)
        if epsilon is not None:
            set_epsilon(self.backbone, float(epsilon))
        self.eval()

    def _adopt_network(self, network: Any, settings: dict[str, Any], masks: str | None) -> None:
        transform = network.transform
        self._adopt_sizes(transform)
        self.mean, self.std = (
            torch.as_tensor(x, dtype=torch.float64).flatten().tolist()
            for x in (transform.image_mean, transform.image_std)
        )
        if len(self.mean) != 3:
            raise ValueError(f"FasterRCNN: expected an image_mean for RGB, got {self.mean}")
        self.channels = 3
        self.register_buffer("like", next(network.parameters()).new_empty(0), persistent=False)

        self.masks = masks if network.roi_heads.has_mask() else None
        if self.masks is not None:
            self._output_names = (*self._output_names, "masks")  # type: ignore[assignment]
        self.backbone = network.backbone
        self.rpn = ProposalNetwork(network.rpn, settings)
        self.roi_heads = RoIHeads(
            network.roi_heads, measure_scales(network), settings, self.masks is not None
        )

    # TorchScript infers the number of results for each model, which no annotation could say.
    def forward(self, images: Tensor):  # type: ignore[no-untyped-def]
        """Detects objects in a batch of images, without synchronising with the GPU.

        Args:
            images: One RGB tensor: (B, 3, H, W), floating in 0..1 or uint8, or else uint8
                (B, H, W, 3). It is normalised, resized and padded as torchvision does.

        Returns:
            `(boxes, scores, labels, count)` as from `RetinaNet`, with M = `box_detections_per_img`
            rows for each image. A Mask R-CNN adds `masks`: (B, M, H, W) probabilities, or with
            `masks="box"` (B, M, 28, 28) for the usual head. They are 0 past `count`.

        Raises:
            TypeError: `images` is not one tensor.
            ValueError: Its shape is wrong or, on the CPU, it has values far outside 0..1.
        """
        if not isinstance(images, Tensor):
            raise TypeError("FasterRCNN: expected images in one (B,3,H,W) tensor; use torch.stack")
        resized, padded, in_range = prepare_in_one_pass(
            images,
            self.mean,
            self.std,
            self.min_size,
            self.max_size,
            self.fixed_size,
            self.size_divisible,
            self.channels,
            self.like.dtype,
            "FasterRCNN",
        )
        # Only a fused stem has more channels. Another backbone may need contiguous maps.
        maps = self.backbone(padded.contiguous() if self.channels == 3 else padded)
        features = [maps] if isinstance(maps, Tensor) else list(maps.values())
        proposals, are_real = self.rpn(features, padded, resized)
        found, scores, labels, count = self.roi_heads(features, proposals, are_real, resized)
        boxes, scores, count = finish(found, scores, count, in_range, resized, images)
        if self.masks is None:
            return boxes, scores, labels, count
        else:  # TorchScript skips this branch, rather than reject it, where there are no masks.
            masks = self.roi_heads.masks(features, found, labels)
            if self.masks == "image":
                masks = _paste_on(images, masks, boxes)
            return boxes, scores, labels, count, masks

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        from .serving import serving_form  # Late: it imports sceneops.export, which imports this.

        is_own = has_methods_of(self, FasterRCNN, ("forward",))
        return serving_form(self, dtype) if is_own else self

    def _has_cocos_classes(self, state_dict: Mapping[str, Any], prefix: str) -> bool:
        biases = state_dict.get(f"{prefix}roi_heads.box_predictor.cls_score.bias", ())
        return len(biases) == _COCO_CLASSES


def _settings_of(network: Any) -> dict[str, Any]:
    rpn, heads = network.rpn, network.roi_heads
    return {
        "box_score_thresh": heads.score_thresh,
        "box_nms_thresh": heads.nms_thresh,
        "box_detections_per_img": heads.detections_per_img,
        "rpn_pre_nms_top_n_test": rpn._pre_nms_top_n["testing"],
        "rpn_post_nms_top_n_test": rpn._post_nms_top_n["testing"],
        "rpn_nms_thresh": rpn.nms_thresh,
        "rpn_score_thresh": rpn.score_thresh,
    }


@torch.jit.script_if_tracing
def _paste_on(images: Tensor, masks: Tensor, boxes: Tensor) -> Tensor:
    shape = channels_first_shape(images)
    return paste_masks(masks, boxes, shape[2], shape[3])
