"""PointPillars against a plain statement of mmdetection3d's model."""

import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import PointPillars
from sceneops.models.pointpillars import boxes, encoders
from sceneops.models.pointpillars.network import KITTI_RANGE
from sceneops.models.pointpillars.options import CLASSES, ROTATIONS, anchor_table

import sceneops
from sceneops.export.optimize import optimize
from support import lidar
from support.compare import assert_exact
from voxel import oracle

NORM_KEYS = ("weight", "bias", "running_mean", "running_var")


def detect(maps, *options):
    return boxes.detect(maps, anchor_table("", CLASSES, None, ROTATIONS), 3, *options)


def mmdetection3d_shapes(dynamic):
    shapes = {}

    def add(layer, shape, norm, channels):
        shapes[f"{layer}.weight"] = shape
        shapes.update({f"{norm}.{key}": (channels,) for key in NORM_KEYS})
        shapes[f"{norm}.num_batches_tracked"] = ()

    linear, norm = ("0", "1") if dynamic else ("linear", "norm")
    add(f"voxel_encoder.pfn_layers.0.{linear}", (64, 10), f"voxel_encoder.pfn_layers.0.{norm}", 64)
    for i, (inputs, width, depth) in enumerate([(64, 64, 4), (64, 128, 6), (128, 256, 6)]):
        for j in range(0, 3 * depth, 3):
            shape = width, width if j else inputs, 3, 3
            add(f"backbone.blocks.{i}.{j}", shape, f"backbone.blocks.{i}.{j + 1}", width)
        add(f"neck.deblocks.{i}.0", (width, 128, 2**i, 2**i), f"neck.deblocks.{i}.1", 128)
    for name, channels in [("cls", 18), ("reg", 42), ("dir_cls", 12)]:
        shapes[f"bbox_head.conv_{name}.weight"] = channels, 384, 1, 1
        shapes[f"bbox_head.conv_{name}.bias"] = (channels,)
    return shapes


def activate(x, state, norm):
    weight, bias, mean, variance = (state[f"{norm}.{key}"] for key in NORM_KEYS)
    return F.batch_norm(x, mean, variance, weight, bias, eps=1e-3).relu()


def plain_canvas(points, state, dynamic, legacy, max_points):
    size, extent = lidar.SMALL["voxel_size"], lidar.SMALL["point_range"]
    limit = len(points) if dynamic else max_points
    voxels, cells, counts, _ = oracle.voxelize(points, size, extent, limit, 10**9)
    linear, norm = ("0", "1") if dynamic else ("linear", "norm")
    canvas = torch.zeros(1, 64, *lidar.SMALL_CANVAS)
    for slots, cell, count in zip(voxels, cells, counts, strict=True):
        xyz, reflectance = slots[:count, :3], slots[:count, 3:]
        offset = xyz - ((cell.flip(0) + 0.5) * torch.tensor(size) + torch.tensor(extent[:3]))
        first = offset if legacy and not dynamic else xyz
        rows = torch.cat([first, reflectance, xyz - xyz.mean(0), offset], 1)
        rows = rows if dynamic else F.pad(rows, (0, 0, 0, max_points - count))
        features = rows @ state[f"voxel_encoder.pfn_layers.0.{linear}.weight"].T
        features = activate(features, state, f"voxel_encoder.pfn_layers.0.{norm}")
        canvas[0, :, cell[1], cell[2]] = features.amax(0)
    return canvas


def plain_maps(x, state):
    parts = []
    for i, depth in enumerate([4, 6, 6]):
        for j in range(0, 3 * depth, 3):
            x = F.conv2d(x, state[f"backbone.blocks.{i}.{j}.weight"], None, 1 if j else 2, 1)
            x = activate(x, state, f"backbone.blocks.{i}.{j + 1}")
        grown = F.conv_transpose2d(x, state[f"neck.deblocks.{i}.0.weight"], stride=2**i)
        parts.append(activate(grown, state, f"neck.deblocks.{i}.1"))
    names = [f"bbox_head.conv_{name}" for name in ("cls", "reg", "dir_cls")]
    return [F.conv2d(torch.cat(parts, 1), state[f"{n}.weight"], state[f"{n}.bias"]) for n in names]


def plain_box(index, maps, low):
    (row, column), a = divmod(index // 6, maps[0].size(2)), index % 6
    t = maps[1][7 * a : 7 * a + 7, row, column].tolist()
    *sizes, bottom = [(0.8, 0.6, 1.73, -0.6), (1.76, 0.6, 1.73, -0.6), (3.9, 1.6, 1.56, -1.78)][
        a // 2
    ]
    q = math.hypot(*sizes[:2])
    dx, dy, dz = (size * math.exp(delta) for size, delta in zip(sizes, t[3:6], strict=True))
    x, y = low[0] + 0.32 * (column + 0.5) + t[0] * q, low[1] + 0.32 * (row + 0.5) + t[1] * q
    v = 1.57 * (a % 2) + t[6] + math.pi / 2
    direction = int(maps[2][2 * a : 2 * a + 2, row, column].argmax())
    yaw = v - math.pi * math.floor(v / math.pi) - math.pi / 2 + math.pi * direction
    return [x, y, bottom + sizes[2] / 2 + t[2] * sizes[2] - dz / 2, dx, dy, dz, yaw]


def plain_detections(maps, low, score_threshold, limit):
    scores = maps[0].permute(1, 2, 0).reshape(-1, 3).sigmoid()
    best = scores.amax(1).topk(100)[1]
    decoded = torch.tensor([plain_box(index, maps, low) for index in best.tolist()])
    found = []
    for label in range(3):
        passing = scores[best, label] > score_threshold
        some, some_scores = decoded[passing], scores[best, label][passing]
        kept = sceneops.nms_rotated(some[:, [0, 1, 3, 4, 6]], some_scores, 0.01)
        found += [[*some[i].tolist(), some_scores[i].item(), label] for i in kept]
    if len(found) > limit:
        found = sorted(found, key=lambda row: -row[7])[:limit]
    return torch.tensor(found).view(-1, 9)


@pytest.mark.parametrize("dynamic", [False, True])
def test_loads_mmdetection3ds_layout(dynamic):
    model = PointPillars(dynamic)
    model.load_state_dict({k: torch.ones(v) for k, v in mmdetection3d_shapes(dynamic).items()})
    assert sum(parameter.numel() for parameter in model.parameters()) == 4_834_888


@pytest.mark.parametrize(("legacy", "first"), [(False, [1, 0, 0]), (True, [-0.5] * 3)])
def test_worked_example_of_decoration(legacy, first):
    voxels = torch.tensor([[[1.5, 0.5, 0.5, 10], [1, 0, 0, 14], [0, 0, 0, 0]]])
    before = voxels.clone()
    centres = encoders.cell_centres(torch.tensor([[0, 0, 1]]), voxels, [1.0] * 3, [0.0] * 6)
    decorated = encoders.decorate_pillars(voxels, torch.tensor([2]), centres, legacy)
    assert decorated[0, 1:].tolist() == [[*first, 14, *[-0.25] * 3, *[-0.5] * 3], [0] * 10]
    assert_exact(voxels, before)


def test_worked_example_of_decoding(device):
    logits, deltas, directions = (torch.zeros(1, x, 248, 216) for x in (18, 42, 12))
    logits -= 9
    logits[0, 0, 0, 0], logits[0, 17, -1, -1], directions[0, 11, -1, -1] = 0, math.log(3), 1
    deltas[0, :7, 0, 0] = torch.tensor([1, -1, 0, math.log(2), 0, math.log(2), 2])
    maps = logits.to(device), deltas.to(device), directions.to(device)
    found, scores, labels, count = detect(maps, list(KITTI_RANGE), 100, 0.1, 0.01, 2)
    first = [1.16, -40.52, -1.465, 1.6, 0.6, 3.46, 2 - math.pi]
    last = [68.96, 39.52, -1.78, 3.9, 1.6, 1.56, 1.57 + math.pi]
    torch.testing.assert_close(found.cpu(), torch.tensor([[first, last]]))
    torch.testing.assert_close(scores.cpu(), torch.tensor([[0.5, 0.75]]))
    assert (labels.tolist(), count.tolist()) == ([[0, 2]], [2])


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize(("dynamic", "legacy"), [(False, True), (False, False), (True, True)])
def test_head_maps(dynamic, legacy, device):
    model = lidar.seeded_model(dynamic, legacy=legacy, max_points=4, **lidar.SMALL)
    points, state = lidar.small_cloud(2000), model.state_dict()
    expected = plain_maps(plain_canvas(points, state, dynamic, legacy, 4), state)
    for needs_gradient in (False, True):
        with torch.set_grad_enabled(needs_gradient):
            actual = model.to(device).head_maps(points.to(device))
        assert all(x.is_contiguous() for x in actual)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False)
    actual[0].sum().backward()
    assert all(x.grad.any() for x in model.voxel_encoder.parameters())


@pytest.mark.kernels
@pytest.mark.parametrize(("threshold", "limit"), [(0.1, 50), (0.1, 300), (0.6, 300), (1.0, 50)])
def test_selection(threshold, limit, device):
    extent = [2.0, -5.0, -3.0, 2 + 0.32 * 40, -5 + 0.32 * 30, 1.0]
    maps = 2 * torch.randn(2, 18, 30, 40) - 3, torch.randn(2, 42, 30, 40) / 2
    maps = (*maps, torch.randn(2, 12, 30, 40))
    results = detect(tuple(x.to(device) for x in maps), extent, 100, threshold, 0.01, limit)
    for cloud, (found, scores, labels, count) in enumerate(zip(*results, strict=True)):
        expected = plain_detections([x[cloud] for x in maps], extent, threshold, limit)
        rows = torch.cat([found, scores[:, None], labels[:, None]], 1).cpu()
        torch.testing.assert_close(rows[:count], expected, rtol=0, atol=1e-4)
        assert rows[count:].tolist() == [[0] * 8 + [-1]] * (limit - len(expected))


@pytest.mark.kernels
def test_the_order_changes_only_if_a_detection_is_cut(device):
    extent = [0.0, 0.0, -3.0, 0.32 * 40, 0.32 * 30, 1.0]
    maps = tuple(torch.randn(1, x, 30, 40, device=device) / 2 for x in (18, 42, 12))
    total = detect(maps, extent, 100, 0.1, 0.01, 300)[3].item()
    labels = detect(maps, extent, 100, 0.1, 0.01, total)[2][0].tolist()
    assert labels == sorted(labels)
    scores = detect(maps, extent, 100, 0.1, 0.01, total - 1)[1][0].tolist()
    assert scores == sorted(scores, reverse=True)


@pytest.mark.kernels
def test_fewer_anchors_than_candidates_and_logits_of_nan(device):
    maps = tuple(torch.zeros(2, x, 1, 1, device=device) for x in (18, 42, 12))
    maps[0][1] = math.nan
    found, _, _, count = detect(maps, list(KITTI_RANGE), 100, -1.0, 1.0, 50)
    assert count.tolist() == [18, 0]
    assert found.isfinite().all()


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_batch_padded_with_nan_gives_each_clouds_own_maps(dynamic, device):
    model = lidar.seeded_model(dynamic, max_pillars=300, **lidar.SMALL).to(device)
    clouds = [lidar.small_cloud(n).to(device) for n in (900, 0, 200)]
    batch = torch.nn.utils.rnn.pad_sequence(clouds, batch_first=True, padding_value=math.nan)
    expected = [torch.cat(maps) for maps in zip(*map(model.head_maps, clouds), strict=True)]
    torch.testing.assert_close(model.head_maps(batch), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_reaches_every_parameter_and_ignores_invalid_points(dynamic, device):
    points = lidar.small_cloud(500).to(device)
    spoilt = torch.cat(
        [points, points.new_tensor([[1, 0, 0.99999994, 0], [math.nan] * 4, [1, 0, 0, math.nan]])]
    )
    statistics = []
    for cloud in (points, spoilt):
        model = lidar.seeded_model(dynamic, **lidar.SMALL).to(device).train()
        sum(maps.square().mean() for maps in model.head_maps(cloud)).backward()
        assert all(0 < p.grad.abs().sum() < math.inf for p in model.parameters())
        statistics.append(list(model.voxel_encoder.buffers()))
    torch.testing.assert_close(*statistics)


@pytest.mark.parametrize("dynamic", [False, True])
def test_low_precision_networks_give_float32_boxes(dynamic, device):
    model = lidar.seeded_model(dynamic, **lidar.SMALL).to(device)
    points = lidar.small_cloud(500).to(device)
    expected = model(points)[1].amax()
    with torch.autocast(device, torch.bfloat16):
        autocast = model(points)
    for found, scores, _, _ in (autocast, model.bfloat16()(points)):
        assert found.dtype == scores.dtype == torch.float32
        assert scores.amax().item() == pytest.approx(expected.item(), abs=0.05)


@pytest.mark.parametrize("is_training", [False, True])
def test_the_encoders_norm_is_batch_norm(is_training):
    ours, theirs = encoders.RowNorm(), torch.nn.BatchNorm1d(64, 1e-3, 0.01)
    for tensor in (ours.weight, ours.bias, ours.running_mean, ours.running_var):
        torch.nn.init.uniform_(tensor, 0.5, 2)
    theirs.load_state_dict(ours.state_dict())
    rows = torch.randn(50, 64)
    torch.testing.assert_close(ours.train(is_training)(rows), theirs.train(is_training)(rows))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize(("dynamic", "columns"), [(False, 5), (True, 3)])
def test_other_classes_anchors_and_columns(dynamic, columns, device):
    options = {"classes": ["van", "dog"], "anchors": [[5, 2, 2.5, -1]], "rotations": [0.3]}
    model = lidar.seeded_model(dynamic, point_columns=columns, **options, **lidar.SMALL).to(device)
    points = lidar.small_cloud(500, columns).to(device)
    points[0, -1] = math.inf
    by_layers = model.head_maps(points)
    assert [x.size(1) for x in by_layers] == [2, 7, 2]
    with torch.no_grad():
        served = optimize(model)
        assert type(served).__name__ == "ServedAnchorDetector"
        for network in (model, served):
            torch.testing.assert_close(network.head_maps(points), by_layers, rtol=1e-4, atol=1e-4)
        for x in model.bbox_head.conv_reg.parameters():
            x.zero_()
        for network in (model, optimize(model)):
            found, _, labels, count = (x[0] for x in network(points))
            assert {model.CLASSES[label] for label in labels[:count]} == {"van", "dog"}
            torch.testing.assert_close(found[0, 2:6].tolist(), [-1.0, 5.0, 2.0, 2.5])
            assert found[0, 6].item() % math.pi == pytest.approx(0.3, abs=1e-5)


def test_a_pickle_without_the_options_has_kittis():
    model, points = lidar.seeded_model(False, **lidar.SMALL), lidar.small_cloud(300)
    expected = model(points)
    del model.anchors, model.class_count, model.point_columns
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(points), expected, rtol=0, atol=0)


def test_bad_arguments():
    for message, options in [
        ("a multiple of 8 pillars", {"point_range": [0, 0, -3, 1, 1, 1]}),
        ("one along z", {"voxel_size": [0.16, 0.16, 1]}),
        ("pass dynamic=True", {"max_points": -1}),
        ("max_detections from 1", {"candidates": 0}),
        ("one or more class names", {"classes": "Car"}),
        ("anchors for the class 'Van'", {"classes": ["Car", "Van"]}),
        ("rows of positive dx, dy, dz", {"anchors": [3.9, 1.6, 1.56, -1.78]}),
        ("rows of positive dx, dy, dz", {"anchors": [[-1.78, 3.9, 1.6, 1.56]]}),
        ("1 to 64 anchors for each cell", {"rotations": range(22)}),
        ("finite anchors and rotations", {"rotations": [math.nan]}),
        ("point_columns of 3 or more", {"point_columns": 2}),
    ]:
        with pytest.raises(ValueError, match=message):
            PointPillars(**options)
    with pytest.raises(ValueError, match=r"shape \(N, 4\) or \(B, N, 4\).* got \[9, 5\]"):
        PointPillars()(torch.zeros(9, 5))
