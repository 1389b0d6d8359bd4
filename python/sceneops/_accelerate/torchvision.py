"""The rules for torchvision's detectors, RAFT and layers."""

import torch
from torch import Tensor
from torchvision.ops.poolers import LevelMapper, _multiscale_roi_align

from sceneops._accelerate.rule import Rule
from sceneops._roi_align import multiscale_roi_align
from sceneops.compat.torchvision import (
    CorrBlock,
    _in_one_dtype,
    _rois_for_pyramid,
    batched_nms,
    deform_conv2d,
    roi_align,
)


def _pool_pyramid(
    x_filtered: list[Tensor],
    boxes: list[Tensor],
    output_size: list[int],
    sampling_ratio: int,
    scales: list[float] | None,
    mapper: LevelMapper | None,
) -> Tensor:
    """Pools from all levels in one launch, with the scales that torchvision has inferred."""
    if scales is None or mapper is None:
        raise ValueError("scales and mapper must not be None")
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if type(mapper) is not LevelMapper:  # The user chooses levels in another way.
            return _multiscale_roi_align(
                x_filtered, boxes, output_size, sampling_ratio, scales, mapper
            )
    return multiscale_roi_align(
        _in_one_dtype(x_filtered),
        _rois_for_pyramid(boxes, x_filtered[0]),
        scales,
        output_size[0],
        output_size[1],
        sampling_ratio,
        False,
        float(mapper.s0),
        mapper.lvl0,
    )


def _nms_rule(classes: str, caller: str) -> Rule:
    return Rule(
        rf"torchvision\.models\.detection\.\w+\.({classes})",
        "batched_nms",
        calls={"box_ops.batched_nms": batched_nms},
        caller=caller,
        bypassed=("box_ops.nms",),
    )


RULES = (
    _nms_rule("RegionProposalNetwork", "filter_proposals"),
    _nms_rule("RoIHeads|RetinaNet|FCOS|SSD", "postprocess_detections"),
    Rule(r"torchvision\.ops\.roi_align\.RoIAlign", "roi_align", calls={"roi_align": roi_align}),
    Rule(
        r"torchvision\.ops\.poolers\.MultiScaleRoIAlign",
        "multiscale_roi_align",
        calls={"_multiscale_roi_align": _pool_pyramid},
        bypassed=("roi_align",),
    ),
    Rule(
        r"torchvision\.ops\.deform_conv\.DeformConv2d",
        "deform_conv2d",
        calls={"deform_conv2d": deform_conv2d},
    ),
    Rule(
        r"torchvision\.models\.optical_flow\.raft\.CorrBlock",
        "pyramid_lookup",
        members={
            "build_pyramid": CorrBlock.build_pyramid,
            "index_pyramid": CorrBlock.index_pyramid,
        },
    ),
)
