"""SECOND and CenterPoint at a tiny range, against a plain statement of mmdetection3d's models."""

import copy
import functools
import math

import pytest
import torch
from sceneops.models import SECOND, CenterPoint, load_checkpoint, read_checkpoint
from sceneops.models.voxelnet.encoders import SparseEncoder

from sceneops.export.optimize import optimize
from support import lidar
from support import voxelnet_oracle as oracle

pytestmark = pytest.mark.usefixtures("no_tf32")
either_model = pytest.mark.parametrize("cls", [SECOND, CenterPoint])
COLUMNS = {SECOND: 4, CenterPoint: 5}
SIZE, RANGE = lidar.SMALL_VOXELS.values()
MAX_POINTS, MAX_VOXELS = 2, 300


@functools.cache
def shared_model(cls):
    limits = {"max_points": MAX_POINTS, "max_voxels": MAX_VOXELS}
    return lidar.seeded_voxel_model(cls, **limits, **lidar.SMALL_VOXELS)


def new_model(cls, device="cpu"):
    return copy.deepcopy(shared_model(cls)).to(device)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False)


def flat(maps):
    return [x for task in maps for x in task.values()] if isinstance(maps, list) else list(maps)


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize(
    ("cls", "plain_maps"), [(SECOND, oracle.second_maps), (CenterPoint, oracle.centerpoint_maps)]
)
def test_head_maps(cls, plain_maps, device):
    points = lidar.small_cloud(800, COLUMNS[cls])
    weights = oracle.Weights(shared_model(cls).state_dict())
    grid, mask = oracle.voxel_grid(points, SIZE, RANGE, MAX_POINTS, MAX_VOXELS)
    assert mask.sum() == MAX_VOXELS
    expected = plain_maps(weights, grid, mask)
    assert not weights.unread
    assert_close(new_model(cls, device).head_maps(points.to(device)), expected)


@either_model
@pytest.mark.usefixtures("no_grad")
def test_channels_last(cls, device):
    model, points = new_model(cls, device), lidar.small_cloud(800, COLUMNS[cls]).to(device)
    expected, parameters = model.head_maps(points), list(model.parameters())
    model.to(memory_format=torch.channels_last)
    assert all(x is y for x, y in zip(model.parameters(), parameters, strict=True))
    for x in parameters:
        layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
        assert x.is_contiguous(memory_format=layout)
    assert_close(model.head_maps(points), expected)
    assert_close(optimize(model).head_maps(points), expected)
    assert_close(model(points), new_model(cls, device)(points))


@pytest.mark.parametrize(("cls", "count"), [(SECOND, 5_325_576), (CenterPoint, 8_938_262)])
def test_the_default_model_has_mmdetection3ds_size(cls, count):
    with torch.device("meta"):
        assert sum(x.numel() for x in cls().parameters()) == count


def test_seconds_outer_anchors_stand_on_the_edges_of_the_range(device):
    with torch.device("meta"):
        model = SECOND(classes=["Car"], max_detections=2)
    logits, deltas, directions = (torch.zeros(1, x, 200, 176, device=device) for x in (2, 14, 4))
    logits -= 9
    logits[0, 0, 0, 0], logits[0, 1, -1, -1] = math.log(3), 0
    model.head_maps = lambda _: (logits, deltas, directions)
    boxes, scores, labels, count = model(None)
    car = [-1.78, 3.9, 1.6, 1.56]
    assert_close(boxes, torch.tensor([[[0, -40, *car, 0], [70.4, 40, *car, 1.57]]]))
    assert_close(scores, torch.tensor([[0.75, 0.5]]))
    assert (labels.tolist(), count.tolist()) == ([[0, 0]], [2])


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("velocity", "candidates", "threshold", "most", "min_radius"),
    [
        (True, 20, 0.1, 20, None),
        (False, 60, 0.1, 4, None),
        (True, 60, 0.6, 9, [4, 0, 0.85]),
        (True, 20, 1.0, 5, None),
    ],
)
def test_centerpoints_selection(velocity, candidates, threshold, most, min_radius, device):
    bounds = [0.0, -2.0, -1.5, 5.5, 3.0, 1.0]
    with torch.device("meta"):
        model = CenterPoint(
            classes=[["a", "b"], "c", ["d", "e"]],
            velocity=velocity,
            center_range=bounds,
            candidates=candidates,
            score_threshold=threshold,
            min_radius=min_radius,
            max_per_task=most,
            **lidar.SMALL_VOXELS,
        )
    tasks = [
        {name: torch.randn(2, x[-1].out_channels, 4, 6) for name, x in head.named_children()}
        for head in model.pts_bbox_head.task_heads
    ]
    model.head_maps = lambda _: [{k: x.to(device) for k, x in task.items()} for task in tasks]
    assert tuple("abcde") == model.CLASSES
    for cloud, (boxes, scores, labels, count) in enumerate(zip(*model(None), strict=True)):
        maps = [{name: x[cloud] for name, x in task.items()} for task in tasks]
        options = bounds, candidates, threshold, most, min_radius
        expected = oracle.centerpoint_rows(maps, [1.0, 1.28], RANGE, *options)
        assert count == len(expected)
        assert bool(expected) == (threshold < 1)
        expected += [[0.0] * (10 if velocity else 8) + [-1]] * (3 * most - len(expected))
        assert_close(
            torch.cat([boxes, scores[:, None], labels[:, None]], 1), torch.tensor(expected)
        )


@pytest.mark.usefixtures("no_grad")
@either_model
def test_a_padded_batch_gives_each_clouds_own_maps_without_its_bad_points(cls, device):
    model = new_model(cls, device)
    clouds = [lidar.small_cloud(n, COLUMNS[cls]).to(device) for n in (300, 0, 100)]
    batch = torch.nn.utils.rnn.pad_sequence(clouds, batch_first=True, padding_value=math.nan)
    batch[2, 100:200] = clouds[0][:100]
    batch[2, 100:200, -1] = math.inf
    alone = zip(*(flat(model.head_maps(cloud)) for cloud in clouds), strict=True)
    assert_close(flat(model.head_maps(batch)), [torch.cat(maps) for maps in alone])


@either_model
def test_training_reaches_every_parameter(cls, device):
    model = new_model(cls, device).train()
    points = lidar.small_cloud(400, COLUMNS[cls]).view(2, 200, -1).to(device)
    sum(x.square().mean() for x in flat(model.head_maps(points))).backward()
    assert all(0 < x.grad.abs().sum() < math.inf for x in model.parameters())
    assert all(x == 1 for name, x in model.named_buffers() if name.endswith("tracked"))


@either_model
def test_low_precision_networks_give_float32_boxes(cls, device):
    model, points = new_model(cls, device), lidar.small_cloud(200, COLUMNS[cls]).to(device)
    expected = model(points)[1].amax()
    with torch.autocast(device, torch.bfloat16):
        autocast = model(points)
    for boxes, scores, _, _ in (autocast, model.bfloat16()(points)):
        assert boxes.dtype == scores.dtype == torch.float32
        assert scores.amax().item() == pytest.approx(expected.item(), abs=0.05)


@pytest.mark.parametrize("layers", [24, 39, 40, 56])
def test_the_height_decides_the_channels(layers):
    encoder = SparseEncoder(3, [16, 16, layers], is_residual=False).eval()
    maps = encoder(torch.ones(1, 3), torch.zeros(1, 4, dtype=torch.int32), 1)
    assert maps.shape == (1, encoder.out_channels, 2, 2)


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (1, 2, 3, 4, 0), (1, 2, 3, 0, 4)])
def test_weights_load_in_each_layout_of_spconv(order):
    trained, model = (SparseEncoder(16, [16, 16, 40], is_residual=False) for _ in range(2))
    state = {k: x.permute(order) if x.dim() == 5 else x for k, x in trained.state_dict().items()}
    model.load_state_dict(state)
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)


@either_model
def test_a_checkpoint_of_mmdetection3d_loads(cls, tmp_path):
    expected = shared_model(cls).state_dict()
    state = {k: x.permute(1, 2, 3, 4, 0) if x.dim() == 5 else x for k, x in expected.items()}
    torch.save({"meta": {"epoch": 20}, "state_dict": state}, path := tmp_path / "epoch_20.pth")
    assert read_checkpoint(path).keys() == state.keys()
    with torch.device("meta"):
        model = cls()
    actual = load_checkpoint(model.to_empty(device="cpu"), path).state_dict()
    assert all(actual[key].equal(x) for key, x in expected.items())


def test_bad_arguments():
    with pytest.raises(TypeError, match="SECOND: points must be one tensor"):
        SECOND()([torch.zeros(5, 4), torch.zeros(7, 4)])
    for cls, message, options in [
        (SECOND, "a multiple of 16 voxels", {"point_range": [0, 0, -3, 1.2, 1.6, 1]}),
        (SECOND, "at least 24 along z", {"voxel_size": [0.05, 0.05, 0.2]}),
        (SECOND, "max_voxels to be positive", {"max_voxels": -1}),
        (SECOND, "anchors for the class 'Van'", {"classes": ["Van"]}),
        (SECOND, "max_detections from 1 to 1 times", {"classes": ["Car"], "max_detections": 101}),
        (CenterPoint, "point_columns of 3 or more", {"point_columns": 2}),
        (CenterPoint, "one or more tasks", {"classes": "car"}),
        (CenterPoint, "one or more class names", {"classes": [["car"], []]}),
        (CenterPoint, "at most 128 tasks", {"classes": ["car"] * 129}),
        (CenterPoint, "center_range to be the low", {"center_range": [0, 0, 1, 1]}),
        (CenterPoint, "max_per_task from 1 to candidates", {"candidates": 50}),
        (CenterPoint, "for each of the 6 tasks", {"min_radius": [1]}),
    ]:
        with pytest.raises(ValueError, match=f"^{cls.__name__}: expected .*{message}"):
            cls(**options)
    with pytest.raises(ValueError, match=r"^CenterPoint: .* \(B, N, 5\).* got \[9, 4\]"):
        shared_model(CenterPoint)(torch.zeros(9, 4))
