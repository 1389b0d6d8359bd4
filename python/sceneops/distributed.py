"""Helps the ranks of a distributed job to keep identical hash maps and grids."""

import torch
import torch.distributed as dist
from torch import Tensor


def all_gather_rows(rows: Tensor, group: "dist.ProcessGroup | None" = None) -> Tensor:
    """Concatenates the rows of every rank, in rank order. Each rank must call it.

    Ranks that insert the gathered keys or points into equal maps get equal indices, which
    DistributedDataParallel needs. On CUDA the call synchronises, to learn the row counts.

    Args:
        rows: An (N, ...) tensor. N may differ between ranks, but the other sizes may not.
        group: The process group, or None for the default one.

    Returns:
        The rows of all ranks, with no gradient. If `torch.distributed` is not initialised, it is
        `rows.detach()`.
    """
    rows = rows.detach()
    if not (dist.is_available() and dist.is_initialized()):
        return rows
    ranks = dist.get_world_size(group)
    counts = rows.new_zeros(ranks, dtype=torch.int64)
    counts[dist.get_rank(group)] = len(rows)
    dist.all_reduce(counts, group=group)
    own = torch.cat([rows, rows.new_zeros(int(counts.max()) - len(rows), *rows.shape[1:])])
    parts = [torch.empty_like(own) for _ in range(ranks)]
    dist.all_gather(parts, own, group=group)
    return torch.cat([part[:count] for part, count in zip(parts, counts.tolist(), strict=True)])
