"""Interpolation through a dictionary, in float64 operations that autograd can differentiate."""

import itertools

import torch

from sceneops import UnBoundedSparseDenseGrid

MODES = ["nearest", "linear", "smooth_step"]


def interpolate(grid, embeddings, x, mode):
    """Features, whether each point's own block exists, and whether all its corners' do."""
    side = grid.grid_dim
    keys, indices = grid.engine.items()
    index_of = dict(zip(map(tuple, keys.tolist()), indices.tolist(), strict=True))
    cells = (x - torch.tensor(grid.origin, dtype=x.dtype)) / torch.tensor(
        grid.cell_size, dtype=x.dtype
    )
    low = cells.detach().floor()
    t = (cells - low).double()
    eased = 3 * t**2 - 2 * t**3 if mode == "smooth_step" else t
    features, exist = 0, []
    for corner in itertools.product([0, 1], repeat=3) if mode != "nearest" else [(0, 0, 0)]:
        lattice = low.long() + torch.tensor(corner)
        rows = (lattice // side).tolist()
        blocks = torch.tensor([index_of.get(tuple(row), -1) for row in rows], dtype=torch.int64)
        values = embeddings.double()[blocks, (lattice % side * side ** torch.arange(3)).sum(1)]
        weight = torch.where(torch.tensor(corner) == 1, eased, 1 - eased).prod(1, keepdim=True)
        features = features + (values if mode == "nearest" else weight * values)
        exist.append(blocks >= 0)
    is_whole = torch.stack(exist).all(0)
    return features * is_whole[:, None], exist[0], is_whole


def scene(device, channels=4, side=3, dtype=torch.float32, key_dtype=torch.int32, count=300):
    """A grid with holes around the origin, and points in and near it."""
    grid = UnBoundedSparseDenseGrid(3, 70, channels, side, 0.3, device, key_dtype).to(dtype)
    blocks = torch.cartesian_prod(*[torch.arange(-2, 2)] * 3)
    grid.engine.insert_keys(blocks[torch.randperm(64)[:58]].to(key_dtype))
    grid.embeddings.data.normal_()
    x = (torch.rand(count, 3) * 4.2 - 2.2) * side * 0.3
    return grid, x.to(device, torch.promote_types(dtype, torch.float32))


def derivatives(function, embeddings, x, z, cotangents):
    """The output, its two gradients given `z`, and the three gradients of those."""
    embeddings, x, z = leaves = [tensor.detach().requires_grad_() for tensor in (embeddings, x, z)]
    output = function(embeddings, x)
    options = {"materialize_grads": True, "allow_unused": True}
    first = torch.autograd.grad(output, (embeddings, x), z, create_graph=True, **options)
    total = sum((a * b).sum() for a, b in zip(first, cotangents, strict=True))
    return output, *first, *torch.autograd.grad(total, leaves, **options)


def with_embeddings(grid, mode):
    def function(embeddings, x):
        return torch.func.functional_call(grid, {"embeddings": embeddings}, (x, mode))[0]

    return function
