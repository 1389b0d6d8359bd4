"""Two ranks under DistributedDataParallel train as one process does."""

import subprocess
import sys

import torch

from distributed import ranks
from support.compare import assert_identical


def test_two_ranks_match_one_process_and_keep_identical_maps(tmp_path):
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", ranks.__file__, tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(ranks.RANKS))
    for name, (gradients, state) in ranks.train_all().items():
        assert all(gradient.any() for gradient in gradients[-2:])
        # Integers, and so the map's keys and indices, must be equal.
        torch.testing.assert_close(first[name], (gradients, state), rtol=1e-9, atol=1e-12)
        assert_identical(first[name][1].values(), second[name][1].values())
