"""Every operator gives one answer at each vector width, the baseline included.

The families also sweep their kernels at each width, but for the grid's filters, which rely on this.
"""

import pytest
import torch

from library.table import TABLE, Call
from support.compare import assert_identical, assert_near
from support.running import require_wider_cpu_vectors_than, run_python

# As channels of a filter, enough for its unrolled loop and for a remainder at each width.
ROWS = 47

REPLAY = """
import sys
import torch
import sceneops
from library.table import Call

calls = torch.load(sys.argv[1])
torch.save([Call(name).outcome(arguments) for name, arguments in calls], sys.argv[1])
print(torch.backends.cpu.get_cpu_capability())
"""


def in_float64(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


@pytest.mark.parametrize("width", ["DEFAULT", "AVX2"])
def test_a_narrower_width_agrees_with_the_widest(width, tmp_path):
    require_wider_cpu_vectors_than(width)
    calls = [Call(name, ROWS) for name in TABLE if name != "grid_uniform_sample"]
    cases = [(call, call.copies()) for call in calls]
    cases += [(call, call.changed(in_float64, call.tensor_names(True))) for call in calls]
    path = tmp_path / "calls.pt"
    torch.save([(call.name, arguments) for call, arguments in cases], path)

    assert run_python(REPLAY, path, ATEN_CPU_CAPABILITY=width.lower()) == width

    for (call, arguments), results in zip(cases, torch.load(path), strict=True):
        for narrow, wide in zip(results, call.outcome(arguments), strict=True):
            if wide.is_floating_point():
                assert_near(narrow, wide)
            else:
                assert_identical([narrow], [wide])
