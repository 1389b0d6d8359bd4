"""The sparse operators against dense convolutions and pooling, and on bad input."""

import math

import pytest
import torch

import sceneops
from sparse import oracle
from sparse.oracle import Layer, at_sites, random_layer, random_sites
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.running import with_threads
from support.tensors import DTYPES, dtype_name

every_seed = pytest.mark.parametrize("seed", range(24))
ONES, TWOS, CUBE = [1, 1, 1], [2, 2, 2], [3, 3, 3]


def whole(*shape):
    """Sums of these are exact in any order."""
    return torch.randint(-4, 5, shape).float()


def int32(rows, device="cpu"):
    return torch.tensor(rows, dtype=torch.int32, device=device)


def submanifold(layer):
    return sceneops.submanifold_neighbors(*layer[:4], layer.dilation)


def cube_layer(shape, share):
    return Layer(random_sites(shape, 2, share), shape, 2, CUBE, ONES, ONES, ONES)


def with_gradients(function, tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    result = function(*leaves)
    grad = (torch.arange(result.numel()) % 7 - 3).view_as(result).to(result)
    return result, *torch.autograd.grad(result, leaves, grad)


def check(function, expected, tensors, device, dtype=torch.float32, compare=assert_exact):
    actual = with_gradients(function, [x.to(device, dtype) for x in tensors])
    assert all(x.dtype == dtype for x in actual)
    assert_all(compare, actual, with_gradients(expected, tensors))


def test_a_line_of_three_sites(device):
    sites = int32([[0, 0, 0, x] for x in (0, 1, 4)], device)
    features = torch.tensor([[1.0], [2], [3]], device=device)
    weight = torch.tensor([1.0, 10, 100], device=device).view(1, 1, 1, 3, 1)
    layer = Layer(sites, [1, 1, 6], 1, [1, 1, 3], [1, 1, 2], [0, 0, 1], ONES)
    assert sceneops.sparse_conv(features, weight, submanifold(layer)).T.tolist() == [[210, 21, 30]]
    reached, down = sceneops.strided_neighbors(*layer)
    assert reached.tolist() == [[0, 0, 0, x] for x in (0, 1, 2)]
    coarse = sceneops.sparse_conv(features, weight, down)
    assert coarse.T.tolist() == [[210, 2, 30]]
    fine = sceneops.sparse_conv(coarse, weight, sceneops.invert_neighbors(down, 3))
    assert fine.T.tolist() == [[2100, 21002, 300]]


@pytest.mark.kernels
@every_seed
def test_submanifold_convolution(seed, device):
    layer = random_layer(seed, is_submanifold=True)
    rows, neighbors = len(layer.sites), submanifold(layer.to(device))
    check(
        lambda x, w, b, r: sceneops.sparse_conv(x, w, neighbors, b, r, relu=True),
        lambda x, w, b, r: (at_sites(oracle.dense_conv(layer, x, w), layer.sites) + b + r).relu(),
        [whole(rows, 3), whole(2, *layer.kernel_size, 3), whole(2), whole(rows, 2)],
        device,
    )


@pytest.mark.kernels
@every_seed
def test_strided_convolution_and_its_inverse(seed, device):
    layer = random_layer(seed)
    sites, down = sceneops.strided_neighbors(*layer.to(device))
    sites, weight = sites.cpu(), whole(2, *layer.kernel_size, 3)
    assert_identical([sites], [oracle.result_sites(layer)])
    check(
        lambda x, w: sceneops.sparse_conv(x, w, down),
        lambda x, w: at_sites(oracle.dense_conv(layer, x, w), sites),
        [whole(len(layer.sites), 3), weight],
        device,
    )
    up = sceneops.invert_neighbors(down, len(layer.sites))
    check(
        lambda x, w: sceneops.sparse_conv(x, w, up),
        lambda x, w: oracle.inverse_conv(layer, sites, x, w),
        [whole(len(sites), 3), weight],
        device,
    )


@pytest.mark.kernels
@every_seed
def test_pooling_and_densifying(seed, device):
    layer, dtype = random_layer(seed), DTYPES[seed % len(DTYPES)]
    sites, neighbors = sceneops.strided_neighbors(*layer.to(device))
    features = whole(len(layer.sites), 19)  # With ties, and with windows that are all negative.
    check(
        lambda x: sceneops.sparse_max_pool(x, neighbors),
        lambda x: at_sites(oracle.max_pool(layer, x), sites.cpu()),
        [features],
        device,
        dtype,
    )
    check(
        lambda x: sceneops.sparse_to_dense(x, *layer.to(device)[:3]),
        lambda x: oracle.to_dense(x, *layer[:3]),
        [features],
        device,
        dtype,
    )


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize(
    "channels", [(1, 1), (5, 16), (24, 32), (31, 47), (127, 9), (8, 127), (0, 3), (3, 0)]
)
def test_any_channels(channels, dtype, device):
    neighbors = submanifold(cube_layer([5, 8, 9], 0.4))  # A tile and a bit.
    ins, outs = channels
    tensors = [torch.randn(len(neighbors), ins), torch.randn(outs, *CUBE, ins), torch.randn(outs)]
    check(
        lambda x, w, b: sceneops.sparse_conv(x, w, neighbors.to(device), b),
        lambda x, w, b: oracle.conv_over_map(x, w, neighbors) + b,
        [x.to(dtype).double() for x in tensors],
        device,
        dtype,
        assert_near,
    )


def test_many_sites_give_the_same_bits_on_any_number_of_threads(device):
    layer = cube_layer([12, 50, 50], 0.3)._replace(stride=[1, 2, 2])
    tensors = [torch.randn(len(layer.sites), 4), torch.randn(8, *CUBE, 4)]

    def run():
        sites, neighbors = sceneops.strided_neighbors(*layer.to(device))
        return sites, *with_gradients(
            lambda x, w: sceneops.sparse_conv(x, w, neighbors), [x.to(device) for x in tensors]
        )

    sites, *results = with_threads(1, run)
    assert_identical(with_threads(3, run), [sites, *results])
    assert_identical([sites], [oracle.result_sites(layer)])
    expected = with_gradients(
        lambda x, w: at_sites(oracle.dense_conv(layer, x, w), sites.cpu()),
        [x.double() for x in tensors],
    )
    assert_all(assert_near, results, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [[40, 900, 900], [2**12, 2**20, 2**20]], ids=["lidar", "huge"])
def test_clusters_in_a_large_grid(shape, device):
    """On a GPU, their index has several levels."""
    corners = (torch.rand(30, 1, 4) * (torch.tensor([3, *shape]) - int32([0, 3, 3, 40]))).int()
    sites = (corners + random_sites([3, 3, 40], 1, 0.1)).flatten(0, 1).unique(dim=0)
    layer = Layer(sites[torch.randperm(len(sites))], shape, 3, CUBE, TWOS, ONES, ONES)
    same = oracle.neighbors(layer._replace(stride=ONES), layer.sites)
    assert_identical([submanifold(layer.to(device))], [same])
    reached, neighbors = sceneops.strided_neighbors(*layer.to(device))
    assert_identical(
        [reached, neighbors], [reached.unique(dim=0), oracle.neighbors(layer, reached)]
    )
    assert (neighbors >= 0).any(dim=1).all()
    assert_identical([reached], [sceneops.strided_neighbors(*layer)[0]])


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("shape", "batch_size"),
    [([2**21, 2**21, 2**20 - 1], 2), ([2**31 - 1] * 2, 2), ([4, 4], 2**31 - 1)],
)
def test_both_ends_of_the_largest_grids(shape, batch_size, device):
    axes = len(shape)
    corner = random_sites([2] * axes, 1, 1)
    sites = torch.cat([corner, int32([batch_size, *shape]) - 1 - corner])
    layer = Layer(sites, shape, batch_size, [3] * axes, *[[1] * axes] * 3)
    assert_identical([submanifold(layer.to(device))], [oracle.neighbors(layer, sites)])
    reached, neighbors = sceneops.strided_neighbors(*layer.to(device))
    assert len(reached) == 2 * 3**axes
    assert reached.tolist() == sorted(reached.tolist())
    assert_identical([neighbors], [oracle.neighbors(layer, reached)])


def test_second_derivatives(device):
    layer = cube_layer([2, 2, 2], 0.5)._replace(kernel_size=[1, 1, 3]).to(device)
    neighbors, rows = submanifold(layer), len(layer.sites)
    shapes = (rows, 2), (2, 3, 2), (rows, 2)
    tensors = [torch.randn(x, dtype=torch.float64, device=device).requires_grad_() for x in shapes]

    def run(x, w, r):
        features = sceneops.sparse_conv(x, w, neighbors, None, r, relu=True)
        return sceneops.sparse_to_dense(features, *layer[:3])

    assert torch.autograd.gradgradcheck(run, tensors, fast_mode=True)
    pooled = sceneops.sparse_max_pool(tensors[0], neighbors).square().sum()
    (grad,) = torch.autograd.grad(pooled, tensors[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="sparse_max_pool: the second derivative"):
        grad.sum().backward()


@pytest.mark.parametrize("rows", [[], [[0, 1, 1]]], ids=["no_inputs", "none_in_a_window"])
def test_no_result_sites(rows, device):
    sites = int32(rows, device).view(-1, 3)
    reached, down = sceneops.strided_neighbors(sites, [4, 4], 1, [1, 1], [2, 2], [0, 0], [1, 1])
    assert (reached.shape, down.shape) == ((0, 3), (0, 1))
    up = sceneops.invert_neighbors(down, len(rows))
    check(
        lambda x, w, b: sceneops.sparse_conv(sceneops.sparse_conv(x, w, down, b), w, up, b),
        lambda x, w, b: 0 * x * w.sum() + b,
        [whole(len(rows), 2), whole(2, 1, 1, 2), whole(2)],
        device,
    )


@pytest.mark.kernels
def test_entries_that_are_no_row_count_as_absent(device):
    clean = int32([[0, -1], [-1, 1], [-1, -1], [1, -1]])
    wild = int32([[0, 2], [2**31 - 1, 1], [-(2**31), -2], [1, 99]], device)
    features = whole(2, 3)
    check(
        lambda x, w: sceneops.sparse_conv(x, w, wild),
        lambda x, w: oracle.conv_over_map(x, w, clean),
        [features, whole(4, 2, 3)],
        device,
    )
    check(
        lambda x: sceneops.sparse_max_pool(x, wild),
        lambda x: torch.stack([x[0], x[1], 0 * x[0], x[1]]),
        [features],
        device,
    )


def test_nan_reaches_only_the_rows_that_read_it(device):
    neighbors = int32([[0, 1], [1, 0], [2, -1]], device)
    features = torch.tensor([[math.nan], [1], [-math.inf]], device=device)
    weight = torch.tensor([[[1], [math.inf]]], device=device)
    assert_exact(
        sceneops.sparse_conv(features, weight, neighbors, relu=True), [[math.nan], [math.nan], [0]]
    )
    maxima = sceneops.sparse_max_pool(features.expand(3, 17), neighbors)
    assert_exact(maxima, [[math.nan] * 17, [math.nan] * 17, [-math.inf] * 17])


def test_a_map_without_an_inverse_gives_no_gradient(device):
    neighbors = int32([[0, 1]], device).expand(2, 2)
    features = torch.ones(2, 1, device=device, requires_grad=True)
    convolved = sceneops.sparse_conv(features, features.new_ones(1, 2, 1), neighbors)
    assert convolved.tolist() == [[2], [2]]
    for result in (convolved, sceneops.sparse_max_pool(features, neighbors)):
        with pytest.raises(ValueError, match="at most once in each column"):
            result.sum().backward()


def test_a_given_inverse_serves_the_gradient(device):
    neighbors = submanifold(cube_layer([3, 4, 5], 0.5)).to(device)
    assert_identical([neighbors.flip(1)], [sceneops.invert_neighbors(neighbors, len(neighbors))])
    check(
        lambda x, w: sceneops.sparse_conv(x, w, neighbors, inverse=neighbors.flip(1)),
        lambda x, w: oracle.conv_over_map(x, w, neighbors.cpu()),
        [whole(len(neighbors), 3), whole(2, *CUBE, 3)],
        device,
    )
    with pytest.raises(ValueError, match="inverse must have the shape of an inverted map"):
        sceneops.sparse_conv(
            *(whole(*x).to(device) for x in [(1, 3), (2, 27, 3)]), neighbors, inverse=neighbors
        )


def test_autocast(device):
    neighbors = submanifold(cube_layer([2, 3, 3], 0.5)).to(device)
    x, w, b = (whole(*s).to(device) for s in [(len(neighbors), 2), (2, *CUBE, 2), (2,)])
    with torch.autocast(neighbors.device.type, torch.bfloat16):
        result = sceneops.sparse_conv(x.bfloat16(), w, neighbors, b, x)
    assert_identical([result], [sceneops.sparse_conv(x, w, neighbors, b, x).bfloat16()])


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("site", "message"),
    [
        ([0, 1, 2, 3], r"be distinct, but got \[0, 1, 2, 3\] repeated in rows 0 and 2"),
        ([0, 0, 0, 4], r"spatial_shape \[2, 3, 4\], but got \[0, 0, 0, 4\] in row 2"),
        ([0, 0, -1, 0], "lie within"),
        ([1, 0, 0, 0], "lie within batch_size 1"),
        ([-(2**31), 2**31 - 1, 0, 0], "lie within"),
    ],
)
def test_bad_sites_are_named(site, message, device):
    sites = int32([[0, 1, 2, 3], [0, 0, 0, 0], site], device)
    layer = Layer(sites, [2, 3, 4], 1, CUBE, TWOS, ONES, ONES)
    for call in (
        lambda: submanifold(layer),
        lambda: sceneops.strided_neighbors(*layer),
        lambda: sceneops.sparse_to_dense(torch.ones(3, 2, device=device), *layer[:3]),
    ):
        with pytest.raises(ValueError, match=f"sceneops::.*: sites must .*{message}"):
            call()


def test_bad_arguments_are_named():
    layer = cube_layer([2, 3, 4], 0.5)
    neighbors, features = submanifold(layer), whole(len(layer.sites), 4)
    with pytest.raises(ValueError, match=r"weight must have the layout \(out_channels, \*kernel"):
        sceneops.sparse_conv(features, whole(*CUBE, 4, 4), neighbors)
    with pytest.raises(ValueError, match="residual must have the shape of the result"):
        sceneops.sparse_conv(features, whole(5, *CUBE, 4), neighbors, None, features)
    with pytest.raises(TypeError, match="weight must have the dtype of features"):
        sceneops.sparse_conv(features, whole(5, *CUBE, 4).half(), neighbors)
    with pytest.raises(TypeError, match="sites must have dtype int32"):
        submanifold(layer._replace(sites=layer.sites.long()))
    with pytest.raises(ValueError, match="kernel_size must be odd"):
        submanifold(layer._replace(kernel_size=[3, 2, 3]))
    with pytest.raises(ValueError, match="stride must have 3 values"):
        sceneops.strided_neighbors(*layer._replace(stride=[2]))
    with pytest.raises(ValueError, match="spatial_shape must hold a window"):
        sceneops.strided_neighbors(*layer._replace(padding=[0, 0, 0]))
