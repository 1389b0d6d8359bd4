"""A grid inside scripted, traced, compiled and exported modules, and in sceneops-run."""

import pytest
import torch
from torch import nn

from grid.oracle import scene
from sceneops import BoundedSparseDenseGrid, SparseDenseGrid, UnBoundedSparseDenseGrid
from support.compare import assert_all, assert_identical, assert_near
from support.running import saved_and_loaded

ops = torch.ops.sceneops


class Field(nn.Module):
    def __init__(self, grid):
        super().__init__()
        self.grid = grid

    def forward(self, x):
        features, masks = self.grid(x, "linear")
        blocks, cells, offsets, _ = self.grid.query(x)
        return features, masks, blocks, cells, offsets


WAYS = {
    "script": lambda module, _: saved_and_loaded(torch.jit.script(module)),
    "trace": lambda module, x: saved_and_loaded(torch.jit.trace(module, x)),
    "compile": lambda module, _: torch.compile(module, fullgraph=True, dynamic=True),
    "export": lambda module, x: torch.export.export(
        module, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    ).module(),
}


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("way", WAYS)
def test_results_and_gradients_at_another_size(device, way):
    grid, x = scene(device)
    eager = Field(grid)
    module = WAYS[way](eager, x[:7])
    actual, expected = module(x.requires_grad_()), eager(x)
    assert_identical(actual, expected)
    gradients = [
        torch.autograd.grad(results[0].square().sum(), [x, *holder.parameters()])
        for results, holder in [(actual, module), (expected, eager)]
    ]
    assert_all(assert_near, *gradients)


@pytest.mark.parametrize(
    "kind", [SparseDenseGrid, UnBoundedSparseDenseGrid, BoundedSparseDenseGrid]
)
def test_every_method_of_a_saved_grid(device, kind):
    eager = kind(3, 2, 2, 2, device=device, grow=True)
    grid = saved_and_loaded(torch.jit.script(eager))
    points = torch.tensor([[0.0, 0, 0], [0.5, 0.5, 0.5]], device=device)
    assert_identical(grid.spatial_init_(points), eager.spatial_init_(points))
    values = torch.randn_like(eager.embeddings)
    for holder in (grid, eager):
        holder.embeddings.data.copy_(values)
        holder.prune_(holder.items()[0][-1:])
        holder.construct_grid_neighbor_lut_(1, False)
    assert_identical(grid.items(), eager.items())
    assert_identical(grid(points), eager(points))
    assert_identical(grid.get_bbox(), eager.get_bbox())
    positions = grid.cell_to_world(*grid.items()[:2])
    assert torch.equal(
        grid.transform_world_to_cell(positions), eager.transform_world_to_cell(positions)
    )


def test_runner_queries_a_saved_grid(device, runner):
    grid, x = scene(device)
    results = runner(torch.jit.script(Field(grid)), x.cpu(), "--device", device)
    assert_identical(map(torch.from_numpy, results), Field(grid)(x))


@pytest.mark.kernels
def test_backward_operator_skips_blocks_out_of_range(device):
    grid, x = scene(device, count=4)
    blocks = torch.zeros(4, 8, dtype=torch.int32, device=device)
    blocks[:, 5] = torch.tensor([70, -1, 2**31 - 1, -(2**31)])
    z = torch.ones(4, 4, device=device)
    results = ops._grid_blend(
        grid.embeddings, x, blocks, z, None, None, 3, "linear", 1, [], [True] * 3
    )
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("grows", ["eager", "scripted"])
def test_training_goes_on_in_both_twins_after_one_grows(device, grows):
    eager = SparseDenseGrid(3, 8, 1, 2, device, grow=True)
    twins = {"eager": eager, "scripted": torch.jit.script(eager)}
    for point in torch.tensor([[[1.5, 0, 0]], [[20.5, 0, 0]]]):
        coords, *_ = twins[grows].spatial_init_(point)
        for grid in twins.values():
            grid(point, "linear")[0].sum().backward()
    assert eager.embeddings.grad.sum() == 4
    twins[grows].prune_(coords)
    assert eager.embeddings.grad.sum() == 2
