"""FusedBackbone against the module that it was made from, and what it refuses."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from sceneops.models.pointpillars import encoders
from torch import nn

import sceneops
from sceneops.compat import spconv
from sceneops.export import save_model
from sparse.networks import SHAPE, backbone, block, cloud, with_statistics
from support.compare import assert_identical, assert_near
from support.runner import slow
from support.running import saved_and_loaded

pytestmark = pytest.mark.usefixtures("no_grad", "no_tf32")


def by_layers(model, features, sites, batch_size=2, shape=SHAPE):
    dense = model(spconv.SparseConvTensor(features, sites, shape, batch_size)).dense()
    return dense.flatten(1, -3)


def trained(model):
    for layer in model.modules():
        if isinstance(layer, (nn.BatchNorm1d, nn.SyncBatchNorm)) and layer.affine:
            for tensor in (layer.weight, layer.bias, layer.running_mean):
                nn.init.normal_(tensor, std=0.5)
    return with_statistics(model).eval()


class Block(spconv.SparseModule):
    """Has layers from 3 channels to 3, for a `body` to call as it likes."""

    def __init__(self, body):
        super().__init__()
        self.body = body
        self.a = spconv.SubMConv3d(3, 3, 3, indice_key="fine")
        self.b = spconv.SubMConv3d(3, 3, 3, bias=False, indice_key="fine")
        self.down, self.other_down = [spconv.SparseConv3d(3, 3, 3, 2, 1) for _ in range(2)]
        self.norm, self.other_norm = nn.BatchNorm1d(3), nn.BatchNorm1d(3, eps=0.1)

    def forward(self, x):
        return self.body(self, x)


def on(x, function):
    return x.replace_feature(function(x.features))


def basic_block(m, x):
    identity = x.features
    assert x.features.dim() == 2
    assert x.features.shape[1] == 3
    out = on(on(m.a(x), m.norm), nn.ReLU(inplace=True))
    out = on(m.b(out), m.other_norm)
    return on(out.replace_feature(out.features + identity), F.relu)


def spconv_1_block(m, x):
    out = m.a(x)
    out.features = m.norm(out.features)
    out.features += x.features
    F.relu(out.features, inplace=True)
    return out


def downsample_block(m, x):
    out = on(m.down(m.a(x)), m.norm)
    identity = on(m.other_down(x), m.other_norm)
    return on(out + identity, torch.relu)


def relu_in_place_reaches_the_identity(m, x):
    x = m.a(x)
    identity, kept = x.features, x.features.clone()
    out = m.b(on(x, torch.relu_))
    return out.replace_feature(out.features + identity + kept)


def used_before_and_after(m, x):
    x = m.a(x)
    return m.b(on(on(x, m.norm), F.relu)) + x


def pre_activation(m, x):
    out = m.a(on(on(x, m.norm), F.relu))
    return on(m.b(on(on(out, F.relu), m.other_norm), x), m.norm)


def unused_layers(m, x):
    out = m.a(x)
    m.down(out)
    return out


@pytest.mark.parametrize(
    ("body", "layers"),
    [
        (basic_block, 2),
        (spconv_1_block, 1),
        (downsample_block, 3),
        (relu_in_place_reaches_the_identity, 3),
        (used_before_and_after, 3),
        (pre_activation, 5),
        (unused_layers, 1),
        (lambda m, x: on(m.a(x), lambda y: 2 * (y + y) * m.norm.weight + m.norm.bias), 3),
        (lambda m, x: on(m.a(x), F.relu) + on(m.b(x), F.relu), 3),
        (lambda m, x: x, 1),
    ],
)
def test_blocks(body, layers, device):
    model = trained(Block(body)).to(device).double()
    fused = spconv.FusedBackbone(model, 3, SHAPE)
    features, sites = cloud(120, device)
    assert len(fused.layers) == layers
    assert_near(fused(features, sites, 2), by_layers(model, features.double(), sites))


def writes_to_a_cast(m, y):
    y.to(torch.float64).relu_()
    return y


def reuses_a_constant(m, y):
    matrix, bias = torch.eye(3).to(y), torch.ones(3).type_as(y)
    y = F.linear(y, matrix, bias)
    return F.linear(y, matrix.mul_(2), bias.zero_())


def writes_to_a_promoted_sum(m, y):
    wide = y + torch.ones(3, dtype=torch.float64, device=y.device)
    wide.type_as(y).relu_()
    return wide.type_as(y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "step",
    [
        lambda m, y: y.relu() if y.dtype == torch.float32 else y,
        lambda m, y: y.relu() if m.a.weight.dtype == torch.float32 else y,
        lambda m, y: y.double().relu().to(y.dtype),
        lambda m, y: y + torch.ones(3, device=y.device),
        lambda m, y: y * F.dropout(m.norm.weight, training=m.training),
        lambda m, y: F.linear(y, m.a.weight[:, 0, 0, 0], m.norm.bias[None]),
        lambda m, y: F.linear(y, m.a.weight[:, 0, 0, 0], m.norm.bias[0]),
        writes_to_a_cast,
        reuses_a_constant,
        writes_to_a_promoted_sum,
    ],
)
def test_dtypes_copies_and_constants_are_the_modules(step, dtype, device):
    model = trained(Block(lambda m, x: on(m.a(x), lambda y: step(m, y)))).to(device, dtype)
    with torch.inference_mode():
        fused = spconv.FusedBackbone(model, 3, SHAPE)
    features, sites = cloud(40, device)
    assert_near(fused(features, sites, 2), by_layers(model, features.to(dtype), sites))


def test_features_of_another_width():
    with pytest.raises(ValueError, match=r"shape \(N, 3\), but got \[20, 4\]"):
        small()[1](*cloud(20, channels=4), 2)


def test_the_result_has_no_gradient():
    features, sites = cloud(20)
    with torch.enable_grad():
        assert not small()[1](features.requires_grad_(), sites, 2).requires_grad


@pytest.mark.parametrize("ndim", [2, 3])
def test_every_layer_of_a_chain(ndim, device):
    same, down = getattr(spconv, f"SubMConv{ndim}d"), getattr(spconv, f"SparseConv{ndim}d")
    layers = [same(3, 5, 3, dilation=2), nn.SyncBatchNorm(5), nn.Dropout(), nn.ReLU()]
    layers += [same(5, 4, 1), spconv.SparseBatchNorm(4, affine=False), spconv.SparseReLU()]
    layers += [
        down(4, 6, [2, 3, 1][:ndim], 2, [0, 1, 0][:ndim]),
        encoders.RowNorm(6),
        spconv.Identity(),
        spconv.SparseIdentity(),
    ]
    layers += [down(6, 4, 1, 2, bias=False), nn.Linear(4, 2), down(2, 3, 1)]
    nn.utils.parametrizations.weight_norm(layers[0])
    model, shape = trained(spconv.SparseSequential(*layers)).to(device), [7, 9, 11][-ndim:]
    features, sites = cloud(90, device, shape)
    fused = spconv.FusedBackbone(model, 3, shape)
    assert len(fused.layers) == 6
    assert_near(fused(features, sites, 2), by_layers(model, features, sites, shape=shape))


@pytest.mark.parametrize(("is_residual", "layers"), [(False, 12), (True, 21)])
def test_the_detectors_backbones(is_residual, layers, device):
    model, shape = backbone(spconv, 3, is_residual).to(device).eval(), [41, 16, 16]
    features, sites = cloud(200, device, shape)
    fused = spconv.FusedBackbone(model, 3, shape)
    dense = fused(features, sites, 2)
    assert len(fused.layers) == layers
    assert dense.is_contiguous(memory_format=torch.channels_last)
    assert_near(dense, by_layers(model, features, sites, shape=shape))


def caught(m, x):
    try:
        return on(x, torch.tanh)
    except ValueError:
        return x


def rectify(features):
    return features.relu_()


def calling(layer):
    return lambda m, x: layer(x)


def moved(m, x):
    x.indices[:, 1] = 0
    return x


def tensor(x, **changes):
    names = "features", "indices", "spatial_shape", "batch_size"
    return spconv.SparseConvTensor(**{**{name: getattr(x, name) for name in names}, **changes})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda m, x: on(x, nn.LeakyReLU()), "leaky_relu on features"),
        (lambda m, x: on(x, lambda y: torch.cat([y, y], 1)), "cat on features"),
        (lambda m, x: on(x, lambda y: y * y), "a factor that depends on the input"),
        (lambda m, x: on(x, lambda y: y + torch.ones(5, 3)), "one for each channel"),
        (lambda m, x: on(x, lambda y: y.add(y, alpha=2)), "alpha"),
        (lambda m, x: on(x, lambda y: y.to(torch.half)), "the weights' dtype"),
        (lambda m, x: on(x, F.dropout), "training=True"),
        (lambda m, x: on(x, nn.BatchNorm1d(3, track_running_stats=False).eval()), "statistics"),
        (lambda m, x: m.a(x) if x.features.sum() > 0 else x, "sum on features"),
        (lambda m, x: m.a(x) if x.indices.shape[0] != 0 else x, "the number of sites"),
        (lambda m, x: m.a(x) if len(x.features) else x, "the number of sites"),
        (lambda m, x: m.a(x) if x.batch_size > 1 else x, "the batch size"),
        (lambda m, x: spconv.SparseMaxPool3d(2)(x), "max pooling"),
        (lambda m, x: x.dense(), r"dense\(\)"),
        (lambda m, x: m.down(x) + x, "different levels"),
        (lambda m, x: m.b(m.down(m.a(x))), "names a map for spatial_shape"),
        (lambda m, x: m.down(x).replace_feature(x.features), "other sites"),
        (lambda m, x: x.replace_feature(torch.ones(5, 3)), "do not come from the input"),
        (lambda m, x: m.a(tensor(x, spatial_shape=[9, 9, 9])), "a change of spatial_shape"),
        (lambda m, x: tensor(x, batch_size=1), "or batch_size"),
        (calling(spconv.SparseConv3d(3, 3, 7)), "larger than its padded grid"),
        (calling(spconv.SubMConv3d(4, 3, 3)), "expected 4 channels"),
        (lambda m, x: on(x, lambda y: y + torch.randn(3)), r"numbers of randn \(in Block\)"),
        (lambda m, x: on(x, lambda y: y * F.dropout(m.norm.weight)), "random numbers"),
        (lambda m, x: x + torch.rand(3, generator=torch.Generator()), "random numbers"),
        (lambda m, x: on(x, lambda y: F.linear(y, torch.ones(3))), r"a weight of \[3\]"),
        (lambda m, x: on(x, lambda y: F.linear(y, torch.eye(3), torch.eye(3))), "each channel"),
        (moved, "__setitem__ on indices"),
        (lambda m, x: on(x, torch.jit.script(rectify)), "relu_.* in compiled code"),
        (lambda m, x: on(x, torch.jit.script(nn.ReLU(True))), "TorchScript"),
        (caught, "tanh on features"),
    ],
)
def test_what_cannot_be_fused(body, message):
    with pytest.raises(ValueError, match=message):
        spconv.FusedBackbone(Block(body).eval(), 3, SHAPE)


def test_an_error_names_the_layer():
    down = spconv.SparseConv3d(3, 3, 3, 2, indice_key="a")
    model = spconv.SparseSequential(down, up=spconv.SparseInverseConv3d(3, 3, 3, "a")).eval()
    with pytest.raises(ValueError, match=r"inverse convolution \(in SparseInverseConv3d 'up'\)"):
        spconv.FusedBackbone(model, 3, SHAPE)
    model.up.train()
    with pytest.raises(ValueError, match="'up' is in training mode"):
        spconv.FusedBackbone(model, 3, SHAPE)
    with pytest.raises(TypeError, match="returned a dict"):
        spconv.FusedBackbone(Block(lambda m, x: {"out": x}).eval(), 3, SHAPE)


def test_folding_is_wider_than_the_module():
    model = spconv.SparseSequential(spconv.SubMConv3d(3, 8, 3), nn.BatchNorm1d(8))
    model = trained(model).bfloat16()
    fused = spconv.FusedBackbone(model, 3, SHAPE)
    exact = spconv.FusedBackbone(copy.deepcopy(model).double(), 3, SHAPE, dtype=torch.bfloat16)
    assert_identical(list(fused.buffers()), list(exact.buffers()))
    model[1].weight.fill_(1e7)
    with pytest.raises(ValueError, match=r"does not fit torch\.float16"):
        spconv.FusedBackbone(model, 3, SHAPE, dtype=torch.half)


def test_the_module_is_left_alone():
    def remembers(m, x):
        m.last = x
        m.seen.append(x)
        m.norm.num_batches_tracked += 1
        return basic_block(m, x)

    model = trained(Block(remembers))
    model.seen = []
    before = copy.deepcopy(model.state_dict())
    fused = spconv.FusedBackbone(model, 3, SHAPE)
    for buffer in fused.buffers():
        buffer.zero_()
    assert (hasattr(model, "last"), model.seen, list(fused.parameters())) == (False, [], [])
    assert_identical(list(model.state_dict().values()), list(before.values()))


def small(device="cpu", **options):
    """Its strided layer makes up to 27 sites of each."""
    wide = block(spconv, spconv.SparseConv3d(3, 4, 3, padding=1))
    model = trained(spconv.SparseSequential(Block(basic_block), wide)).to(device)
    return model, spconv.FusedBackbone(model, 3, SHAPE, **options)


def padded(features, sites, rows):
    spare = rows - len(sites)
    mask = torch.arange(rows, device=sites.device) < len(sites)
    return F.pad(features, (0, 0, 0, spare), value=torch.nan), F.pad(sites, (0, 0, 0, spare)), mask


@pytest.mark.parametrize("capacity", [None, 5])
def test_copies_masks_and_overflow(capacity, device):
    model, fused = small(capacity=capacity)
    inputs = cloud(20)
    expected = by_layers(model, *inputs).to(device)
    features, sites, mask = [x.to(device) for x in padded(*inputs, 25)]
    twins = pickle.loads(pickle.dumps(fused)), saved_and_loaded(torch.jit.script(fused))
    for twin in (*twins, fused):
        assert_near(twin.to(device)(features, sites, 2, mask), expected)
    dense = fused.half()(features, sites, 2, mask)
    assert dense.dtype == torch.half
    assert_near(dense, expected)


class Batched(nn.Module):
    """Takes the batch size from a tensor's size."""

    def __init__(self, fused):
        super().__init__()
        self.fused = fused

    def forward(self, features, sites, mask, samples):
        return self.fused(features, sites, samples.size(0), mask)


def batch(count, device, batch_size=2, rows=None):
    inputs = cloud(count, device, batch_size=batch_size)
    samples = torch.zeros(batch_size, device=device)
    return inputs, (*padded(*inputs, rows or count), samples)


def exported(model, inputs):
    rows, samples = [{0: torch.export.Dim(name)} for name in ("rows", "samples")]
    return torch.export.export(model, inputs, dynamic_shapes=[rows] * 3 + [samples]).module()


def traced(model, inputs):
    return saved_and_loaded(torch.jit.trace(model, inputs))


def compiled(model, _):
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("capture", [traced, exported, compiled])
def test_sizes_stay_free(capture, device):
    model, fused = small(device)
    captured = capture(Batched(fused), batch(30, device)[1])
    for count, batch_size in [(50, 5), (70, 6)]:
        inputs, arguments = batch(count, device, batch_size)
        assert_near(captured(*arguments), by_layers(model, *inputs, batch_size))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("suffix", [".pt", pytest.param(".pt2", marks=slow)])
def test_save_model(suffix, device, tmp_path):
    model, fused = small(device)
    save_model(Batched(fused), batch(30, device)[1], tmp_path / f"model{suffix}", progress=False)
    predictor = sceneops.Predictor(tmp_path / f"model{suffix}", device=device)
    for count, batch_size in [(50, 3), (1, 1), (0, 2)]:
        inputs, arguments = batch(count, device, batch_size)
        assert_near(predictor.run(*arguments)[0], by_layers(model, *inputs, batch_size))


@pytest.mark.cuda
def test_a_cuda_graph_serves_other_clouds():
    model, fused = small("cuda")
    features, sites, mask = buffers = padded(*cloud(2, "cuda"), 40)
    fused(features, sites, 2, mask)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dense = fused(features, sites, 2, mask)
    for count in (40, 7, 0):
        inputs = cloud(count, "cuda")
        for buffer, value in zip(buffers, padded(*inputs, 40), strict=True):
            buffer.copy_(value)
        graph.replay()
        assert_near(dense, by_layers(model, *inputs))


@pytest.mark.cuda
@pytest.mark.parametrize("capacity", [None, 120])
def test_a_predictor_replays_it_and_reruns_an_overflow(capacity, tmp_path):
    model, fused = small("cuda", capacity=capacity)
    save_model(Batched(fused), batch(30, "cuda")[1], tmp_path / "model.pt", progress=False)
    predictor = sceneops.Predictor(tmp_path / "model.pt", device="cuda")

    def run(count):
        """Returns the number of sites in the result."""
        inputs, arguments = batch(count, "cuda", rows=40)
        assert_near(predictor.run(*arguments)[0], by_layers(model, *inputs))
        return len(model(spconv.SparseConvTensor(*inputs, SHAPE, 2)).indices)

    assert all(run(4) <= 120 for _ in range(6))
    assert predictor.statistics().replays > 0
    assert all(run(40) > 120 for _ in range(3))
    run(4)
