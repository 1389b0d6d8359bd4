"""The benchmark of the sparse backbones: its contenders agree, and its checks are not blind."""

import pytest
import torch

from bench.families import sparse
from bench.row import OURS


def small_case(is_residual):
    setting = [1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 32.0, 48.0, 40.0], 5, 1000
    return sparse.Case(
        lambda: torch.rand(200, 4) * torch.tensor([12, 12, 40, 1]), setting, is_residual, 1.0
    )


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("is_residual", [False, True])
def test_every_form_of_ours_passes_and_a_wrong_result_does_not(is_residual, is_training, device):
    torch.manual_seed(0)
    kind = torch.device(device).type
    contest = sparse.contest(small_case(is_residual), torch.float32, is_training, kind)
    for name, contender in contest.contenders.items():
        if name.startswith(OURS):
            contest.check(result := contender()())
    if is_training:
        result[2] = result[2].flip(1)
    else:
        result = 1.001 * result
    with pytest.raises(AssertionError, match="relative error"):
        contest.check(result)
