"""Two ranks under DistributedDataParallel train as one process does."""

import os
import subprocess
import sys

import pytest
import torch

from distributed import ranks
from support.compare import assert_identical
from support.parallel import made_once

pytestmark = pytest.mark.long


def run_ranks(folder):
    command = [sys.executable, ranks.__file__, folder]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = made_once(tmp_path_factory, "ranks", run_ranks)
    return [torch.load(folder / f"{rank}.pt") for rank in range(ranks.RANKS)]


def test_two_ranks_match_one_process_and_keep_identical_maps(outcomes):
    first, second = (trained for trained, _ in outcomes)
    for name, (gradients, state) in ranks.train_all().items():
        assert all(gradient.any() for gradient in gradients[-2:])
        # Integers, and so the map's keys and indices, must be equal.
        torch.testing.assert_close(first[name], (gradients, state), rtol=1e-9, atol=1e-12)
        assert_identical(first[name][1].values(), second[name][1].values())


def test_what_would_train_the_wrong_rows_raises_on_every_rank(outcomes):
    for _, errors in outcomes:
        for broadcasts in (False, True):
            assert "resized under DistributedDataParallel" in errors["growth", broadcasts][0]
            for fault in ("own points", "own points before wrapping"):
                error, has_own_block = errors[fault, broadcasts]
                assert "differs between rank 0 (1 keys) and rank 1 (1 keys)" in error
                assert has_own_block
        # Only rank 0 has keys. A broadcast hands them on, as it does any module's state.
        assert errors["none", True][0] is None
        assert "rank 1 (0 keys)" in errors["none", False][0]
        assert errors["table", False] == (None, True)
        assert "differs between" in errors["table", True][0]
        assert errors["table", True][1]
