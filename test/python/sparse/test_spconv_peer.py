"""Values and gradients against spconv's own CPU wheel, from its checkpoints."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sceneops.compat import spconv
from sparse.networks import SHAPE, UNet, backbone, cloud
from support.compare import assert_all, assert_identical, assert_near
from support.lidar import kitti_sweep
from support.runner import slow

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")  # spconv's `dense`.


@pytest.fixture
def original(monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library = pytest.importorskip("spconv.pytorch")
        pytest.importorskip("spconv.pytorch.utils")
    # Its backward pass asks for a CUDA stream, even on the CPU.
    monkeypatch.setattr(library.ops, "get_current_stream", lambda: 0)
    return library


def results(model, run, features):
    """The output and every gradient, for a loss that does not depend on the order of the sites."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.eval()  # Not the whole model: spconv then refuses a bias on the CPU.
    features = features.detach().requires_grad_()
    output = run(model, features)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, [features, *model.parameters()], weights.to(output))


def both_results(original, build, features, sites, shape, batch_size):
    def run_with(library):
        def run(model, features):
            indices = sites.to(features.device)
            return model(library.SparseConvTensor(features, indices, shape, batch_size)).dense()

        return run

    theirs, ours = build(original), build(spconv).to(features.device)
    ours.load_state_dict(theirs.state_dict())
    expected = results(theirs, run_with(original), features.cpu())
    return results(ours, run_with(spconv), features), expected


LAYERS = {
    "submanifold": lambda s: [s.SubMConv3d(3, 5, (1, 3, 5), 2, 1, (1, 2, 1))],
    "strided": lambda s: [s.SparseConv3d(3, 5, (3, 2, 4), (1, 2, 3), (0, 1, 2))],
    "dilated": lambda s: [s.SparseConv3d(3, 5, 3, 1, 1, 2, bias=False)],
    "one tap": lambda s: [s.SubMConv3d(3, 5, 1), s.SparseConv3d(5, 4, 1)],
    "one strided tap": lambda s: [s.SparseConv3d(3, 5, 1, 2)],
    "one tap and back": lambda s: [
        s.SparseConv3d(3, 5, 1, indice_key="a"),
        s.SparseInverseConv3d(5, 2, 1, "a"),
    ],
    "pooled and back": lambda s: [
        nn.Sigmoid(),  # On the CPU, spconv's maximum is never below 0.
        s.SparseMaxPool3d(3, 2, 1, indice_key="a"),
        s.SparseInverseConv3d(3, 2, 3, "a"),
    ],
    "2-D": lambda s: [
        s.SubMConv2d(3, 4, (3, 5)),
        s.SparseConv2d(4, 5, 2, 2, indice_key="a"),
        s.SparseInverseConv2d(5, 2, 2, "a"),
        nn.Sigmoid(),
        s.SparseMaxPool2d(2),
    ],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, original, device):
    def build(library):
        return library.SparseSequential(*LAYERS[name](library))

    shape = SHAPE[1:] if name == "2-D" else SHAPE
    assert_all(assert_near, *both_results(original, build, *cloud(70, device, shape), shape, 2))


def test_a_unet_and_its_checkpoint_in_the_other_direction(original, device):
    def run(model, features):
        return torch.cat([x.flatten() for x in model(features, sites.to(features.device))])

    (features, sites), ours, theirs = cloud(70, device), UNet(spconv).to(device), UNet(original)
    theirs.load_state_dict(ours.state_dict())
    assert_all(assert_near, results(ours, run, features), results(theirs, run, features.cpu()))


def test_a_seed_gives_the_same_weights(original):
    def weights(library):
        torch.manual_seed(0)
        return list(library.SparseConv3d(3, 5, (3, 1, 2)).parameters())

    assert_all(assert_near, weights(spconv), weights(original))


def test_point_to_voxel(original, device):
    arguments = [0.1, 0.2, 0.3], [0, -1, -1, 1.04, 1, 0.7], 4, 150, 2
    theirs, ours = original.utils.PointToVoxel(*arguments), spconv.PointToVoxel(*arguments)
    points = torch.randn(2000, 4)
    actual = ours.generate_voxel_with_id(points.to(device))
    assert_identical(actual, theirs.generate_voxel_with_id(points))
    for name in ("grid_size", "vsize", "coors_range"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))


def nuscenes_sweeps(data_dir):
    """Ten copies of one sweep, as if the car had moved."""
    sweep = torch.from_numpy(np.fromfile(data_dir / "points/nuscenes_sweep.bin", np.float32))
    points = sweep.view(-1, 5).repeat(10, 1, 1)
    points[..., 1] += 0.4 * torch.arange(10)[:, None]
    points[..., :3] += 0.02 * torch.randn_like(points[..., :3])
    return points.view(-1, 5)


@slow
@pytest.mark.parametrize("name", ["SECOND", "CenterPoint"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_backbones_on_real_sweeps(name, dtype, original, data_dir, device):
    if name == "SECOND":
        points = kitti_sweep(data_dir, "kitti_000008")
        arguments = [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 4, 40_000, 5
    else:
        points = nuscenes_sweeps(data_dir)
        arguments = [0.075, 0.075, 0.2], [-54, -54, -5, 54, 54, 3], 5, 160_000, 10
    generator = spconv.PointToVoxel(*arguments)
    voxels, cells, counts = generator(points.to(device))
    assert_identical([voxels, cells, counts], original.utils.PointToVoxel(*arguments)(points))

    def build(library):
        return backbone(library, points.size(1), is_residual=name == "CenterPoint").to(dtype)

    depth, height, width = generator.grid_size
    features = (voxels.sum(1) / counts[:, None]).to(dtype)
    inputs = features, F.pad(cells, (1, 0)), [depth + 1, height, width], 1
    actual, expected = both_results(original, build, *inputs)
    assert_near(actual[0], expected[0])
    # In float32, a few of the millions of ReLUs round to the other side of 0 and block a gradient.
    if dtype == torch.float64:
        for ours, theirs in zip(actual[1:], expected[1:], strict=True):
            assert (ours.cpu() - theirs).norm() < 1e-12 * theirs.norm()
