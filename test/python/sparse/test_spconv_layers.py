"""spconv's modules against dense torch, and what they do with keys, checkpoints and bad input."""

import copy
import pickle
import re
from collections import OrderedDict
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sceneops.compat import spconv
from sparse.networks import SHAPE, UNet, cloud
from support.compare import assert_identical, assert_near


def tensor(count=60, device="cpu", shape=SHAPE):
    return spconv.SparseConvTensor(*cloud(count, device, shape), shape, 2)


def at_sites(dense, x):
    return dense.movedim(1, -1)[x.indices.long().unbind(1)]


def test_a_worked_example(device):
    sites = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 4]], dtype=torch.int32)
    features = torch.tensor([[1.0], [2.0], [3.0]])
    x = spconv.SparseConvTensor(features.to(device), sites.to(device), (1, 1, 6), 1)
    same = spconv.SubMConv3d(1, 1, (1, 1, 3), stride=2, padding=5, bias=False)
    down = spconv.SparseConv3d(1, 1, (1, 1, 3), (1, 1, 2), (0, 0, 1), bias=False, indice_key="a")
    up = spconv.SparseInverseConv3d(1, 1, (1, 1, 3), "a", bias=False)
    for layer in (same, down, up):
        layer.to(device).load_state_dict({"weight": torch.tensor([1, 10, 100]).view(1, 1, 1, 3, 1)})
    results = [same(x), down(x), up(down(x))]
    assert [y.indices[:, 3].tolist() for y in results] == [[0, 1, 4], [0, 1, 2], [0, 1, 4]]
    values = [y.features[:, 0].tolist() for y in results]
    assert values == [[210, 21, 30], [210, 2, 30], [2100, 21002, 300]]


@pytest.mark.parametrize("ndim", [2, 3])
def test_layers_equal_the_dense_ones(ndim, device):
    def layer(kind, *arguments, **options):
        return getattr(spconv, f"{kind}{ndim}d")(*arguments, **options).to(device).double()

    conv, transposed = getattr(F, f"conv{ndim}d"), getattr(F, f"conv_transpose{ndim}d")
    x = tensor(30, device, [7, 9, 11][-ndim:])
    x = x.replace_feature(x.features.double())

    same = layer("SubMConv", 3, 4, 3, dilation=2)
    expected = conv(x.dense(), same.weight.movedim(-1, 1), same.bias, 1, 2, 2)
    assert_near(same(x).features, at_sites(expected, x))

    down = layer("SparseConv", 3, 4, 3, 2, 1, indice_key="down")
    y = down(x)
    expected = conv(x.dense(), down.weight.movedim(-1, 1), down.bias, 2, 1)
    assert y.spatial_shape == list(expected.shape[2:])
    assert_near(y.features, at_sites(expected, y))

    up = layer("SparseInverseConv", 4, 2, 3, "down")
    expected = transposed(y.dense(), up.weight.movedim(-1, 0), up.bias, 2, 1)
    assert up(y).spatial_shape == x.spatial_shape
    assert_near(up(y).features, at_sites(expected, x))

    pooled = layer("SparseMaxPool", 2)(x)
    expected = getattr(F, f"max_pool{ndim}d")(x.dense().where(x.dense() != 0, -torch.inf), 2)
    assert_identical([pooled.dense()], [expected.nan_to_num(neginf=0)])


def test_one_tap_reads_its_weight_as_in_by_out_unless_it_has_a_stride(device):
    x = tensor(device=device)
    for layer in (spconv.SubMConv3d(3, 5, 1, stride=2), spconv.SparseConv3d(3, 5, 1)):
        y = layer.to(device)(x)
        assert y.indices is x.indices
        assert_near(y.features, x.features @ layer.weight.view(3, 5) + layer.bias)

    down = spconv.SparseConv3d(3, 5, 1, stride=2, bias=False, indice_key="a").to(device)
    y = down(x)
    assert_near(y.features, at_sites(x.dense()[..., ::2, ::2, ::2], y) @ down.weight.view(5, 3).T)

    up = spconv.SparseInverseConv3d(5, 2, 1, "a", bias=False).to(device)
    spread = y.features.new_zeros(2, 5, *SHAPE)
    spread[..., ::2, ::2, ::2] = y.dense()
    assert_near(up(y).features, at_sites(spread, x) @ up.weight.view(5, 2))


def test_a_key_builds_its_map_once_and_leaves_the_input_alone():
    x, layer = tensor(), spconv.SubMConv3d(3, 3, 3, indice_key="a")
    first = layer(x)
    # A bottleneck block gives its one-tap layers the same key.
    second = layer(spconv.SubMConv3d(3, 3, 1, indice_key="a")(first))
    stored = second.find_indice_pair("a")
    assert stored is first.find_indice_pair("a")
    assert (stored.is_subm, stored.ksize, stored.indices is x.indices) == (True, [3, 3, 3], True)
    assert x.find_indice_pair("a") is None
    assert second.find_indice_pair(None) is None

    stored.neighbors.fill_(-1)
    first.indices = first.indices.clone()  # Equal sites will do.
    assert_identical([layer(first).features], [layer.bias.expand(60, 3)])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (spconv.SubMConv3d(3, 3, (1, 3, 3), indice_key="same"), r"kernel_size \[3, 3, 3\], not"),
        (spconv.SubMConv3d(3, 3, 3, dilation=2, indice_key="same"), "dilation"),
        (spconv.SubMConv3d(3, 3, 3, indice_key="before"), "other sites"),
        (spconv.SubMConv3d(3, 3, 3, indice_key="wide"), "only its inverse"),
        (spconv.SparseConv3d(3, 3, 3, indice_key="same"), "is taken"),
        (spconv.SparseMaxPool3d(2, indice_key="wide"), "is taken"),
        (spconv.SparseInverseConv3d(3, 3, 3, "same"), "earlier strided layer"),
        (spconv.SparseInverseConv3d(3, 3, 3, "unknown"), "earlier strided layer"),
        (spconv.SparseInverseConv3d(3, 3, (9, 3, 1), "wide"), "kernel_size"),
        (spconv.SparseInverseConv3d(3, 3, 1, "wide"), "kernel_size"),
    ],
)
def test_a_key_that_does_not_fit_raises(layer, message):
    before = spconv.SparseSequential(
        spconv.SubMConv3d(3, 3, 3, indice_key="before"),
        spconv.SparseConv3d(3, 3, 3, padding=1, indice_key="wide"),
        spconv.SubMConv3d(3, 3, 3, indice_key="same"),
    )
    with pytest.raises(ValueError, match=f"indice_key '{layer.indice_key}' .*{message}"):
        layer(before(tensor()))


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("change", ["assign", "write", "reshape"])
@pytest.mark.parametrize("is_inverse", [False, True])
def test_a_key_on_as_many_other_sites_raises(mode, change, is_inverse, device):
    first = second = spconv.SubMConv3d(3, 3, 3, indice_key="a")
    if is_inverse:
        first = spconv.SparseConv3d(3, 3, 2, 2, indice_key="a")
        second = spconv.SparseInverseConv3d(3, 3, 2, "a")
    first.to(device), second.to(device)
    with mode():
        y = first(tensor(device=device))
        second(y)
        if change == "assign":
            y.indices = y.indices.flip(0)
        elif change == "write":
            y.indices[:, 0] = 1 - y.indices[:, 0]
        else:
            y.spatial_shape = [20, 20, 20]
        with pytest.raises(ValueError, match="indice_key 'a' names a map"):
            second(y)


def test_an_inverse_refuses_sites_that_were_overwritten():
    x = tensor()
    y = spconv.SparseMaxPool3d(2, indice_key="a")(x)
    x.indices[:, 1:] *= 2
    with pytest.raises(ValueError, match="overwritten"):
        spconv.SparseInverseConv3d(3, 3, 2, "a")(y)


def test_no_sites_train_and_leave_the_statistics_alone(device):
    model = UNet(spconv).to(device)
    variance = model.first[1].running_var.clone()
    features, dense = model(*cloud(0, device))
    assert features.shape == (0, 4)
    assert_identical([dense, model.first[1].running_var], [torch.zeros(2, 4, 3, 4, 4), variance])
    (features.sum() + dense.sum()).backward()
    assert all(not parameter.grad.any() for parameter in model.parameters())


def test_autocast(device):
    model, inputs = UNet(spconv).to(device).eval(), cloud(60, device)
    with torch.autocast(device, torch.bfloat16):
        _, dense = model(*inputs)
    assert dense.dtype == torch.bfloat16
    assert_near(dense, model(*inputs)[1])


def test_the_tensors_methods(device):
    x = tensor(device=device)
    last = x.dense(channels_first=False)
    assert last.is_contiguous()
    assert x.dense().is_contiguous()
    assert_identical([at_sites(x.dense(), x), last.movedim(-1, 1)], [x.features, x.dense()])
    again = spconv.SparseConvTensor.from_dense(last)
    assert_identical([again.dense(), sum([x, x, x.minus()]).dense()], [x.dense()] * 2)
    assert (len(again.indices), again.spatial_size) == (60, 432)
    with pytest.raises(ValueError, match="same sites"):
        x + again

    layer = spconv.SubMConv3d(3, 3, 3, indice_key="a").to(device)
    y = layer(x)
    assert_near(layer(x, x).features, y.features + x.features)
    assert not layer(y.select_by_index(y.indices[:, 0] == 1)).dense()[0].any()


def test_what_real_callers_pass():
    features, sites = cloud(60)
    x = spconv.SparseConvTensor(features, sites, np.array(SHAPE), sites[:, 0].max() + 1)
    assert (x.spatial_shape, x.batch_size, type(x.batch_size)) == (SHAPE, 2, int)
    layer = spconv.SparseConv3d(
        np.int64(3),
        4,
        np.array([3, 1, 1]),
        stride=[2, 1, 1],
        padding=np.int32(0),
        algo=spconv.ConvAlgo.Native,
        fp32_accum=True,
        large_kernel_fast_algo=True,
        name="out",
    )
    assert isinstance(layer, spconv.conv.SparseConvolution)
    assert spconv.modules.is_spconv_module(layer)
    assert "3, 4, kernel_size=[3, 1, 1], stride=[2, 1, 1]" in repr(layer)

    model = spconv.SparseSequential(OrderedDict(conv=layer), norm=spconv.SparseBatchNorm(4))
    for module in (spconv.SparseReLU(), spconv.Identity(), spconv.ToDense(), nn.Flatten(1, 2)):
        model.add(module)
    assert [name for name, _ in model.named_children()] == ["conv", "norm", "2", "3", "4", "5"]
    assert (model[0], len(model), model(x).shape) == (layer, 6, (2, 8, 9, 8))
    assert model(x).min() == 0
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_identical([twin(x)], [model(x)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: spconv.SubMConv3d(3, 3, 2), ValueError, "must be odd"),
        (lambda x: spconv.SubMConv3d(4, 4, 3, groups=2), ValueError, "groups must be 1"),
        (lambda x: spconv.SparseConv3d(3, 3, (3, 3)), ValueError, "an int or 3 ints"),
        (lambda x: spconv.SparseConv3d(3, 3, 3, 0), ValueError, "stride must be"),
        (lambda x: spconv.SparseConv3d(3, 3, 1, padding=1), ValueError, "padding must be 0"),
        (lambda x: spconv.SubMConv3d(4, 3, 1)(x), ValueError, "expected 4 channels, but got 3"),
        (lambda x: spconv.SubMConv2d(3, 3, 3)(x), ValueError, "expected 2 axes"),
        (lambda x: spconv.SubMConv3d(3, 3, 3)(x.features), TypeError, "SparseModule"),
        (
            lambda x: spconv.SparseMaxPool3d(2)(x.replace_feature(x.features.repeat(2, 1))),
            ValueError,
            "120 features for 60 sites",
        ),
        (lambda x: x.replace_feature(x.features[0]), ValueError, r"\(N, C\)"),
        (lambda x: type(x)(x.features, x.indices[:, 1:], SHAPE, 2), ValueError, r"\(N, 4\)"),
        (lambda x: type(x)(x.features, x.indices.long(), SHAPE, 2), TypeError, "int32"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(tensor())


@pytest.mark.parametrize("order", [(1, 2, 3, 4, 0), (1, 2, 3, 0, 4)])
@pytest.mark.parametrize("kernel", [(3, 1, 5), 1])
def test_an_older_layout_is_refused_with_its_conversion(order, kernel):
    model = spconv.SparseSequential(spconv.SubMConv3d(2, 4, kernel, bias=False))
    before = model[0].weight.detach().clone()
    weight = torch.randn_like(before)
    old = weight.permute(order)
    if kernel == 1:  # Every release reads these elements in the same order.
        old = weight.view(old.shape)
    with pytest.raises(RuntimeError, match=r"0\.weight has the shape .* spconv") as error:
        model.load_state_dict({"0.weight": old}, strict=False)
    assert model[0].weight.equal(before)
    (conversion,) = re.findall(r"with (\w+\([\d, ]+\))\.", str(error.value))
    assert eval(f"old.{conversion}").equal(weight)


def test_a_recorded_voxel_count_is_dropped():
    layer = spconv.SparseConv3d(2, 4, 3, record_voxel_count=True)
    state = {**layer.state_dict(), "max_num_voxels_during_training": torch.tensor([7])}
    assert layer.load_state_dict(state) == ([], [])
    assert len(state) == 3


def test_point_to_voxel(device):
    points = torch.tensor([[1.5, 0, 0], [0.5, 2, 0], [1.25, 0, 0], [9, 0, 0], [1, 0, 0], [1, 0, 0]])
    points = points.to(device)
    generator = spconv.PointToVoxel(np.ones(3), (0, 0, 0, 2, 3, 1), 3, 5, 3, torch.device(device))
    voxels, cells, counts, ids = generator.generate_voxel_with_id(points)
    assert generator.grid_size == [1, 3, 2]
    assert voxels[..., 0].tolist() == [[1.5, 1.25, 1], [0.5, 0, 0]]
    assert (cells.tolist(), counts.tolist()) == ([[0, 0, 1], [0, 2, 0]], [3, 1])
    gathered = spconv.utils.gather_features_by_pc_voxel_id(counts, ids, invalid_value=-7)
    assert gathered.tolist() == [3, 1, 3, -7, 3, 3]
    padded, _, _ = generator(points[:3], empty_mean=True)
    assert padded[..., 0].tolist() == [[1.5, 1.25, 1.375], [0.5, 0.5, 0.5]]
    assert generator(points[:0], empty_mean=True)[0].shape == (0, 3, 3)
    with pytest.raises(ValueError, match=r"shape \(N, 3\), but got \[6, 6\]"):
        generator(points.repeat(1, 2))


def test_points_must_be_a_tensor():
    generator = spconv.PointToVoxel([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 8, 2)
    with pytest.raises(TypeError, match="pc must be a tensor, but got ndarray"):
        generator(torch.zeros(5, 3).numpy())
