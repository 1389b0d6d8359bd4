"""`torch.func` gives what autograd and a loop give, for every operator with a derivative."""

import pytest
import torch
from torch.func import functional_call, functionalize, grad, jacrev, jvp, vjp, vmap
from torch.utils._pytree import tree_flatten, tree_unflatten

import sceneops
from library.table import TABLE, Call, boxes, images, reals, sites
from library.training_step import LAST_DERIVATIVES
from sceneops.compat import mmcv, pytorch3d, raft, spconv

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


def is_functional(name):
    op = getattr(torch.ops.sceneops, name).default
    return not op._schema.is_mutable and torch.Tag.nondeterministic_seeded not in op.tags


def as_function(call):
    """The call's differentiable results, as a function of its floating-point tensors."""
    leaves, structure = tree_flatten(call.arguments)
    places = [i for i, x in enumerate(leaves) if torch.is_tensor(x) and x.is_floating_point()]

    def outcome(*tensors):
        given = dict(zip(places, tensors, strict=True))
        return call.outcome(tree_unflatten([given.get(*x) for x in enumerate(leaves)], structure))

    inputs = [leaves[place] for place in places]
    results = outcome(*(x.detach().requires_grad_() for x in inputs))
    kept = [index for index, x in enumerate(results) if x.requires_grad]
    return (lambda *xs: [x for i, x in enumerate(outcome(*xs)) if i in kept]), inputs, kept


def loss_of(function):
    def loss(*inputs):
        outputs = tree_flatten(function(*inputs))[0]
        return sum(
            (x.flatten() * torch.arange(x.numel(), device=x.device).cos()).sum() for x in outputs
        )

    return loss


def by_autograd(loss, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(loss(*inputs), inputs, materialize_grads=True)


def check_transforms(function, inputs, others):
    """`others` is a second set of inputs, whose results have the same shapes."""
    loss, everything = loss_of(function), tuple(range(len(inputs)))
    expected = by_autograd(loss, inputs)
    close = {"rtol": 1e-4, "atol": 1e-4, "equal_nan": True}
    torch.testing.assert_close(grad(loss, everything)(*inputs), expected, **close)

    both = jacrev(lambda *xs: loss(*xs) * torch.tensor([1, -2]).to(xs[0]), everything)(*inputs)
    torch.testing.assert_close(both, [torch.stack([x, -2 * x]) for x in expected], **close)

    stacks = [torch.stack(pair, -1) for pair in zip(inputs, others, strict=True)]
    each = [torch.stack(x) for x in zip(expected, by_autograd(loss, others), strict=True)]
    torch.testing.assert_close(vmap(grad(loss, everything), -1)(*stacks), each, **close)
    summed = grad(lambda *xs: vmap(loss, -1)(*xs).sum(), everything)(*stacks)
    torch.testing.assert_close(summed, [x.movedim(0, -1) for x in each], **close)


@pytest.mark.parametrize(
    "name", [x for x in TABLE if is_functional(x) and x not in LAST_DERIVATIVES]
)
def test_every_operator(name, device):
    call = Call(name, device=device)
    function, inputs, differentiable = as_function(call)
    if not differentiable:  # A transform must still let it through.
        passing = grad(lambda x: x.sum() + 0 * len(call.outcome()))
        assert passing(torch.ones(2)).tolist() == [1, 1]
        return
    is_sized_by_data = torch.Tag.dynamic_output_shape in call.operator.tags
    check_transforms(function, inputs, [x if is_sized_by_data else x * 0.75 for x in inputs])


def sparse_layers():
    layers = spconv.SparseSequential(
        spconv.SubMConv3d(2, 3, 3), spconv.SparseConv3d(3, 2, 2, 2), spconv.ToDense()
    )
    places = sites(9)
    return lambda x: layers(spconv.SparseConvTensor(x, places, [40] * 3, 2)), [reals(9, 2)]


def grid_parameters():
    grid, points = sceneops.UnBoundedSparseDenseGrid(3, 200, 2, 4, 0.5, "cpu"), reals(9, 3)
    grid.spatial_init_(points)

    def sample(embeddings, x):
        return functional_call(grid, {"embeddings": embeddings}, (x, "linear"))[0]

    return sample, [torch.randn_like(grid.embeddings), points]


def embedding_parameters():
    table, keys = sceneops.HashEmbedding(2, 16, 3), torch.arange(10).view(5, 2).int()
    table.engine.insert_keys(keys[:4])
    return lambda x: functional_call(table, {"embedding": x}, keys), [reals(16, 3)]


def scattering():
    coors = torch.randint(3, (9, 4)).int()
    return lambda x: mmcv.DynamicScatter([1] * 3, [0, 0, 0, 3, 3, 3], True)(x, coors)[0], [
        reals(9, 2)
    ]


def attention():
    def attend(value, locations, weights):
        return sceneops.deformable_attention(value, [(2, 3), (1, 2)], locations, weights)

    return attend, [reals(2, 8, 2, 4), torch.rand(2, 3, 2, 2, 2, 2), reals(2, 3, 2, 2, 2)]


def neighbour_index():
    index = sceneops.NeighborIndex(reals(1, 20, 3))
    return lambda x: index.knn(x, 2)[0], [reals(1, 5, 3)]


LAYERS = [
    sparse_layers,
    grid_parameters,
    embedding_parameters,
    scattering,
    attention,
    neighbour_index,
]
LAYERS += [
    lambda: (lambda a, b, at: raft.CorrBlock(a, b, 2, 1)(at), [images(2), images(2), images(2, 2)]),
    lambda: (lambda x, y: pytorch3d.chamfer_distance(x, y)[0], [reals(2, 5, 3), reals(2, 7, 3)]),
    lambda: (lambda x, y: sceneops.chamfer_3DDist()(x, y)[:2], [reals(2, 5, 3), reals(2, 7, 3)]),
]


@pytest.mark.parametrize("make", LAYERS)
def test_layers(make):
    function, inputs = make()
    check_transforms(function, inputs, [x * 0.75 for x in inputs])


def test_vmap_joins_the_batch_and_broadcasts():
    first, second = reals(4, 2, 3, 5, 6), reals(2, 3, 5, 6)
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        costs = vmap(sceneops.cost_volume, (0, None))(first, second)
    torch.testing.assert_close(costs, torch.stack([sceneops.cost_volume(x, second) for x in first]))
    shapes = [
        x.input_shapes[0] for x in profile.function_events if x.name == "sceneops::cost_volume"
    ]
    assert shapes[-1] == [8, 3, 5, 6]


def test_second_derivatives_are_right_or_raise():
    x = images(2).double()

    def loss(x):
        return sceneops.cost_volume(x, x, 1).square().sum()

    expected = torch.autograd.functional.hessian(loss, x[:1, :2, :3, :3])
    torch.testing.assert_close(jacrev(grad(loss))(x[:1, :2, :3, :3]), expected)
    slope = grad(lambda x: sceneops.warp(x, x[:, :2]).square().sum())
    with pytest.raises(NotImplementedError, match="second derivative"):
        grad(lambda x: slope(x).sum())(x)


def test_autograd_reaches_through_a_transform():
    x, weight = images(2), images(2).requires_grad_()

    def loss(x):
        return sceneops.cost_volume(x, weight, 1).square().sum()

    leaf = x.clone().requires_grad_()
    slopes = grad(loss)(x), torch.autograd.grad(loss(leaf), leaf, create_graph=True)[0]
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), weight) for x in slopes))


def test_the_backward_pass_keeps_the_autocast_of_the_forward_pass():
    def loss(x):
        with torch.autocast("cpu"):
            return sceneops.cost_volume(x, x.flip(0), 1).float().sum()

    x = torch.randn(2, 3, 4, 5)
    assert torch.equal(grad(loss)(x), by_autograd(loss, [x])[0])


def test_vmap_refuses_results_of_several_sizes():
    stack = torch.stack([boxes(9), boxes(9)[:1].expand(9, 4)])
    with pytest.raises(ValueError, match="nms: vmap needs results of one shape"):
        vmap(sceneops.nms, (0, None, None))(stack, reals(9), 0.5)


def test_a_map_that_changes_before_the_backward_pass_raises():
    table, keys = sceneops.HashEmbedding(2, 4, 1), torch.arange(4).view(2, 2).int()
    table.spatial_init_(keys[:1])
    rows, pull_back = vjp(lambda x: functional_call(table, {"embedding": x}, keys), reals(4, 1))
    table.spatial_init_(keys[1:])
    with pytest.raises(RuntimeError, match="its map changed"):
        pull_back(rows)


def test_a_backward_pass_in_inference_mode():
    x = images(2)
    costs, pull_back = vjp(lambda a: sceneops.cost_volume(a, x, 1), x)
    with torch.inference_mode():
        inferred = pull_back(costs)
    torch.testing.assert_close(inferred, pull_back(costs))


def test_tensors_as_options_and_as_weights():
    x, flow, clouds = images(2), images(2, 2), reals(2, 1, 5, 3)
    slope = grad(lambda x, scale: sceneops.warp(x, flow, scale).sum())
    assert torch.equal(slope(x, torch.tensor(0.5)), slope(x, 0.5))

    def loss(cloud, weight):
        return pytorch3d.chamfer_distance(cloud, cloud + 0.5, weights=weight)[0]

    weights = torch.tensor([[1.0], [2.0]])
    torch.testing.assert_close(
        vmap(loss)(clouds, weights), torch.stack([*map(loss, clouds, weights)])
    )


def test_the_jacobian_of_an_empty_result():
    x = images(2)
    assert jacrev(lambda x: mmcv.roi_align(x, reals(0, 5), 1))(x).shape == (0, 3, 1, 1, *x.shape)


def test_forward_mode_is_refused_by_name():
    x = images(2)
    with pytest.raises(NotImplementedError, match="cost_volume: only grad"):
        jvp(sceneops.cost_volume, (x, x), (x, x))


def test_other_transforms_still_pass():
    x = images(2)
    assert torch.equal(functionalize(sceneops.cost_volume)(x, x), sceneops.cost_volume(x, x))


@pytest.mark.usefixtures("fresh_compiler")
def test_a_transform_compiles():
    slope, x = (
        vmap(grad(lambda x: sceneops.cost_volume(x, x, 1).square().sum())),
        reals(3, 1, 2, 4, 4),
    )
    torch.testing.assert_close(torch.compile(slope, backend="aot_eager")(x), slope(x))
