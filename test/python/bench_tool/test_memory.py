"""The benchmark's measure of a call's memory."""

import pytest
import torch

from bench import memory


def test_a_peak_counts_temporaries_but_not_inputs_or_earlier_calls(device):
    def fill(mib):
        return torch.ones(mib * 2**20, dtype=torch.uint8, device=device)

    held = fill(64)
    fill(256)
    peak = memory.peak_mib(lambda: fill(96)[0] + held[0], device)
    if peak is None:
        pytest.skip("this system does not tell a process's peak memory")
    assert peak == pytest.approx(96, abs=16)
