"""CenterPoint's operators against dense convolutions and Python loops.

models/test_voxelnet.py compares the decoding and both kinds of NMS with the model's oracle.
"""

import math

import pytest
import torch
import torch.nn.functional as F

from support.tensors import DTYPES, dtype_name

ops = torch.ops.sceneops
EVERYWHERE = [-math.inf] * 3 + [math.inf] * 3


def branch_weights(tasks, channels, depth, sizes):
    hidden, values = len(sizes) * depth, sum(sizes)
    first = torch.randn(tasks, hidden, 3, 3, channels) / (9 * channels) ** 0.5
    second = torch.randn(tasks, values, 3, 3, depth) / (9 * depth) ** 0.5
    return first, torch.randn(tasks, hidden), second, torch.randn(tasks, values)


def dense_branches(features, weights, sizes):
    """(B, T, H * W, V) values, in float64."""

    def convolve(x, weight, bias):
        return F.conv2d(x.double(), weight.movedim(3, 1).double(), bias.double(), padding=1)

    tasks = []
    for first, first_bias, second, second_bias in zip(*weights, strict=True):
        hidden = convolve(features, first, first_bias).relu().chunk(len(sizes), 1)
        maps = map(convolve, hidden, second.split(sizes), second_bias.split(sizes))
        tasks.append(torch.cat(list(maps), 1).flatten(2).mT)
    return torch.stack(tasks, 1)


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize(
    ("channels", "depth", "height", "width"), [(16, 40, 6, 7), (3, 5, 1, 2), (64, 64, 3, 2)]
)
def test_the_branches_equal_dense_convolutions_up_to_the_edge(
    channels, depth, height, width, dtype, device
):
    sizes, cells = [2, 1, 3], height * width
    features = torch.randn(2, channels, height, width).to(dtype)
    weights = [x.to(dtype) for x in branch_weights(3, channels, depth, sizes)]
    picks = torch.rand(2, 3, 2 * cells).argsort()
    expected = dense_branches(features, weights, sizes).take_along_dim(picks[..., None] // 2, 2)
    spare = torch.tensor([-1, 2 * cells, 2**40]).expand(2, 3, -1)
    biases = weights[3][:, None].expand(2, -1, 3, -1)

    picks, weights = torch.cat([picks, spare], 2).to(device), [x.to(device) for x in weights]
    actual = ops._center_branches(features.to(device), picks, 2, *weights, sizes)
    assert actual.dtype == torch.promote_types(dtype, torch.float32)
    tolerance = (3 if dtype.itemsize == 2 else 50) * torch.finfo(dtype).eps
    expected = torch.cat([expected, biases], 2)
    torch.testing.assert_close(actual.double().cpu(), expected, rtol=0, atol=tolerance)


def kept_by_distance(logits, width, limit, most):
    """The cells that circle NMS keeps of boxes that stand on them."""
    kept = []
    for cell in sorted(range(len(logits)), key=lambda x: -logits[x]):
        y, x = divmod(cell, width)
        if logits[cell] > 0 and all((x - a) ** 2 + (y - b) ** 2 > limit for a, b in kept):
            kept.append([x, y])
    return kept[:most]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
@pytest.mark.parametrize(("height", "width", "most"), [(3, 5, 20), (25, 44, 30)])
def test_circle_nms_with_tied_scores_and_distances_on_the_limit(height, width, most, dtype, device):
    limits = [0.0, 2.0, 100.0]
    logits = torch.randint(-1, 4, (2, 3, 1, height, width)).to(dtype)
    picks = torch.arange(height * width).expand(2, 3, -1)
    tensors = (x.to(device) for x in (logits, picks, logits.new_zeros(*picks.shape, 8)))
    boxes, _, labels, count = ops._detect_centers(
        *tensors, [1, 1, 1], [0.0, 0.0, 1.0, 1.0], EVERYWHERE, 0.5, 0.2, limits, most
    )
    for image, tasks in enumerate(logits.flatten(2).tolist()):
        kept = [kept_by_distance(x, width, y, most) for x, y in zip(tasks, limits, strict=True)]
        assert boxes[image, : count[image], :2].tolist() == [x for task in kept for x in task]
        expected = [label for label, task in enumerate(kept) for _ in task]
        assert labels[image].tolist() == expected + [-1] * (3 * most - len(expected))


@pytest.mark.kernels
@pytest.mark.parametrize("min_radius", [None, [0.0, 0.0]])
def test_only_a_tasks_own_classes_and_pixels_give_boxes(min_radius, device):
    picks = torch.tensor([-1, 1, 4, 8, 2**40], device=device).expand(1, 2, -1)
    heatmaps, values = torch.zeros(1, 2, 2, 2, 2, device=device), picks.new_zeros(1, 2, 5, 8)
    options = [0.0, 0.0, 5.0, 7.0], EVERYWHERE, -1.0, 0.2, min_radius, 2
    boxes, _, labels, count = ops._detect_centers(heatmaps, picks, values.float(), [1, 2], *options)
    assert (labels.tolist(), count.tolist()) == ([[0, 2, 1, -1]], [3])
    assert boxes[0, :, :2].tolist() == [[0, 7], [0, 0], [0, 7], [0, 0]]


def test_bad_arguments():
    features, picks = torch.zeros(1, 4, 2, 2), torch.zeros(1, 2, 5, dtype=torch.int64)
    weights = branch_weights(2, 4, 3, [2, 1])
    for message, sizes in [("first_weight must have", [3]), ("sizes must add up", [40, 40])]:
        with pytest.raises(ValueError, match=f"_center_branches: {message}"):
            ops._center_branches(features, picks, 1, *weights, sizes)
    for message, columns, task_sizes, min_radius in [
        (r"heatmaps must have shape \(B, 2, 3, H, W\)", 8, [1, 3], None),
        ("values must have 8 or more", 7, [1, 2], None),
        ("min_radius must be None or have a value for each task", 8, [1, 2], [1.0]),
    ]:
        tensors = torch.zeros(1, 2, 2, 2, 2), picks, torch.zeros(1, 2, 5, columns)
        with pytest.raises(ValueError, match=f"_detect_centers: {message}"):
            ops._detect_centers(*tensors, task_sizes, [1.0] * 4, EVERYWHERE, 0, 0, min_radius, 1)
