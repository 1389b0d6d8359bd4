"""A tiny model with seeded weights for each family of transformers with deformable attention."""

import torch

from support import hf
from support.hf import transformers

SIZE = 96
_ALL_STAGES = 1, 2, 3, 4
_TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 1100}
_TEXT |= {"intermediate_size": 32}
_VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "num_windows": 1}
_VIT |= {"image_size": SIZE, "patch_size": 16, "out_indices": [1, 2]}
_ONE_LEVEL = {"d_model": 64, "decoder_layers": 2, "decoder_ffn_dim": 64, "num_queries": 24}
_ONE_LEVEL |= {"group_detr": 1}
_MASKS = {"hidden_dim": 64, "encoder_layers": 2, "decoder_layers": 2, "num_queries": 24}
_MASKS |= {"encoder_feedforward_dim": 64, "dim_feedforward": 64}


def _grounding():
    return hf.resnet(2, 3, 4) | hf.LAYERS | {"text_config": {"model_type": "bert", **_TEXT}}


def _omdet():
    text = {"model_type": "clip_text_model", "bos_token_id": 0, "eos_token_id": 1, **_TEXT}
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=3, out_indices=[2, 3, 4]
    )
    return {
        **dict.fromkeys(
            ("text_projection_in_dim", "text_projection_out_dim", "class_embed_dim"), 32
        ),
        **dict.fromkeys(
            ("task_encoder_hidden_dim", "encoder_hidden_dim", "decoder_hidden_dim"), 64
        ),
        "text_config": text,
        "backbone_config": backbone,
        "apply_layernorm_after_vision_backbone": False,
        "encoder_in_channels": [16, 32, 64],
        "vision_features_channels": [64] * 3,
        "decoder_num_layers": 2,
        "num_queries": 24,
    }


def _layout_v2():
    order = {"num_hidden_layers": 1, "intermediate_size": 32}
    classes = {"class_thresholds": [0.0] * 2, "class_order": [0, 1]}
    return hf.hgnet() | classes | {"reading_order_config": order}


def _layout_v3():
    return hf.hgnet(_ALL_STAGES) | {"x4_feat_dim": 16}


_OPTIONS = {
    **{kind: hf.FAMILIES[kind][2] for kind in ("deformable_detr", "rt_detr", "rt_detr_v2")},
    "d_fine": lambda: hf.hgnet() | {"decoder_n_points": [3, 6, 3]},
    "deimv2": hf.hgnet,
    "grounding-dino": _grounding,
    "mm-grounding-dino": _grounding,
    "omdet-turbo": _omdet,
    "lw_detr": lambda: (
        _ONE_LEVEL
        | {"backbone_config": {"model_type": "lw_detr_vit", **_VIT}}
        | {"projector_scale_factors": [1.0]}
    ),
    "rf_detr": lambda: _ONE_LEVEL | {"backbone_config": {"model_type": "rf_detr_dinov2", **_VIT}},
    "pp_doclayout_v2": _layout_v2,
    "pp_doclayout_v3": _layout_v3,
    "mask2former": lambda: (
        hf.resnet(*_ALL_STAGES) | _MASKS | {"feature_size": 64, "mask_feature_size": 64}
    ),
    "oneformer": lambda: hf.resnet(*_ALL_STAGES) | _MASKS | {"conv_dim": 64, "mask_dim": 64},
}
KINDS = tuple(_OPTIONS)


def build(kind, **options):
    config = transformers.AutoConfig.for_model(kind, **_OPTIONS[kind]() | options)
    task = "ForUniversalSegmentation" if kind.endswith("former") else "ForObjectDetection"
    model = getattr(transformers, type(config).__name__.removesuffix("Config") + task)
    return hf.enliven(model(config))


def inputs(kind, device="cpu"):
    """A batch of two, as keyword arguments."""
    given = {"pixel_values": torch.randn(2, 3, SIZE, SIZE)}
    words = torch.tensor([[101, 7, 1012, 8, 1012, 102]] * 2)
    if "grounding" in kind:
        given["input_ids"] = words
    elif kind == "oneformer":
        given["task_inputs"] = torch.randint(3, (2, 77))
    elif kind == "omdet-turbo":
        for part in "classes", "tasks":
            given |= {f"{part}_input_ids": words, f"{part}_attention_mask": torch.ones_like(words)}
        given["classes_structure"] = torch.tensor([1, 1])
    return {name: tensor.to(device) for name, tensor in given.items()}


def predict(model, given):
    """The model's boxes or masks."""
    outputs = model(**given)
    names = "pred_boxes", "decoder_coord_logits", "masks_queries_logits"
    return next(outputs[name] for name in names if name in outputs)
