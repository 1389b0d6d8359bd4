"""Interpolation in the sparse-dense grid, beside a dense table of blocks in plain PyTorch."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import sceneops
from bench import plain, traffic, workloads
from bench.row import OURS, Contest, Row, Run, TimeTarget, WithSetUp

CONTENDERS = (OURS, *plain.CONTENDERS)
SIDE, POINTS, RADIUS = 8, 1_000_000, 200
# The plain version's table holds the blocks this far from the origin.
REACH = 40


@dataclass(frozen=True)
class Scene:
    """Points on a bumpy sphere, and a grid with room for about twice the blocks that they fill."""

    points: int = POINTS
    radius: int = RADIUS
    # The targets are stated on the CPU's random numbers.
    made_on: str = "cpu"

    @property
    def area(self) -> float:
        """The sphere's area, relative to that of the default scene."""
        return (self.radius / RADIUS) ** 2

    def surface(self, device: str) -> Tensor:
        points = workloads.on(self.made_on, workloads.surface_points, 1, self.points)
        return points[0].to(device) * self.radius

    def empty_grid(self, channels: int, device: str) -> sceneops.SparseDenseGrid:
        return sceneops.SparseDenseGrid(3, round(60_000 * self.area), channels, SIDE, device)


SCENE = Scene()


def block_table(grid: sceneops.SparseDenseGrid) -> Tensor:
    """Each block's index, or -1."""
    blocks, indices = grid.engine.items()
    table = torch.full((2 * REACH,) * 3, -1, device=grid.device)
    table[(blocks.long() + REACH).unbind(1)] = indices
    return table


def _corners(table: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
    """The eight corners of each cell, which must exist, and their rows of the embeddings."""
    lattice = low.long()[:, None] + torch.tensor(
        list(itertools.product([0, 1], repeat=3)), device=low.device
    )
    blocks = table[(lattice // SIDE + REACH).unbind(2)]
    cell_x, cell_y, cell_z = (lattice % SIDE).unbind(2)
    return lattice, ((blocks * SIDE + cell_z) * SIDE + cell_y) * SIDE + cell_x


def _touched_bytes(table: Tensor, embeddings: Tensor, x: Tensor) -> int:
    is_touched = torch.zeros(embeddings.shape[:2], dtype=torch.bool, device=x.device).flatten()
    is_touched[_corners(table, x.detach().floor())[1]] = True
    return int(is_touched.sum()) * embeddings[0, 0].nbytes


def _plain_linear(table: Tensor, embeddings: Tensor, x: Tensor) -> Tensor:
    low = x.detach().floor()
    t = x - low
    lattice, rows = _corners(table, low)
    values = embeddings.flatten(0, 1).index_select(0, rows.flatten()).view(len(x), 8, -1)
    weights = torch.where(lattice > low[:, None], t[:, None], 1 - t[:, None])
    shares = weights[..., :1] * weights[..., 1:2] * weights[..., 2:]
    return (values * shares).sum(1).to(values.dtype)


def interpolation_contest(
    channels: int, order: int, device: str, scene: Scene = SCENE, dtype: torch.dtype = torch.float32
) -> Contest:
    """Order 1 adds the gradients to features and positions, and 2 an eikonal loss's."""
    grid, x = scene.empty_grid(channels, device).to(dtype), scene.surface(device)
    grid.spatial_init_(x)
    grid.embeddings.data.normal_()
    table = block_table(grid)
    z = torch.randn(len(x), channels, dtype=dtype, device=device)
    grid.requires_grad_(order > 0)
    inputs = grid.embeddings, x.requires_grad_(order > 0)

    def step(forward: Callable[[], Tensor]) -> Sequence[Tensor]:
        features = forward()
        if order == 0:
            return [features]
        if order == 1:
            return [features, *torch.autograd.grad(features, inputs, z)]
        (slopes,) = torch.autograd.grad(features, x, z, create_graph=True)
        return torch.autograd.grad((slopes.norm(dim=1) - 1).square().sum(), inputs)

    def with_plain(function: Callable[..., Tensor]) -> Run:
        return partial(step, partial(function, table, *inputs))

    contenders: dict[str, Callable[[], Run]] = {
        OURS: lambda: partial(step, lambda: grid(x, "linear")[0]),
        "eager": lambda: with_plain(_plain_linear),
    }
    if order < 2:  # Compiled graphs have no second derivative.
        contenders["compiled"] = lambda: with_plain(plain.compiled(_plain_linear))
    expected = with_plain(_plain_linear)()
    tolerance = max(1e-4, 8 * torch.finfo(dtype).eps)
    check = partial(plain.assert_close, expected=expected, tolerance=tolerance)
    cost = traffic.reading(x, _touched_bytes(table, *inputs), z if order else None)
    return Contest(contenders, check, cost=cost)


def _allocation_contest(device: str) -> Contest:
    grid, x = SCENE.empty_grid(1, device), SCENE.surface(device)

    def check(_: object) -> None:
        assert grid(x, "linear", mask_all_corners=True)[1].all()

    run = WithSetUp(grid.engine.clear, partial(grid.spatial_init_, x))
    return Contest({OURS: lambda: run}, check)


def call_row(device: str, name: str, make: Callable[..., Contest], ms: float | None = None) -> Row:
    """`ms` is its target on a GPU."""
    if device == "cuda" and ms:
        return Row(name, "targets", device, "call", partial(make, device), TimeTarget(ms))
    return Row(name, "extra", device, "call", partial(make, device))


def rows(device: str) -> Iterator[Row]:
    row = partial(call_row, device)
    yield row("grid linear, 8 features", partial(interpolation_contest, 8, 0), 0.25)
    yield row("grid linear, 8 features, with backward", partial(interpolation_contest, 8, 1), 0.65)
    yield row("grid spatial_init_ 1,000,000 points", _allocation_contest, 0.35)
    if device == "cuda":
        yield row("grid linear, 8 features, eikonal step", partial(interpolation_contest, 8, 2))
        for channels in (1, 5, 32):
            name = f"grid linear, {channels} features"
            yield row(name, partial(interpolation_contest, channels, 0))
            yield row(f"{name}, with backward", partial(interpolation_contest, channels, 1))
