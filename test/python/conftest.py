"""Fixtures that every family's tests share."""

import os
from pathlib import Path

import pytest
import torch

import sceneops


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


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real inputs, which their licences keep out of the repository."""
    folder = os.environ.get("SCENEOPS_DATA")
    if not folder:
        pytest.skip("set SCENEOPS_DATA to the folder of real inputs")
    if not Path(folder).is_dir():
        pytest.skip(f"SCENEOPS_DATA names {folder}, which is not a folder")
    return Path(folder)
