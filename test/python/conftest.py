"""Fixtures that every family's tests share."""

import gc
import os
from pathlib import Path

import pytest
import torch

import sceneops
from support import parallel
from support.disk import full_disk
from support.runner import runner
from support.torchscript import restore_public_names

__all__ = ["full_disk", "runner"]

restore_public_names()


def pytest_addoption(pluginmanager):
    # xdist asks for its number of workers before `pytest_configure`.
    pluginmanager.register(parallel)


def pytest_configure():
    # Exports with dynamic sizes spend most of their time in SymPy, and overflow its usual cache.
    os.environ.setdefault("SYMPY_CACHE_SIZE", "100000")
    # Tracing makes millions of objects, and by default each 700 of them start a collection.
    gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()  # Torch's modules and the tests stay to the end, so no collection need visit them.


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") is None:
        return
    if not sceneops.built_with_cuda():
        pytest.skip("sceneops was built without CUDA")
    if not torch.cuda.is_available():
        pytest.skip("no GPU is available")


@pytest.fixture(autouse=True)
def _seeded():
    """Gives a test the same random numbers whichever tests ran before it."""
    if torch.cuda.is_available():
        torch.manual_seed(0)
    else:  # For each device that is absent, `torch.manual_seed` would record a traceback.
        torch.default_generator.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def fresh_compiler(monkeypatch):
    torch.compiler.reset()
    # Each compilation would flush the processor's caches, only to log how long its guards take.
    monkeypatch.setattr("torch._dynamo.guards.profile_guard_manager", lambda *_: 0.0, raising=False)
    # A cached graph would not notice a change to an operator's fake, Meta or Autograd kernel.
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
        # Inductor's own kernels need not be fast, and choosing a vector width takes it seconds.
        torch._inductor.config.patch({"cpp.vec_isa_ok": False}),
    ):
        yield


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def no_tf32(monkeypatch):
    """TF32 convolutions, here or in sceneops-run, would blow a last-bit difference up to 1e-3."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real inputs, which their licences keep out of the repository."""
    folder = os.environ.get("SCENEOPS_DATA")
    if not folder:
        pytest.skip("set SCENEOPS_DATA to the folder of real inputs")
    if not Path(folder).is_dir():
        pytest.skip(f"SCENEOPS_DATA names {folder}, which is not a folder")
    return Path(folder)
