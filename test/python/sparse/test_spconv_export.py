"""Every way to capture a network of spconv's modules, run again on other sites and on none."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sceneops
from sceneops.compat import spconv
from sceneops.export import save_model
from sparse.networks import SHAPE, UNet, block, cloud, with_statistics
from support.compare import assert_all, assert_identical, assert_near
from support.runner import slow
from support.running import saved_and_loaded

pytestmark = pytest.mark.usefixtures("no_grad")


def assert_same_as_eager(captured, model, device, counts=(90, 1, 0)):
    for count in counts:
        inputs = cloud(count, device)
        assert_all(assert_near, captured(*inputs), model(*inputs))


def exported(model, inputs):
    rows = {0: torch.export.Dim("sites")}
    return torch.export.export(model, inputs, dynamic_shapes=[rows] * len(inputs)).module()


def traced(model, inputs):
    return saved_and_loaded(torch.jit.trace(model, inputs, check_trace=False))


def compiled(model, _):
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("count", [40, 0])
def test_trace(count, device):
    model = UNet(spconv).eval()
    captured = traced(model, cloud(count))
    assert_same_as_eager(captured.to(device), model.to(device), device)


def test_export(device):
    model = UNet(spconv).to(device).eval()
    assert_same_as_eager(exported(model, cloud(40, device)), model, device)


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_all_sizes(device):
    model = UNet(spconv).to(device).eval()
    captured = compiled(model, None)
    assert_same_as_eager(captured, model, device, [40])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_as_eager(captured, model, device, [90])


class Moved(nn.Module):
    """Uses one key on two sets of sites."""

    def __init__(self, is_in_place):
        super().__init__()
        self.is_in_place = is_in_place
        self.layer = spconv.SubMConv3d(3, 3, 3, indice_key="a")

    def forward(self, features, sites, others):
        x = self.layer(spconv.SparseConvTensor(features, sites.clone(), SHAPE, 2))
        x.indices = x.indices.copy_(others) if self.is_in_place else others
        return self.layer(x).features


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize("capture", [traced, exported, compiled])
def test_a_graph_still_refuses_a_key_on_other_sites(capture, is_in_place):
    model, (features, sites) = Moved(is_in_place), cloud(20)
    inputs = features, sites, sites.clone()
    captured = capture(model, inputs)
    assert_near(captured(*inputs), model(*inputs))
    with pytest.raises((RuntimeError, torch.jit.Error), match="names a map of other sites"):
        captured(features, sites, sites.flip(0))


class FromPoints(nn.Module):
    def __init__(self):
        super().__init__()
        self.voxelize = spconv.PointToVoxel([0.125] * 3, [0, 0, 0, 1, 1.125, 0.75], 3, 500, 4)
        self.network = UNet(spconv)

    def forward(self, points):
        voxels, cells, counts = self.voxelize(points)
        return self.network(voxels.sum(1) / counts[:, None], F.pad(cells, (1, 0)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("suffix", [".pt", pytest.param(".pt2", marks=slow)])
def test_save_model_from_points(suffix, device, tmp_path):
    model, path = FromPoints().to(device).eval(), tmp_path / f"model{suffix}"
    save_model(model, torch.rand(50, 3, device=device), path, progress=False)
    predictor = sceneops.Predictor(path, device=device)
    for points in (torch.rand(300, 3), torch.rand(5, 3) + 2, torch.rand(1, 3), torch.rand(0, 3)):
        assert_all(assert_near, predictor.run(points.to(device)), model(points.to(device)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("suffix", [".pt", pytest.param(".pt2", marks=slow)])
def test_save_model_from_sites(suffix, device, tmp_path):
    model, path = UNet(spconv).to(device).eval(), tmp_path / f"model{suffix}"
    save_model(model, cloud(40, device), path, progress=False)
    assert_same_as_eager(sceneops.Predictor(path, device=device).run, model, device)


class FromDense(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = block(spconv, spconv.SparseConv2d(3, 4, 3, 2))

    def forward(self, images):
        return self.layers(spconv.SparseConvTensor.from_dense(images)).dense()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")  # The grid's sizes are fixed.
@pytest.mark.parametrize("capture", [traced, exported])
def test_the_batch_size_stays_free(capture):
    model, images = FromDense().eval(), torch.randn(5, 6, 7, 3).relu()
    assert_near(capture(model, (images[:2],))(images), model(images))


class Selected(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = with_statistics(nn.BatchNorm1d(16))
        nn.init.normal_(self.norm.weight)

    def forward(self, rows):
        return self.norm(rows[rows[:, 0] > 0])


@pytest.mark.usefixtures("fresh_compiler")
def test_the_batch_norm_rule_gives_the_bits_of_torchs_compiler():
    model, rows = Selected().eval(), torch.rand(50, 16) + 1
    options = {"fullgraph": True, "backend": "aot_eager_decomp_partition"}
    expected = torch.compile(lambda x: model.norm(x), **options)(rows)
    assert_identical([torch.compile(model, **options)(rows)], [expected])
