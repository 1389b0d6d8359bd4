"""What each rank runs. Without a process group, one process takes all ranks' data."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from sceneops.models import NarrowPWCNet, PWCNet
from torch.nn.parallel import DistributedDataParallel

from sceneops import HashSet, UnBoundedSparseDenseGrid
from sceneops.distributed import all_gather_rows

RANKS, STEPS = 2, 2


def train(model, make_batches, loss_of):
    """The last gradients and the final state. `make_batches(step)` gives each rank's input."""
    is_shared = dist.is_initialized()
    wrapped = DistributedDataParallel(model, broadcast_buffers=False) if is_shared else model
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(STEPS):
        batches = make_batches(step)
        own = [batches[dist.get_rank()]] if is_shared else batches
        if isinstance(model, UnBoundedSparseDenseGrid):
            model.prune_(model.items()[0][::3])
            model.spatial_init_(all_gather_rows(torch.cat(own)))
        optimizer.zero_grad()
        (sum(loss_of(wrapped, batch) for batch in own) / len(own)).backward()
        optimizer.step()
    return [parameter.grad for parameter in model.parameters()], model.state_dict()


def eikonal_loss(grid, points):
    features, _ = grid(points.requires_grad_())
    (slopes,) = torch.autograd.grad(features.sum(), points, create_graph=True)
    return (features - 1).square().mean() + (slopes.square().sum(1) - 1).square().mean()


def train_all():
    torch.manual_seed(0)
    grid = UnBoundedSparseDenseGrid(3, 400, 2, 2, 0.5).double()
    grid.embeddings.data.normal_()
    return {
        "grid": train(
            grid,
            lambda step: [torch.randn(20 + 7 * rank, 3).double() + step for rank in range(RANKS)],
            eikonal_loss,
        ),
        **{
            kind.__name__: train(
                kind().double(),
                lambda _: list(torch.rand(RANKS, 2, 1, 3, 64, 64).double()),
                lambda model, frames: (model(*frames) - 1).square().mean(),
            )
            for kind in (PWCNet, NarrowPWCNet)
        },
    }


def misuse(fault, broadcasts):
    """The error, or None, and whether this rank still has its own block."""
    grid = UnBoundedSparseDenseGrid(3, 1 if fault == "growth" else 8, 1, 2, 1.0, grow=True)
    own = torch.full((1, 3), 10.0 * dist.get_rank())
    try:
        if fault == "own points before wrapping" or (fault == "none" and dist.get_rank() == 0):
            grid.spatial_init_(own, 0)
        model = DistributedDataParallel(grid, broadcast_buffers=broadcasts)
        if fault in ("growth", "own points"):
            grid.spatial_init_(all_gather_rows(own) if fault == "growth" else own, 0)
        model(own)[0].sum().backward()
    except RuntimeError as error:
        return str(error), grid(own)[1].item()
    return None, grid(own)[1].item()


def wrap_own_tables(broadcasts):
    """The same for a map without parameters, which may be a rank's own unless it is broadcast."""
    model, own = torch.nn.Linear(1, 1), torch.tensor([[dist.get_rank()]]).int()
    model.seen = HashSet(1, 4)
    model.seen.insert(own)
    try:
        DistributedDataParallel(model, broadcast_buffers=broadcasts)(own.float()).sum().backward()
    except RuntimeError as error:
        return str(error), model.seen.find(own).item()
    return None, model.seen.find(own).item()


def take_normals_on_one_rank():
    model = DistributedDataParallel(UnBoundedSparseDenseGrid(3, 8, 1, 2), broadcast_buffers=False)
    if dist.get_rank() == 0:
        points = torch.zeros(1, 3, requires_grad=True)
        torch.autograd.grad(model(points)[0].sum(), points)


FAULTS = ["growth", "own points", "own points before wrapping", "none"]


def run_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=RANKS, rank=rank)
    errors = {
        (x, broadcasts): misuse(x, broadcasts) for x in FAULTS for broadcasts in (False, True)
    }
    errors |= {("table", x): wrap_own_tables(x) for x in (False, True)}
    take_normals_on_one_rank()
    torch.save((train_all(), errors), folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    # Forked ranks share their imports, which take longer than their work. DDP needs this one.
    import torch._dynamo

    torch.multiprocessing.start_processes(run_rank, [Path(sys.argv[1])], RANKS, start_method="fork")
