"""`sceneops.compat.install`, whose modules are removed again after each test."""

import importlib
import importlib.util
import pickle
import subprocess
import sys
import types

import pytest
import torch
import torch.nn.functional as F

import sceneops
from sceneops.compat import _install, _stand_ins, install, mmcv, pointnet2, raft, spconv


@pytest.fixture(autouse=True)
def _without_the_originals(monkeypatch):
    def is_replaced(name):
        return name.partition(".")[0] in _install._INSTALLERS

    for name in list(filter(is_replaced, sys.modules)):
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    for name in list(filter(is_replaced, sys.modules)):
        del sys.modules[name]


@pytest.fixture
def without_mmcv(monkeypatch):
    monkeypatch.setattr(_install.importlib.util, "find_spec", lambda name: None)


def installed(module):
    install(module.partition(".")[0])
    return importlib.import_module(module)


@pytest.mark.parametrize(
    ("module", "name", "ours"),
    [
        ("spconv.pytorch", "SubMConv3d", spconv.SubMConv3d),
        ("spconv.pytorch.conv", "SparseConvolution", spconv.conv.SparseConvolution),
        ("spconv.pytorch.utils", "PointToVoxel", spconv.PointToVoxel),
        ("spconv.core", "ConvAlgo", spconv.ConvAlgo),
        ("pointnet2_ops.pointnet2_utils", "ball_query", pointnet2.ball_query),
        ("pointnet2_ops.pointnet2_modules", "PointnetSAModule", pointnet2.PointnetSAModule),
        ("spatial_correlation_sampler", "spatial_correlation_sample", sceneops.correlation),
        ("chamfer3D.dist_chamfer_3D", "chamfer_3DDist", sceneops.chamfer_3DDist),
        ("chamfer5D.dist_chamfer_5D", "chamfer_5DDist", sceneops.chamfer_5DDist),
        ("ash", "HashSet", sceneops.HashSet),
        ("ash.grid", "BoundedSparseDenseGrid", sceneops.BoundedSparseDenseGrid),
        ("mmcv.ops", "nms", mmcv.nms),
        ("mmcv.ops.nms", "batched_nms", mmcv.batched_nms),
    ],
)
@pytest.mark.usefixtures("without_mmcv")
def test_the_originals_names(module, name, ours):
    assert getattr(installed(module), name) is ours


def test_a_missing_name_imports_and_raises_when_used():
    install("spconv")
    import spconv.pytorch.functional as functional
    from spconv.pytorch import SparseConv4d

    class Derived(torch.nn.Module, SparseConv4d):
        pass

    assert not isinstance(torch.nn.ReLU(), SparseConv4d)
    for use in (SparseConv4d, Derived):
        with pytest.raises(NotImplementedError, match=r"spconv\.pytorch\.SparseConv4d"):
            use(1, 2, 3)
    with pytest.raises(NotImplementedError, match=r"functional\.SparseConvFunction\.apply"):
        functional.SparseConvFunction.apply()
    with pytest.raises(NotImplementedError, match="CPU_ONLY_BUILD"):
        bool(installed("spconv.constants").CPU_ONLY_BUILD)
    with pytest.raises(ImportError):  # It would pass for spconv 1.
        from spconv.utils import VoxelGenerator  # noqa: F401


def test_an_imported_original_is_not_shadowed_and_nothing_changes():
    real = sys.modules["spconv"] = types.ModuleType("spconv")
    with pytest.raises(ImportError, match="will not shadow <module 'spconv'"):
        install("ash", "spconv")
    assert sys.modules["spconv"] is real
    assert "ash" not in sys.modules


@pytest.mark.parametrize("names", [(), ("ash", "mmdet"), (["ash"],)])
def test_unknown_names(names):
    with pytest.raises(ValueError, match="install takes some of mmcv, spconv"):
        install(*names)
    assert "ash" not in sys.modules


def test_a_second_call_changes_nothing():
    first = installed("spconv")
    assert installed("spconv") is first
    assert importlib.util.find_spec("spconv.pytorch") is not None
    assert sys.meta_path.count(_stand_ins._FINDER) == 1


def test_a_pickle_of_the_originals_class_opens():
    install("spconv")
    assert pickle.loads(b"cspconv.pytorch.conv\nSubMConv3d\n.") is spconv.SubMConv3d


def gradients(outputs, inputs):
    grads = [torch.randn_like(x) for x in outputs]
    return grads, list(torch.autograd.grad(outputs, inputs, grads))


def test_the_chamfer_extensions(device):
    x, y = (torch.randn(2, n, 3, device=device, requires_grad=True) for n in (7, 9))
    squared = torch.cdist(x, y).square()
    (dist1, idx1), (dist2, idx2) = squared.min(2), squared.min(1)
    expected = [dist1, dist2, idx1.int(), idx2.int()]
    grads, slopes = gradients(expected[:2], [x, y])

    grnet, groueix = installed("chamfer"), installed("chamfer_3D")
    function = installed("chamfer3D.dist_chamfer_3D").chamfer_3DFunction
    outputs, sums = [torch.zeros_like(x) for x in expected], [torch.zeros_like(x) for x in slopes]
    with torch.no_grad():
        groueix.forward(x, y, *outputs)
        groueix.backward(x, y, *sums, *grads, *outputs[2:])
    for results in (outputs, grnet.forward(x, y), function.apply(x, y)):
        torch.testing.assert_close(results, expected)
    torch.testing.assert_close([sums, grnet.backward(x, y, *outputs[2:], *grads)], [slopes] * 2)


def test_pointnet2s_extension(device):
    extension = installed("pointnet2_ops._ext")
    points = torch.randn(2, 9, 3, device=device)
    features = torch.randn(2, 4, 9, device=device, requires_grad=True)
    squared, idx = extension.three_nn(points[:, :5] + 1, points)
    nearest = torch.cdist(points[:, :5] + 1, points).square().topk(3, largest=False)
    torch.testing.assert_close([squared, idx.long()], list(nearest))
    balls = extension.ball_query(points[:, :5], points, 1.0, 4)
    assert torch.equal(balls, pointnet2.ball_query(1.0, 4, points, points[:, :5]))
    picks = extension.furthest_point_sampling(points, 4)
    for name, arguments in {
        "gather_points": [picks],
        "group_points": [balls],
        "three_interpolate": [idx, squared],
    }.items():
        grads, slopes = gradients([getattr(extension, name)(features, *arguments)], [features])
        slope = getattr(extension, f"{name}_grad")(*grads, *arguments, 9)
        torch.testing.assert_close([slope], slopes)


def test_rafts_extension(device):
    extension = installed("alt_cuda_corr")
    maps = [torch.randn(2, *x, 9, device=device, requires_grad=True) for x in ((4, 5), (3, 6))]
    coords = torch.rand(2, 2, 4, 5, 2, device=device) * 6
    block = raft.CorrBlock(*(x.permute(0, 3, 1, 2) for x in maps), 1, 2)
    expected = [3 * torch.stack([block(x) for x in coords.permute(1, 0, 4, 2, 3)], 1)]
    grads, slopes = gradients(expected, maps)
    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(extension.forward(*maps, coords, 2), expected, **close)
    found = extension.backward(*maps, coords, *grads, 2)
    torch.testing.assert_close(found, [*slopes, coords * 0], **close)


@pytest.mark.parametrize("width", [7, 16])
def test_raft_stereos_extension(width, device):
    extension = installed("corr_sampler")
    volume = torch.randn(2, 3, 4, width, device=device, requires_grad=True)
    coords = torch.rand(2, 1, 3, 4, device=device) * width
    places = coords[..., None] + torch.arange(-2, 3, device=device).view(5, 1, 1, 1)
    shares = (1 - (places - torch.arange(width, device=device)).abs()).clamp(min=0)
    expected = [(shares * volume[:, None]).sum(-1)]
    grads, slopes = gradients(expected, [volume])
    torch.testing.assert_close(extension.forward(volume, coords, 2), expected)
    torch.testing.assert_close(extension.backward(volume, coords, *grads, 2), slopes)


@pytest.mark.usefixtures("without_mmcv")
@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
def test_mmcvs_voxel_extension(reduce, device):
    extension = installed("mmcv._ext")
    points = (torch.rand(40, 4, device=device) * 3).requires_grad_()
    grid = [1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 2.0, 2.0, 2.0]
    coors = points.new_zeros(40, 3).int()
    extension.dynamic_voxelize_forward(points, *map(torch.tensor, grid), coors, NDim=3)
    assert torch.equal(coors, sceneops.voxelize_dynamic(points, *grid))

    outputs, count = [points.new_zeros(9, 2, 4), coors[:9] * 0, coors[:9, 0] * 0], torch.tensor(0)
    extension.hard_voxelize_forward(points, *map(torch.tensor, grid), *outputs, count, 2, 9)
    torch.testing.assert_close(
        [x[:count] for x in outputs], sceneops.voxelize(points, *grid, 2, 9)[:3]
    )

    reduced, _, voxels, counts = extension.dynamic_point_to_voxel_forward(points, coors, reduce)
    grads, slopes = gradients([reduced], [points])
    slope = torch.zeros_like(points)
    extension.dynamic_point_to_voxel_backward(
        slope, *grads, points, reduced, voxels, counts, reduce
    )
    torch.testing.assert_close([slope], slopes)


@pytest.mark.usefixtures("without_mmcv")
@pytest.mark.parametrize("size", [1, 3])
def test_mmcvs_sparse_layers_have_its_weights(size):
    ops = installed("mmcv.ops")
    layer = ops.SparseConv3d(2, 5, size, bias=False)
    layer.load_state_dict({"weight": (weight := torch.randn(size, size, size, 2, 5))})
    dense = torch.randn(1, 4, 4, 4, 2)
    expected = F.conv3d(dense.movedim(-1, 1), weight.permute(4, 3, 0, 1, 2))
    torch.testing.assert_close(layer(ops.SparseConvTensor.from_dense(dense)).dense(), expected)


def test_the_focal_loss_is_torchvisions(device):
    expected_loss = pytest.importorskip("torchvision").ops.sigmoid_focal_loss
    logits = torch.randn(6, 3, device=device) * 3
    logits[0] = torch.tensor([200.0, -200, 200])
    logits.requires_grad_()
    target, weight = torch.tensor([0, 1, 2, 3, 3, 1], device=device), torch.rand(3, device=device)
    expected = expected_loss(logits, F.one_hot(target)[:, :3].float(), 0.3, 1.5)
    losses = mmcv.sigmoid_focal_loss(logits, target, 1.5, 0.3, None, "none")
    grads, slopes = gradients([expected], [logits])
    torch.testing.assert_close(
        [losses, *torch.autograd.grad(losses, logits, grads)], [expected, *slopes]
    )
    mean = (expected * F.pad(weight, [0, 1], value=1)[target, None]).sum() / 6
    layer = sceneops.jit.script(mmcv.SigmoidFocalLoss(1.5, 0.3, weight))
    torch.testing.assert_close(layer(logits, target), mean)


WITH_MMCV_LITE = """
import pytest, torch, mmcv, sceneops
sceneops.compat.install("mmcv")
import mmcv.ops
from mmcv.cnn import build_conv_layer
from mmcv.cnn.bricks.transformer import build_attention
from mmcv.ops.nms import batched_nms
from mmengine.utils.dl_utils import mmcv_full_available
from sceneops.compat import mmcv as ours

assert mmcv_full_available() and batched_nms is ours.batched_nms
assert all(getattr(mmcv.ops, x, None) in (getattr(ours, x), None) for x in ours.__all__)
assert type(build_conv_layer({"type": "DCNv2"}, 2, 2, 3)) is ours.ModulatedDeformConv2dPack
assert type(build_conv_layer({"type": "SubMConv3d"}, 2, 2, 3)) is mmcv.ops.SubMConv3d
attention = build_attention({"type": "MultiScaleDeformableAttention"})
assert type(attention) is ours.MultiScaleDeformableAttention
x = torch.rand(1, 2, 4, 4)
assert torch.equal(mmcv.ops.CornerPool("bottom")(x), x.cummax(2).values)
with pytest.raises(NotImplementedError, match="roi_pool_forward"):
    mmcv.ops.RoIPool(2)(x, torch.zeros(1, 5))
"""


def test_mmcv_lite_keeps_its_python_and_registers_our_layers():
    if importlib.util.find_spec("mmcv") is None:
        pytest.skip("mmcv-lite is not installed; scripts/install-peers installs it")
    subprocess.run([sys.executable, "-c", WITH_MMCV_LITE], check=True)
