"""Whole eager models with seeded weights, with and without `sceneops.accelerate`."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

import sceneops
from bench import plain
from bench.row import OURS, Contender, Contest, Row, Run

CONTENDERS = (OURS, "eager")
FASTER_RCNN = "Faster R-CNN"
# Each model's class in transformers, and the size of its image.
MODELS = {
    "Deformable DETR": ("DeformableDetrForObjectDetection", (800, 1333)),
    "RT-DETR": ("RTDetrForObjectDetection", (640, 640)),
    "D-FINE": ("DFineForObjectDetection", (640, 640)),
    "Mask2Former": ("Mask2FormerForUniversalSegmentation", (800, 1344)),
    FASTER_RCNN: (None, (800, 1333)),
}
# In float16 the originals round each sampling position, by up to a twentieth of a pixel.
LAYER_TOLERANCES = {torch.float32: 0.002, torch.float16: 0.05}
# In any dtype, rounding can tip a model's later choices: a pixel of a mask, or a box in NMS.
RESULT_TOLERANCE = 0.05


@lru_cache(maxsize=1)  # A model's two rows follow each other.
def _model(name: str, size: tuple[int, int], device: str) -> nn.Module:
    with torch.device(device):
        model = _build(name).to(device).eval().requires_grad_(False)
    # As built, features vanish or overflow in float16 on their way through the convolutions.
    with ExitStack() as hooks:
        for layer in (model.get_submodule("backbone") if name == FASTER_RCNN else model).modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(_give_unit_variance))
        model(torch.rand(1, 3, *size, device=device))
    return model


def _build(name: str) -> nn.Module:
    if name == FASTER_RCNN:
        from torchvision.models.detection import fasterrcnn_resnet50_fpn

        model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
        # As built, all classes score below the threshold, which would leave NMS nothing to do.
        nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.2)
        return model
    import transformers

    cls = getattr(transformers, str(MODELS[name][0]))
    return cls(cls.config_class())


def _give_unit_variance(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
    deviation = output.std().clamp(min=1e-6)
    for parameter in layer.parameters():
        parameter.div_(deviation)
    return output / deviation


def _predict(model: nn.Module, images: Tensor) -> Tensor:
    outputs = model(pixel_values=images)
    return outputs.pred_boxes if "pred_boxes" in outputs else outputs.masks_queries_logits


def _detect(model: nn.Module, images: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    # With `model.half()`, torchvision's NMS would overflow as it offsets each class's boxes.
    with torch.autocast(images.device.type, dtype, enabled=dtype != torch.float32):
        return model(list(images))[0]


def _check_detections(actual: Any, expected: Any, tolerance: float) -> None:
    """Rounding may swap a few detections for others that score as well."""
    plain.assert_close(actual["scores"], expected["scores"], tolerance)
    gaps = torch.cdist(expected["boxes"].float(), actual["boxes"].float(), p=torch.inf)
    error = gaps.amin(1).median().item()
    if not error < 1:
        raise AssertionError(f"the median box is {error:.2g} pixels off")


def _check_layer(
    original: nn.Module, tolerance: float, _: nn.Module, args: Any, kwargs: Any, result: Any
) -> None:
    pair = result, original(*args, **kwargs)
    actual, expected = (x[0] if isinstance(x, tuple) else x for x in pair)
    plain.assert_close(actual.float(), expected.float(), tolerance)


def _contest(name: str, size: tuple[int, int], dtype: torch.dtype, device: str) -> Contest:
    theirs, images = _model(name, size, device), torch.rand(1, 3, *size, device=device)
    call: Any = partial(_detect, images=images, dtype=dtype)
    check: Any = _check_detections
    if name != FASTER_RCNN:
        theirs = copy.deepcopy(theirs).to(dtype)
        call, check = partial(_predict, images=images.to(dtype)), plain.assert_close

    def accelerated() -> Run:
        ours = copy.deepcopy(theirs)
        report = sceneops.accelerate(ours)
        if report.skipped or not report.replaced:
            raise AssertionError(str(report))
        # An untrained model's result hardly depends on these layers, so each is checked too.
        with ExitStack() as hooks:
            for key in (key for key, what in report.replaced.items() if what != "batched_nms"):
                hook = partial(_check_layer, theirs.get_submodule(key), LAYER_TOLERANCES[dtype])
                layer = ours.get_submodule(key)
                hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            call(ours)
        return partial(call, ours)

    contenders: dict[str, Contender] = {OURS: accelerated, "eager": lambda: partial(call, theirs)}
    return Contest(contenders, partial(check, expected=call(theirs), tolerance=RESULT_TOLERANCE))


def rows(device: str) -> Iterator[Row]:
    if device == "cuda":
        for name, (_, size) in MODELS.items():
            for dtype, suffix in (torch.float32, ""), (torch.float16, " float16"):
                title = f"accelerate {name} {size[0]}x{size[1]}{suffix}"
                yield Row(
                    title, "extra", device, "call", partial(_contest, name, size, dtype, device)
                )
