"""Seeded random cases, on any device and in any layout, against contiguous ones on the CPU."""

import pytest

from library.random_cases import FAMILIES, Draw
from support.compare import assert_all, assert_identical, assert_near

SEEDS_IN_A_TEST = 25
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)


def check(family, seed, device):
    draw = Draw(seed, "cpu", varies_layouts=False)
    try:
        expected_exact, expected_near = family(draw)
        draw = Draw(seed, device, varies_layouts=True)
        exact, near = family(draw)
        assert_identical(exact, expected_exact)
        assert_all(assert_near, near, expected_near)
    except Exception as error:
        raise AssertionError(f"{family.__name__} on {draw.device}: {draw.chosen}") from error


@pytest.mark.cuda
@pytest.mark.parametrize("first_seed", range(0, 250, SEEDS_IN_A_TEST))
@every_family
def test_cuda_agrees_with_the_cpu(family, first_seed):
    for seed in range(first_seed, first_seed + SEEDS_IN_A_TEST):
        check(family, seed, "cuda")


@every_family
def test_layouts_change_nothing_on_the_cpu(family):
    for seed in range(4):
        check(family, seed, "cpu")
