"""The reconstruction operators in saved and compiled modules, on streams and in CUDA graphs."""

import copy
import math

import pytest
import torch
from torch import nn

from grid.dense import CELL, camera, holed_grid
from sceneops import SparseDenseGrid
from support.compare import assert_exact, assert_identical
from support.cuda import (
    assert_capture_raises,
    capture,
    on_a_side_stream,
    require_free_memory,
)
from support.running import saved_and_loaded

ops = torch.ops.sceneops


class Scanner(nn.Module):
    def __init__(self, grid):
        super().__init__()
        self.grid = grid.requires_grad_(False)

    def forward(self, depth, intrinsics, pose, rays):
        grid = self.grid
        grid.integrate_(depth, intrinsics, pose, 0.6)
        grid.gaussian_filter_(3, 2.0)
        field = grid.convolution(
            grid.embeddings, torch.ones_like(grid.embeddings[:3, :9]).view(3, 3, 3, 2)
        )
        vertices, triangles = grid.extract_surface(field[..., 0], field[..., 1], 0.0, -9.0)
        near, far = grid.ray_find_near_far(rays, -rays, 0.0, 4.0)
        indices, starts, ends, prefix = grid.ray_sample(rays, -rays, near, far, 8)
        is_found = grid(grid.uniform_sample(9), "nearest")[1]
        return vertices, triangles, indices, starts, ends, prefix, is_found


def scan(device, height=30, rays=20):
    return (
        5 + torch.randn(height, 40, device=device),
        *camera(),
        torch.randn(rays, 3, device=device),
    )


DYNAMIC = {0: torch.export.Dim.DYNAMIC}
WAYS = {
    "script": lambda module, _: saved_and_loaded(torch.jit.script(module)),
    "trace": lambda module, x: saved_and_loaded(torch.jit.trace(module, x, check_trace=False)),
    "compile": lambda module, _: torch.compile(module, fullgraph=True, dynamic=True),
    "export": lambda module, x: torch.export.export(
        module, x, dynamic_shapes=[DYNAMIC, None, None, DYNAMIC]
    ).module(),
}


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("way", WAYS)
def test_results_at_another_size(device, way):
    original = Scanner(holed_grid(device, 3, 2))
    module = WAYS[way](original, scan(device, 7, 5))
    eager, inputs = copy.deepcopy(original), scan(device)
    for _ in range(4):
        assert_identical(module(*inputs), eager(*inputs))


def test_the_runner_scans(device, runner):
    scanner, inputs = Scanner(holed_grid(device, 3, 2)), scan("cpu")
    results = runner(torch.jit.script(scanner), *inputs, "--device", device)
    assert_identical(map(torch.from_numpy, results), scanner(*inputs))


def test_a_saved_grid_allocates_and_fuses_colour(device):
    eager = SparseDenseGrid(3, 1, 5, 2, device, grow=True)
    saved = saved_and_loaded(torch.jit.script(eager))
    frame, color = scan(device)[:3], torch.rand(30, 40, 3)
    for grid in (eager, saved):
        grid.depth_init_(*frame, 2.0, 1.0, 6.0)
        grid.integrate_(*frame, 2.0, color)
    assert eager.embeddings[..., 4].any()
    assert_exact(saved.embeddings, eager.embeddings)


def calls(device):
    """Each operator as a function of its floating tensors, and those."""
    grid = holed_grid(device, 3, 5)
    field, state = grid.embeddings.detach(), grid._map()
    depth, intrinsics, pose, rays = (tensor.to(device) for tensor in scan(device))
    times, picks = rays[:, 0].abs(), torch.arange(20, device=device)
    return {
        "grid_ray_find_near_far": ((rays, -rays), (*state, 0.0, 4.0, CELL)),
        "grid_ray_sample": ((rays, -rays, times, times + 1), (*state, 8, CELL)),
        "_grid_place_samples": ((picks, rays.sigmoid()), (*state, CELL, [])),
        "grid_convolution": ((field, field[0].view(3, 3, 3, 5).clone()), state),
        "grid_gaussian_filter": ((field,), (*state, 3, 1.0)),
        "grid_marching_cubes": ((field[..., 0].clone(), field[..., 1] + 3), state),
        "grid_integrate_": ((field, depth, intrinsics, pose), (*state, 0.6, None, 1.0, CELL)),
        "grid_depth_blocks": ((depth, intrinsics, pose), (3, torch.int32, 0.6)),
    }


CAPTURABLE = ["grid_ray_find_near_far", "_grid_place_samples", "grid_convolution"]
CAPTURABLE += ["grid_gaussian_filter", "grid_integrate_"]
WAITING = ["grid_ray_sample", "grid_marching_cubes", "grid_depth_blocks"]


def as_function(name, device):
    tensors, rest = calls(device)[name]

    def function(first, *others):
        first = first.clone()
        results = getattr(ops, name)(first, *others, *rest)
        return results if isinstance(results, tuple) else [first if results is None else results]

    return function, tensors


@pytest.mark.cuda
@pytest.mark.parametrize("name", CAPTURABLE + WAITING)
def test_side_stream(name):
    function, tensors = as_function(name, "cuda")
    assert_identical(on_a_side_stream(function, tensors), function(*tensors))


@pytest.mark.cuda
@pytest.mark.parametrize("name", CAPTURABLE)
def test_graph_capture(name):
    function, tensors = as_function(name, "cuda")
    graph, results = capture(function, *tensors)
    tensors[-1][:3] *= 0.9
    graph.replay()
    assert_identical(results, function(*tensors))
    if name == "grid_integrate_":
        tensors[-1][2, 3] = math.inf
        graph.replay()
        assert_exact(results[0], tensors[0])


@pytest.mark.cuda
@pytest.mark.parametrize("name", WAITING)
def test_a_graph_refuses_what_waits(name):
    assert_capture_raises(*as_function(name, "cuda"), match=f"cannot capture {name}")


@pytest.mark.cuda
@pytest.mark.large
def test_more_than_two_to_the_31_cells():
    require_free_memory(56)
    count = 2**22 + 200
    small, large = (SparseDenseGrid(3, size, 2, 8, "cuda") for size in (200, count))
    large.engine.insert_keys(-9 - torch.arange(count - 200).int()[:, None].repeat(1, 3))
    depth, results = torch.full((30, 40), 20.0), []
    for grid in (small, large):
        indices = grid.depth_init_(depth, *camera(), 2.0)[2]
        grid.integrate_(depth, *camera(), 2.0)
        grid.gaussian_filter_(3, 1.0)
        sums = grid.convolution(grid.embeddings, torch.ones(3, 3, 3, 2))[indices]
        results.append((*grid.extract_surface(*grid.embeddings.unbind(2), 0.0, 0.9), sums))
    assert len(results[0][1]) > 100
    assert_identical(*results)
