"""A pytest plugin that fits pytest-xdist's workers to the machine, and shares work between them."""

import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

# Each worker imports torch and collects every test, so more of them would save little.
MAX_WORKERS = 8
# For a worker and the compilers, runners and ranks that it starts.
WORKER_BYTES = 4 * 2**30


def _is_worker():
    return "PYTEST_XDIST_WORKER" in os.environ


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config):
    """What `-n auto` means. With 0, the tests run in pytest's own process."""
    cores = yield
    if config.option.capture == "no" or config.option.trace:  # Workers have no terminal.
        return 0
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    workers = min(cores, memory // WORKER_BYTES, MAX_WORKERS)
    return workers if workers > 1 else 0


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes ten seconds or more, so workers start with it")
    workers = config.getoption("numprocesses", None)
    if workers and not _is_worker():
        # With a single thread, no test would reach the parallel paths of the CPU kernels.
        threads = max(2, len(os.sched_getaffinity(0)) // workers)
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
        # An idle thread would otherwise spin on a core that another worker needs.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    if not _is_worker():
        return
    items.sort(key=lambda item: item.get_closest_marker("long") is None)
    for item in items:
        # Some tests fill the GPU's memory. Under `--dist loadgroup`, one worker takes this group.
        if item.get_closest_marker("cuda"):
            item.add_marker(pytest.mark.xdist_group("gpu"))


def made_once(tmp_path_factory, name, make) -> Path:
    """A folder that `make` has filled, once for all the workers of this run."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if _is_worker() else base) / name
    done = folder.with_suffix(".done")
    with FileLock(folder.with_suffix(".lock")):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder
