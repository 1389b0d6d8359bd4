"""A detector from transformers, between its image processor and its post-processing."""

import copy
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from sceneops import accelerate

from ..images import check_range, to_channels_first
from .processor import Processor

# How each processor's `post_process_object_detection` scores. With a sigmoid it keeps the best
# (query, class) pairs: this many, or for None as many as there are queries.
_SOFTMAX_PROCESSORS = ("Detr", "Yolos")
_SIGMOID_PROCESSORS = {"ConditionalDetr": 100, "DeformableDetr": 100, "RTDetr": None}
_ANY_SIZE_BACKBONES = (
    None,
    "convnext",
    "convnextv2",
    "hgnet_v2",
    "resnet",
    "rt_detr_resnet",
    "timm_backbone",
)


class TransformersDetector(nn.Module):
    """Gives the detections of transformers' own pipeline, for a batch and in a fixed shape.

    Args:
        network: A model for object detection from transformers, in float32. It is shared, put in
            eval mode, and given to `sceneops.accelerate`.
        processor: Its image processor.

    Attributes:
        CLASSES: The class names, indexed by label.

    Raises:
        ValueError: The processor is of another kind or has a setting that is not followed here, or
            the backbone cannot be traced for images of any size.
    """

    _image_inputs = {"images": "RGB"}  # noqa: RUF012 - TorchScript knows no ClassVar.
    _output_names = ("boxes", "scores", "labels", "count")

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__()
        kind = type(processor).__name__.partition("ImageProcessor")[0]
        if kind not in (*_SOFTMAX_PROCESSORS, *_SIGMOID_PROCESSORS):
            raise ValueError(f"its image processor is a {type(processor).__name__}")
        self.has_softmax, self.top_k = kind in _SOFTMAX_PROCESSORS, _SIGMOID_PROCESSORS.get(kind)
        self.processor = Processor(processor)
        backbone = getattr(getattr(network.config, "backbone_config", None), "model_type", None)
        if self.processor.rule != "fixed" and backbone not in _ANY_SIZE_BACKBONES:
            raise ValueError(f"its {backbone} backbone may take another path for each image size")
        accelerate(network)
        self.network = network
        names = network.config.id2label
        self.CLASSES = [str(names.get(label, label)) for label in range(len(names))]
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects, as `RetinaNet.forward` does. Every row counts, however low its score.

        Floating images are rounded to uint8 first, which is what transformers resizes.
        """
        pixels, in_range = _to_pixels(images)
        values, mask = self.processor(pixels)
        masks = {} if mask is None else {"pixel_mask": mask}
        with _tracing_freely(self.network) if torch.jit.is_tracing() else nullcontext():
            outputs = self.network(pixel_values=values, **masks, return_dict=True)
        logits, boxes = outputs.logits, outputs.pred_boxes
        return _decode(logits, boxes, pixels, in_range, self.has_softmax, self.top_k)

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        from .hf_serving import make_fast  # Late: it imports sceneops.export, which imports this.

        served = copy.deepcopy(self)
        make_fast(served.network, dtype, is_padded=self.processor.padded_size is not None)
        return served


def _tracing_freely(network: nn.Module) -> AbstractContextManager[object]:
    """A context in which the network's code neither fixes the batch size, nor waits for the GPU."""
    return mock.patch.multiple(
        sys.modules[type(network).__module__],
        create=True,
        len=lambda x: x.size(0) if isinstance(x, Tensor) else len(x),
        # It compares sizes that the model has itself put into a tensor.
        torch_compilable_check=lambda *_: None,
    )


@torch.jit.script_if_tracing
def _to_pixels(images: Tensor) -> tuple[Tensor, Tensor]:
    shape, images = list(images.shape), to_channels_first(images)
    if images.dim() != 4 or images.size(1) != 3 or images.numel() == 0:
        raise ValueError(f"expected images of a non-empty shape (B, 3, H, W), got {shape}")
    in_range = check_range("images", images)
    if images.is_floating_point():
        images = (images.float() * 255).round().clamp(0, 255).to(torch.uint8)
    return images, in_range


@torch.jit.script_if_tracing
def _decode(
    logits: Tensor,
    boxes: Tensor,
    pixels: Tensor,
    in_range: Tensor,
    has_softmax: bool,
    top_k: int | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Turns (B, Q, C) logits and (B, Q, 4) relative centres and sizes into detections."""
    queries, classes = logits.size(1), logits.size(2)
    if has_softmax:  # The last class is "no object".
        scores, labels = logits.softmax(2)[:, :, :-1].max(2)
        scores, rows = scores.sort(dim=1, descending=True, stable=True)
        labels = labels.gather(1, rows)
    else:
        limit = queries if top_k is None else min(top_k, queries * classes)
        scores, pairs = logits.sigmoid().flatten(1).topk(limit, 1)
        rows, labels = pairs // classes, pairs % classes
    centres, sizes = boxes.gather(1, rows[:, :, None].expand(-1, -1, 4)).chunk(2, 2)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 2)
    count = torch.full_like(in_range, scores.size(1), dtype=torch.long)
    boxes, scores, count = torch.ops.sceneops._finish_detections(
        corners, scores, count, in_range, [1, 1], pixels.shape[2:]
    )
    return boxes, scores, labels, count
