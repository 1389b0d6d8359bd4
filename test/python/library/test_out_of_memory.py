"""Running out of memory raises, changes nothing, and leaves the operators working."""

import pytest

from library.exhaustion import container_checks
from support.running import run_python

# In a process of its own, since it leaves a trace on torch's allocator.
ON_THE_GPU = """
import sys
from library import exhaustion

exhaustion.report(getattr(exhaustion, sys.argv[1])(), "cuda")
"""


@pytest.mark.cuda
@pytest.mark.parametrize("checks", ["operator_checks", "container_checks"])
def test_at_each_allocation_on_the_gpu(checks):
    failures = run_python(ON_THE_GPU, checks)
    if failures:
        pytest.fail(failures, pytrace=False)


@pytest.mark.parametrize("label", container_checks())
def test_at_each_step_of_a_container(label):
    container_checks()[label]("cpu")
