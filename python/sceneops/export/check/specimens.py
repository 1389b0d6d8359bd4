"""Synthetic weights and inputs on which each model gives results that are worth comparing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sceneops.compat import spconv
from sceneops.models import RAFT
from sceneops.models.detectors import tv_loading

from ..bundled import FLOW_MODELS, RAFT_NAMES, build_model
from ..samples import street, street_with_ages, texture

# How far each head's output may move from its bias: enough for detections, without saturating.
_HEAD_PEAKS = {"cls_logits": 4.0, "bbox_reg": 0.5, "conv_cls": 3.0, "conv_reg": 0.5}
_HEAD_PEAKS |= {"cls_score": 8.0, "bbox_pred": 0.5}  # An R-CNN's.
# CenterPoint's, whose layers are named such as "heatmap.1".
_BRANCH_PEAKS = {"heatmap.1": 4.0, "reg.1": 0.5, "height.1": 1.0, "dim.1": 0.5, "vel.1": 0.5}


@dataclass(frozen=True)
class Specimen:
    """One model's test case: how to export it, its input files, and the expected results."""

    name: str
    export_options: list[str]
    inputs: list[Path]
    expected: list[Tensor]  # Eager Python's results, without TF32.


@torch.no_grad()
def make_specimen(
    name: str, size: tuple[int, int], device: str, folder: Path, points: Tensor | None = None
) -> Specimen:
    """Builds a model's test case, and writes its inputs and any weights to `folder`.

    `size` is the images' (height, width), and `points` replaces a LiDAR model's synthetic sweep.
    The call reseeds torch's random generators.
    """
    generator = torch.manual_seed(0)
    is_detector = name == "retinanet" or name in tv_loading.NAMES
    if name in FLOW_MODELS:
        frame = texture(size, generator)
        inputs, options = [frame, frame.roll((3, -5), dims=(2, 3))], []
    elif is_detector:
        inputs, options = [texture(size, generator)], ["--resize", *map(str, size)]
    else:
        sweep = (street_with_ages if name == "centerpoint" else street)(generator)
        inputs, options = [sweep if points is None else points], []

    paths = [folder / f"{name}-input{index}.npy" for index in range(len(inputs))]
    for path, tensor in zip(paths, inputs, strict=True):
        np.save(path, tensor.numpy())
    inputs = [tensor.to(device) for tensor in inputs]
    if name in tv_loading.NAMES:  # Without weights, COCO's would be downloaded.
        model = tv_loading.build_untrained(name, size).to(device)
    elif name in RAFT_NAMES:
        model = RAFT(name).to(device)
    else:
        model = build_model(name, None, size if is_detector else None).to(device)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        if name != "pwcnet":
            if name not in RAFT_NAMES:  # At unit gain its updates would amplify any rounding.
                _calibrate(model, inputs)
            weights = folder / f"{name}-weights.pth"
            torch.save(model.state_dict(), weights)
            options += ["--weights", str(weights)]
        results = model(*inputs)
    results = [results] if isinstance(results, Tensor) else results
    return Specimen(name, options, paths, [result.cpu() for result in results])


def _calibrate(model: nn.Module, inputs: list[Tensor]) -> None:
    """Rescales each convolution to its input. With default weights, all scores nearly tie."""
    unscaled = {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) or (
            isinstance(layer, nn.Linear) and name.startswith("roi_heads.")
        ):
            path = name.split(".")
            unscaled[layer] = _HEAD_PEAKS.get(path[-1]) or _BRANCH_PEAKS.get(".".join(path[-2:]))
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.weight.copy_(0.8 + 0.4 * torch.rand(layer.num_features))
            layer.bias.copy_(0.1 * torch.randn(layer.num_features))

    def scale(layer: nn.Conv2d, _: object, output: Tensor) -> Tensor:
        if layer not in unscaled:  # A head serves several levels.
            return output
        peak = unscaled.pop(layer)
        bias = 0 if layer.bias is None else layer.bias.view(-1, *[1] * (output.dim() - 2))
        signal = output - bias
        gain = 1 / signal.std() if peak is None else peak / signal.abs().max()
        layer.weight.mul_(gain)
        return signal * gain + bias

    def scale_sparse(layer: Any, _: object, output: Any) -> Any:
        gain = 1 / output.features.std()  # These layers have no bias.
        layer.weight.mul_(gain)
        return output.replace_feature(output.features * gain)

    sparse = (x for x in model.modules() if isinstance(x, spconv.conv.SparseConvolution))
    hooks = [layer.register_forward_hook(scale) for layer in unscaled]
    hooks += [layer.register_forward_hook(scale_sparse) for layer in sparse]
    model(*inputs)
    for hook in hooks:
        hook.remove()
