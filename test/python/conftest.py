"""Fixtures that every family's tests share."""

import os
from pathlib import Path

import pytest
import torch

import sceneops
from support.disk import full_disk
from support.runner import runner
from support.torchscript import restore_public_names

__all__ = ["full_disk", "runner"]

restore_public_names()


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
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    # A cached graph would not notice a change to an operator's fake, Meta or Autograd kernel.
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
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
