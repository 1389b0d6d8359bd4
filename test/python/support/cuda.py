"""Ways to run an operator on a GPU."""

import gc
import warnings
from contextlib import contextmanager

import pytest
import torch

needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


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


def capture(function, *arguments):
    """A graph of the call, and the results that each replay overwrites."""
    graph = torch.cuda.CUDAGraph()
    with capturing(graph, lambda: function(*arguments)):
        results = function(*arguments)
    return graph, results


def assert_capture_raises(function, tensors, match):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        with (
            capturing(torch.cuda.CUDAGraph(), lambda: function(*tensors)),
            pytest.raises(RuntimeError, match=match),
        ):
            function(*tensors)


def require_free_memory(gib):
    gc.collect()
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gib * 2**30:
        pytest.skip(f"needs {gib} GiB of free GPU memory")
