"""Tiny detectors of transformers with seeded weights, and that library's own detections."""

import pytest
import torch
from sceneops.models.detectors.hf_loading import find_folder
from torch import nn

transformers = pytest.importorskip("transformers")

CLASSES = ["ant", "bee", "café au lait", "dog", "eel"]
_EDGES = {"shortest_edge": 96, "longest_edge": 160}
_SQUARE = {"height": 96, "width": 96}
LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 24, "d_model": 64}
LAYERS |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
_STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 16, 32, 32], "embedding_size": 8}
_HYBRID = {"encoder_in_channels": [16, 32, 32], "encoder_hidden_dim": 64, **LAYERS}
_HYBRID |= {"decoder_in_channels": [64] * 3, "num_denoising": 0}


def skip_unless_downloaded(name):
    try:
        find_folder(name)
    except OSError as error:
        pytest.skip(str(error))


def resnet(*stages):
    return {"backbone_config": transformers.ResNetConfig(out_indices=list(stages), **_STAGES)}


def _real_time():
    backbone = transformers.RTDetrResNetConfig(out_indices=[2, 3, 4], **_STAGES)
    return {"backbone_config": backbone, **_HYBRID}


def hgnet(stages=(2, 3, 4)):
    backbone = transformers.HGNetV2Config(
        out_indices=list(stages),
        hidden_sizes=[16, 16, 32, 32],
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 16, 16, 32],
        stage_mid_channels=[8, 8, 16, 16],
        stage_out_channels=[16, 16, 32, 32],
        stage_num_blocks=[1, 1, 1, 1],
        stage_numb_of_layers=[2, 2, 2, 2],
    )
    return {"backbone_config": backbone, **_HYBRID}


def _vit():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "image_size": [64, 96]}
    return {"num_hidden_layers": 2, "num_attention_heads": 4, "num_detection_tokens": 24, **sizes}


# For each type of model: its processor, that one's size, and the model's options.
FAMILIES = {
    "detr": ("Detr", _EDGES, lambda: resnet(4) | LAYERS),
    "table-transformer": ("Detr", _EDGES, lambda: resnet(4) | LAYERS),
    "conditional_detr": ("ConditionalDetr", _EDGES, lambda: resnet(4) | LAYERS),
    "dab-detr": ("ConditionalDetr", _EDGES, lambda: resnet(4) | LAYERS | {"hidden_size": 64}),
    "deformable_detr": ("DeformableDetr", _EDGES, lambda: resnet(2, 3, 4) | LAYERS),
    "rt_detr": ("RTDetr", _SQUARE, _real_time),
    "rt_detr_v2": ("RTDetr", _SQUARE, _real_time),
    "d_fine": ("RTDetr", _SQUARE, hgnet),
    "yolos": ("Yolos", _EDGES, _vit),
}


def enliven(network):
    """As built, the queries all give one answer, whatever the picture."""
    for key, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, a=3 if "bbox" in key else 1)
        elif hasattr(layer, "running_var"):
            nn.init.uniform_(layer.weight, 0.9, 1.5)
        elif isinstance(layer, nn.Embedding):
            nn.init.normal_(layer.weight)
    for key, weight in network.named_parameters():
        if key.endswith(("_tokens", "position_embeddings")):
            nn.init.normal_(weight)
    return network.eval()


def save_tiny(kind, folder, model=None, processor=None):
    """Writes a model and its processor, with any further options for each, and returns both."""
    torch.manual_seed(0)
    name, size, options = FAMILIES[kind]
    options = options() | {"id2label": dict(enumerate(CLASSES))} | (model or {})
    config = transformers.AutoConfig.for_model(kind, **options)
    network = enliven(transformers.AutoModelForObjectDetection.from_config(config))
    steps = getattr(transformers, f"{name}ImageProcessor")(**{"size": size, **(processor or {})})
    network.save_pretrained(folder)
    steps.save_pretrained(folder)
    return network, steps


@torch.no_grad()
def detect(network, processor, frame, threshold=0.0):
    """The steps of transformers' pipeline for a uint8 (H, W, 3) array, with unrounded boxes."""
    inputs = processor(images=[frame], input_data_format="channels_last", return_tensors="pt")
    return processor.post_process_object_detection(network(**inputs), threshold, [frame.shape[:2]])[
        0
    ]
