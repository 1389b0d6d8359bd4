"""The rules for transformers, where each model's file has its own copy of the attention."""

from typing import Any

from torch import Tensor

from sceneops._accelerate.rule import Rule
from sceneops._attention import deformable_attention

_ANY_MODEL = r"transformers\.models\.[\w.]+\."


def _forward(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: list[tuple[int, int]],
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    # The list is checked without waiting for the GPU, and is all that the original reads.
    return _attend(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def _attend(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    return deformable_attention(value, value_spatial_shapes, sampling_locations, attention_weights)


def attend_v2(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str = "default",
) -> Tensor:
    """The attention with each level's own number of points. Pickles name this function."""
    if method not in ("default", "discrete"):
        raise ValueError(f"method must be 'default' or 'discrete', but got {method!r}")
    return deformable_attention(
        value,
        value_spatial_shapes,
        sampling_locations,
        attention_weights,
        points=num_points_list,
        discrete=method == "discrete",
    )


def _leave_to_operator(cond: Any, msg: Any, error_type: Any = ValueError) -> None:
    """Stands in for a layer's check that the shapes fit the values, which the operator repeats."""


# These layers sum the shapes in a tensor, so their check waits for the GPU.
_NO_WAIT = {"torch_compilable_check": _leave_to_operator}

RULES = (
    Rule(
        _ANY_MODEL + "MultiScaleDeformableAttention",
        "deformable_attention",
        members={"forward": _forward},
    ),
    Rule(
        _ANY_MODEL + "(MM)?GroundingDinoMultiscaleDeformableAttention",
        "check of the attention's shapes",
        calls=_NO_WAIT,
    ),
    Rule(
        _ANY_MODEL + "(DFine|Deimv2)MultiscaleDeformableAttention",
        "deformable_attention",
        members={"ms_deformable_attn_core": attend_v2},
        calls=_NO_WAIT,
    ),
    Rule(
        _ANY_MODEL + "RTDetrV2MultiscaleDeformableAttention",
        "deformable_attention",
        calls={"multi_scale_deformable_attention_v2": attend_v2, **_NO_WAIT},
    ),
    Rule(
        _ANY_MODEL + "(Mask2|One)FormerPixelDecoderEncoderMultiscaleDeformableAttention",
        "deformable_attention",
        calls={"multi_scale_deformable_attention": _attend, **_NO_WAIT},
    ),
)
