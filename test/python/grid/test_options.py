"""The methods' options and random draws stay live in saved and compiled modules."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from grid.dense import camera, holed_grid
from support.compare import assert_identical
from support.running import saved_and_loaded


class Sampler(nn.Module):
    def __init__(self, grid):
        super().__init__()
        self.grid = grid

    def forward(self, x):
        return self.grid.uniform_sample(100) - self.grid.uniform_sample(100) + x


@pytest.mark.parametrize("is_frozen", [False, True], ids=["plain", "frozen"])
@pytest.mark.parametrize("way", ["script", "trace"])
def test_every_call_draws_afresh(device, way, is_frozen):
    eager, x = Sampler(holed_grid(device, 2)).eval(), torch.zeros(3, device=device)
    saved = (
        torch.jit.script(eager) if way == "script" else torch.jit.trace(eager, x, check_trace=False)
    )
    results = []
    for module in (saved_and_loaded(torch.jit.freeze(saved) if is_frozen else saved), eager):
        torch.manual_seed(1)
        results.append([module(x) for _ in range(4)])  # TorchScript optimises after the first.
    assert_identical(*results)
    assert len(torch.cat(results[0]).unique(dim=0)) == 400


def fused(grid, x, n, step):
    depth = x.new_full((30, 40), 5.0)
    grid.integrate_(depth, *CAMERA, step, None, 1.0, n)
    return [grid.embeddings.clone()]


def filtered(grid, _, n, step):
    grid.gaussian_filter_(n, step)
    return [grid.embeddings.clone()]


CAMERA = camera()
# Each takes the grid, rows of three, an odd integer and a float.
CALLS = {
    "forward": lambda grid, x, n, _: grid(x, "linear", n > 3),
    "spatial_init_": lambda grid, x, n, _: grid.spatial_init_(0 * x, n // 4, n > 3),
    "depth_init_": lambda grid, x, n, step: grid.depth_init_(
        x.new_full((3, 4), 4.0), *CAMERA, step, 1.0, n
    ),
    "integrate_": fused,
    "gaussian_filter_": filtered,
    "uniform_sample": lambda grid, _, n, __: [grid.uniform_sample(n)],
    "ray_find_near_far": lambda grid, x, n, step: grid.ray_find_near_far(x, -x, step, n),
    "ray_sample": lambda grid, x, n, _: grid.ray_sample(x, -x, 0 * x[:, 0], 9 + x[:, 0], n),
    "extract_surface": lambda grid, _, n, step: grid.extract_surface(
        *grid.embeddings.unbind(2), step, -n, n > 3
    ),
}


class Caller(nn.Module):
    def __init__(self, name, device):
        super().__init__()
        self.call, self.grid = CALLS[name], holed_grid(device, 3, 2).requires_grad_(False)
        self.grid.reserve(200)

    def forward(self, x, *options):
        return tuple(self.call(self.grid, x, *(options or (x.size(0), x.size(0) / 8))))


def assert_same_outcome(run, expected):
    outcomes = []
    for function in (run, expected):
        torch.manual_seed(1)
        outcomes.append(function())
    assert_identical(*outcomes)


@pytest.mark.parametrize("name", CALLS)
def test_a_trace_follows_options_made_of_sizes(device, name):
    module, x = Caller(name, device), torch.randn(5, 3, device=device)
    traced = saved_and_loaded(torch.jit.trace(module, x[:3], check_trace=False))
    assert_same_outcome(lambda: traced(x), lambda: module(x))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("name", CALLS)
def test_the_compiler_takes_numpy_values_and_tensors(device, name):
    eager, x = Caller(name, device), torch.randn(5, 3, device=device)
    compiled = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    for options in [
        (np.int64(3), np.float32(0.5)),
        (np.int64(5), np.float32(0.25)),
        (torch.tensor(5), torch.tensor([0.75])),
    ]:
        assert_same_outcome(lambda: compiled(x, *options), lambda: eager(x, *options))  # noqa: B023
