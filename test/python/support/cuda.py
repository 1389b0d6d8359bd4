"""Ways to run an operator on a GPU."""

from contextlib import contextmanager

import pytest
import torch


def on_a_side_stream(function, tensors):
    late = [torch.zeros_like(tensor) for tensor in tensors]
    # The first call loads kernels, which waits for the device and would hide a wrong stream.
    function(*tensors)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel launched on any other stream runs during this pause, and reads zeros.
        torch.cuda._sleep(50_000_000)
        for target, source in zip(late, tensors, strict=True):
            target.copy_(source)
        outputs = function(*late)
    torch.cuda.synchronize()
    return outputs


@contextmanager
def capturing(graph, warm_up):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        warm_up()
    with torch.cuda.graph(graph, stream=stream):
        yield


def require_free_memory(gib):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gib * 2**30:
        pytest.skip(f"needs {gib} GiB of free GPU memory")
