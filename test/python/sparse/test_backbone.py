"""The fixed-capacity form against the operators that it fuses."""

import math
import random
import textwrap

import pytest
import torch

import sceneops
from sparse.oracle import random_layer, random_sites
from support.compare import assert_exact, assert_identical
from support.running import run_python
from support.tensors import DTYPES, dtype_name

backbone = torch.ops.sceneops._sparse_backbone


def signs(*shape):
    """Sparse enough that sums through a few layers stay exact in bfloat16."""
    return torch.randint(-1, 2, shape) * (torch.rand(shape) < 3 / math.prod(shape[1:])).float()


def network(channels, kernel_size, stride, padding, dilation):
    """A residual block, then a strided one whose shortcut has the same window."""
    cube, ones = [3] * len(stride), [1] * len(stride)
    same, down = (cube, ones, ones, ones), (kernel_size, stride, padding, dilation)
    first, second, third = channels
    layers = [  # The flags, the channels and the window.
        ((1, 0, -1, 1), (first, second), same),
        ((1, 1, 0, 1), (second, first), same),
        ((0, 2, -1, 0), (first, third), down),
        ((0, 1, -1, 1), (second, third), down),
        ((1, 4, 3, 0), (third, third), same),
    ]
    weights = [signs(outs, *window[0], ins) for _, (ins, outs), window in layers]
    biases = [signs(len(x), 4)[:, 0] for x in weights]
    return weights, biases, [x for f, _, w in layers for x in (*f, *w[1], *w[2], *w[3])]


def layer_by_layer(features, sites, shape, batch_size, weights, biases, table):
    values = [(features, sites, shape)]
    for weight, bias, row in zip(weights, biases, torch.tensor(table).view(5, -1), strict=True):
        is_submanifold, source, residual, relu = row[:4].tolist()
        window = [list(weight.shape[1:-1]), *row[4:].view(3, -1).tolist()]
        x, sites, shape = values[source]
        if is_submanifold:
            found = sceneops.submanifold_neighbors(sites, shape, batch_size, window[0], window[3])
        else:
            sites, found = sceneops.strided_neighbors(sites, shape, batch_size, *window)
            axes = zip(shape, *window, strict=True)
            shape = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
        added = None if residual < 0 else values[residual][0]
        values.append((sceneops.sparse_conv(x, weight, found, bias, added, relu), sites, shape))
    return sceneops.sparse_to_dense(*values[-1], batch_size).flatten(1, -3)


def moved(tensors, *to):
    return [x.to(*to) for x in tensors]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_it_equals_its_layers_whatever_masked_rows_hold(seed, device):
    layer, dtype = random_layer(seed), DTYPES[seed % len(DTYPES)]
    channels = random.Random(seed).choices([3, 8, 16, 37], k=3)
    weights, biases, table = network(channels, *layer[3:])
    features = signs(len(layer.sites), channels[0])
    mask = torch.rand(len(features)) < 0.8
    expected = layer_by_layer(
        features[mask], layer.sites[mask], *layer[1:3], weights, biases, table
    )

    features[~mask], layer.sites[~mask] = math.nan, seed % 2 - 1
    actual = backbone(
        *moved([features, layer.sites, mask], device),
        *layer[1:3],
        moved(weights, device, dtype),
        moved(biases, device, dtype),
        table,
        [None, 1, 20][seed % 3],
    )
    assert actual.dtype == dtype
    assert actual.is_contiguous(memory_format=torch.channels_last)
    assert_exact(actual, expected)


class Scattered:
    """Sites so far apart, and all odd, that each lies in eight windows."""

    def __init__(self, device, dtype=torch.float32):
        self.sites = (random_sites([4, 9, 9], 2, 0.5) * 4 + 1).to(device)
        self.sites[:, 0] //= 4
        self.features = signs(len(self.sites), 4).to(device)
        weights, biases, table = network([4, 8, 8], [3] * 3, [2] * 3, [1] * 3, [1] * 3)
        self.options = [16, 36, 36], 2, weights, biases, table
        self.moved = moved(weights, device, dtype), moved(biases, device, dtype), table

    def fused(self, capacity=None):
        return backbone(self.features, self.sites, None, *self.options[:2], *self.moved, capacity)

    def expected(self):
        return layer_by_layer(self.features.cpu(), self.sites.cpu(), *self.options)


@pytest.mark.kernels
def test_a_plain_call_makes_room(device):
    case = Scattered(device)
    assert_exact(case.fused(), case.expected())


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_a_bare_graph_has_room_for_any_sites(dtype):
    case = Scattered("cuda", dtype)
    scattered = case.sites.clone()
    case.sites[:, 1:] //= 4
    case.fused()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = case.fused()
    for sites in (scattered, case.sites.clone()):
        case.sites.copy_(sites)
        graph.replay()
        assert_exact(result, case.expected())


@pytest.mark.cuda
def test_a_bare_graph_that_overflows_its_given_capacity_fails():
    code = """
        import os, torch
        from sparse.test_backbone import Scattered
        case, graph = Scattered("cuda"), torch.cuda.CUDAGraph()
        case.fused()
        with torch.cuda.graph(graph):
            case.fused(capacity=100)
        try:
            graph.replay()
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(error, flush=True)
            os._exit(0)
        """
    assert "device-side assert" in run_python(textwrap.dedent(code))


@pytest.mark.parametrize(("rows", "batch_size"), [(0, 2), (0, 0), (5, 2)])
def test_no_sites_give_zeros(rows, batch_size, device):
    case = Scattered(device)
    inputs = case.features[:rows], case.sites[:rows], torch.zeros(rows, device=device).bool()
    result = backbone(*inputs, case.options[0], batch_size, *case.moved)
    assert_identical([result], [torch.zeros(batch_size, 64, 18, 18)])


@pytest.mark.kernels
def test_bad_sites_are_named(device):
    case = Scattered(device)
    case.sites[7] = case.sites[2]
    with pytest.raises(ValueError, match="repeated in rows 2 and 7"):
        case.fused()
    case.sites[7, 1] = 16
    with pytest.raises(ValueError, match=r"must lie within .* in row 7"):
        case.fused()


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (1, 1, "a layer's input must lie between 0 and 0"),
        (2, -2, "a layer's residual must lie between -1 and 0"),
        (4 * 13 + 2, 1, "residual must have the sites and the channels of its result"),
        (13 + 1, 0, "with 27 taps and 4 input channels"),
        (2 * 13 + 4, 0, "stride must lie between 1 and"),
    ],
)
def test_bad_layers_are_named(place, value, message):
    case = Scattered("cpu")
    case.moved[2][place] = value
    with pytest.raises(ValueError, match=message):
        case.fused()
