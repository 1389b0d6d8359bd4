"""SECOND and CenterPoint from a state dict, with dense convolutions and Python loops."""

import math

import torch
import torch.nn.functional as F

import sceneops
from voxel import oracle


class Weights:
    """Reads a state dict under mmdetection3d's keys, and notes which it has not read."""

    def __init__(self, state):
        self.state = state
        self.unread = {key for key in state if not key.endswith("num_batches_tracked")}

    def __getitem__(self, key):
        self.unread.discard(key)
        return self.state[key]

    def norm(self, x, name, eps=1e-3):
        keys = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(self[f"{name}.{key}"] for key in keys), eps=eps)


def voxel_grid(points, size, extent, max_points, max_voxels):
    voxels, cells, counts, _ = oracle.voxelize(points, size, extent, max_points, max_voxels)
    x, y, z = (round((extent[3 + i] - extent[i]) / size[i]) for i in range(3))
    grid, mask = torch.zeros(1, points.size(1), z + 1, y, x), torch.zeros(1, 1, z + 1, y, x)
    for slots, (z, y, x), count in zip(voxels, cells.tolist(), counts.tolist(), strict=True):
        grid[0, :, z, y, x], mask[0, 0, z, y, x] = slots[:count].mean(0), 1
    return grid, mask


def bird_view(w, prefix, x, mask, is_residual):
    def convolve(x, conv, norm, stride=1, padding=1):
        nonlocal mask
        weight = w[f"{prefix}{conv}.weight"].permute(0, 4, 1, 2, 3)
        if stride != 1:
            mask = F.conv3d(mask, torch.ones(1, 1, *weight.shape[2:]), None, stride, padding).sign()
        return w.norm(F.conv3d(x, weight, None, stride, padding), prefix + norm) * mask

    def layer(x, name, *window):
        return convolve(x, f"{name}.0", f"{name}.1", *window).relu()

    x = layer(x, "conv_input")
    paddings = [1, 1, (0, 1, 1)]
    for level in range(4):
        name = f"encoder_layers.encoder_layer{level + 1}"
        if is_residual:
            for block in (f"{name}.0", f"{name}.1"):
                y = convolve(x, f"{block}.conv1", f"{block}.bn1").relu()
                x = (x + convolve(y, f"{block}.conv2", f"{block}.bn2")).relu()
            x = layer(x, f"{name}.2", 2, paddings[level]) if level < 3 else x
        elif level == 0:
            x = layer(x, f"{name}.0")
        else:
            x = layer(
                layer(layer(x, f"{name}.0", 2, paddings[level - 1]), f"{name}.1"), f"{name}.2"
            )
    return layer(x, "conv_out", (2, 1, 1), 0).flatten(1, 2)


def neck_map(w, grid, mask, is_centerpoint):
    prefix = "pts_" * is_centerpoint
    x, parts = bird_view(w, f"{prefix}middle_encoder.", grid, mask, is_centerpoint), []
    for i in range(2):
        block, deblock = f"{prefix}backbone.blocks.{i}", f"{prefix}neck.deblocks.{i}"
        for j in range(0, 18, 3):
            x = F.conv2d(x, w[f"{block}.{j}.weight"], None, 2 if (i, j) == (1, 0) else 1, 1)
            x = w.norm(x, f"{block}.{j + 1}").relu()
        grow = F.conv2d if is_centerpoint and i == 0 else F.conv_transpose2d
        parts.append(w.norm(grow(x, w[f"{deblock}.0.weight"], stride=2**i), f"{deblock}.1").relu())
    return torch.cat(parts, 1)


def second_maps(w, grid, mask):
    x = neck_map(w, grid, mask, False)
    names = [f"bbox_head.conv_{name}" for name in ("cls", "reg", "dir_cls")]
    return [F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"]) for name in names]


def centerpoint_maps(w, grid, mask):
    def layer(x, name):
        return w.norm(F.conv2d(x, w[f"{name}.conv.weight"], padding=1), f"{name}.bn", 1e-5).relu()

    def branch(name):
        return F.conv2d(layer(x, f"{name}.0"), w[f"{name}.1.weight"], w[f"{name}.1.bias"], 1, 1)

    x = layer(neck_map(w, grid, mask, True), "pts_bbox_head.shared_conv")
    names = "reg", "height", "dim", "rot", "vel", "heatmap"
    return [{n: branch(f"pts_bbox_head.task_heads.{i}.{n}") for n in names} for i in range(6)]


def centerpoint_rows(tasks, cell, low, bounds, candidates, threshold, most, min_radius):
    """Rows of a box, its score and its label, from one cloud's maps."""
    rows, first_label = [], 0
    for task, maps in enumerate(tasks):
        heat, kept = maps["heatmap"].sigmoid(), []
        for index in heat.flatten().argsort(descending=True)[:candidates].tolist():
            label, place = divmod(index, heat[0].numel())
            row, column = divmod(place, heat.size(2))
            at = {name: x[:, row, column].tolist() for name, x in maps.items()}
            x, y = (low[i] + cell[i] * (n + at["reg"][i]) for i, n in enumerate((column, row)))
            (z,), (dx, dy, dz) = at["height"], map(math.exp, at["dim"])
            box = [x, y, z - dz / 2, dx, dy, dz, math.atan2(*at["rot"]), *at.get("vel", ())]
            score = heat[label, row, column].item()
            is_inside = all(bounds[i] <= v <= bounds[3 + i] for i, v in enumerate((x, y, z)))
            limit = min_radius and min_radius[task]
            if score > threshold and is_inside and not any(_clash(box, b, limit) for b in kept):
                kept.append([*box, score, first_label + label])
        rows += kept[:most]
        first_label += len(heat)
    return rows


def _clash(box, other, squared_distance):
    if squared_distance is not None:
        return math.dist(box[:2], other[:2]) ** 2 <= squared_distance
    footprints = (torch.tensor([[*x[:2], *x[3:5], x[6]]]) for x in (box, other))
    return sceneops.box_iou_rotated(*footprints).item() > 0.2
