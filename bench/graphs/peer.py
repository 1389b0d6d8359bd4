"""Times tuned PyTorch, as a process of its own: `python -m bench.graphs.peer WORKLOAD DEVICE`.

It compiles the model and prints a line. Once it has read one, it prints the time in milliseconds.
So it can compile beside other processes, and still have the GPU to itself while it is timed.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench import timing
from bench.graphs.cases import Workload
from bench.graphs.peer_models import Peer, make_peer

WARM_UP_CALLS = 3


@torch.no_grad()
def checked_run(peer: Peer, compiled: Callable[..., Any], device: str) -> Callable[[], Any]:
    """Returns a call whose results were checked. On a GPU it replays a CUDA graph, if it can."""
    run: Callable[[], Any] = partial(compiled, *peer.inputs)
    for _ in range(WARM_UP_CALLS):
        results = run()
    if device == "cuda" and not peer.waits:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = run()
        run = graph.replay
        run()
    peer.check([x.cpu() for x in ([results] if isinstance(results, Tensor) else results)])
    return run


@torch.no_grad()
def time_ms(run: Callable[[], Any], device: str) -> float:
    """The median wall time from a call to its synchronised result."""
    return timing.call_ms({"peer": run}, device, timing.FULL)["peer"]


def main(path: str, device: str) -> None:
    """Compiles the peer of the saved workload, waits for its turn, and times it."""
    from torch._inductor import config

    config.freezing = True
    with redirect_stdout(sys.stderr), torch.serialization.safe_globals([Workload]):
        peer = make_peer(torch.load(path), device)
        compiled: Callable[..., Any] = peer.model
        if not peer.waits:
            compiled = torch.compile(peer.model, fullgraph=True, dynamic=False)
        run = checked_run(peer, compiled, device)
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    times = [time_ms(run, device)]
    if device == "cuda":
        # cuDNN's search may beat its heuristics. Its choices are kept for each thread, so the
        # search needs a new one.
        torch.backends.cudnn.benchmark = True
        with ThreadPoolExecutor(1) as pool:
            search = pool.submit(lambda: time_ms(checked_run(peer, compiled, device), device))
            times.append(search.result())
    print("with cuDNN's heuristics, then its search:", *times, file=sys.stderr, flush=True)
    print(min(times), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
