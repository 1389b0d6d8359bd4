"""What keeps the hash maps of several processes equal."""

import torch
import torch.distributed as dist
from torch import Tensor


def all_gather_rows(rows: Tensor, group: "dist.ProcessGroup | None" = None) -> Tensor:
    """Every rank's rows, in the order of the ranks and without gradients. Their numbers may differ.

    With no process group, it is the rows themselves.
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
