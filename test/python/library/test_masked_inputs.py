"""Inputs whose size depends on data, through an export and a whole compiled graph."""

import pytest
import torch

import sceneops
from library.table import reals, whole
from library.wrappers import WRAPPERS, Function, Wrapper, clouds, pair
from sceneops.compat import flownet2, pytorch3d
from support.compare import assert_all, assert_near

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def regrouped(feats, coors):
    grouping = sceneops.group_points(coors)
    return sceneops.gather_voxels(sceneops.reduce_groups(feats, grouping, "mean"), grouping)


def scored_chamfer(x, y):
    found = sceneops.chamfer_3DDist()(x, y)
    return found, sceneops.fscore(found[0], found[1], 1.0)


def weighted(x, y, weights):
    return pytorch3d.chamfer_distance(x, y, weights=weights)[0], pytorch3d.chamfer_distance(x, y)


def grouped(n):
    return reals(n, 4), whole(2, n, 3)


def tall(n):
    return reals(2, 3, n, 6), reals(2, 3, n, 6)


def warp_channels_last(input, flow):
    return sceneops.warp(input.permute(0, 3, 1, 2), flow)


ALL = WRAPPERS | {
    "dynamic_scatter": Wrapper(sceneops.dynamic_scatter, grouped, ()),
    "regrouped": Wrapper(regrouped, grouped, ()),
    "chamfer": Wrapper(scored_chamfer, clouds, (), (1, 1)),
    "chamfer_distance-batch": Wrapper(
        weighted, lambda n: (reals(n, 4, 3), reals(n, 5, 3), 3 + reals(n)), ()
    ),
    "flownet2": Wrapper(flownet2.Correlation(2, 3, 1, 1, 1), pair, ()),
    "correlation-rows": Wrapper(sceneops.correlation, tall, (2, 3, 2, 1), (2, 2)),
    "cost_volume-rows": Wrapper(sceneops.cost_volume, tall, (1,), (2, 2)),
    "warp-channels_last": Wrapper(
        warp_channels_last, lambda n: (reals(n, 5, 6, 3), reals(n, 2, 5, 6)), ()
    ),
}


def masked(wrapper):
    """Each tensor has a mask of its own, so that the graph cannot know their sizes to be equal."""

    def run(marks, *tensors):
        cut = [
            x if axis is None else x.index_select(axis, (marks > 0).nonzero()[:, 0])
            for x, axis in zip(tensors, wrapper.axes, strict=False)
        ]
        return wrapper.function(*cut, *wrapper.numbers)

    return wrapper._replace(function=run, numbers=())


def inputs(wrapper, kept):
    return (torch.arange(9) < kept).float(), *wrapper.make(9)


def with_gradients(wrapper, tensors):
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in tensors[1:]]
    results = wrapper.results([tensors[0], *leaves])
    losses = [x.sum() for x in results if x.requires_grad]
    if losses:
        sum(losses).backward()
    return [x.double() for x in results] + [x.grad for x in leaves if x.grad is not None]


def assert_same(actual, expected):
    assert actual.shape == expected.shape
    assert_near(actual.float(), expected)


@pytest.mark.parametrize("way", ["export", "compile"])
@pytest.mark.parametrize("name", ALL)
def test_one_graph_serves_any_number_of_rows(name, way):
    eager = masked(ALL[name])
    if way == "export":
        module = Function(lambda *tensors: eager.results(tensors))
        captured = torch.export.export(module, inputs(ALL[name], 6)).module()
    else:
        captured = torch.compile(eager.function, fullgraph=True, backend="aot_eager")
    for kept in (6, 1, 0):
        tensors = inputs(ALL[name], kept)
        actual = with_gradients(eager._replace(function=captured), tensors)
        assert_all(assert_same, actual, with_gradients(eager, tensors))


def test_chamfer_distance_of_a_masked_cloud(device):
    def loss(x, y):
        return pytorch3d.chamfer_distance(x[x[:, 0] > 0][None], y)[0]

    x = torch.tensor([[1.0, 0, 0], [3, 0, 0], [-9, 0, 0]], device=device)
    y = x.new_zeros(1, 1, 3)
    assert torch.export.export(Function(loss), (x, y)).module()(x, y) == 6
    assert torch.compile(loss, fullgraph=True, backend="aot_eager")(x, y) == 6
