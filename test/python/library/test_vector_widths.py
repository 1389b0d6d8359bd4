"""Every operator gives one answer at each vector width, the baseline included.

Torch fixes the width for a whole process, so one interpreter for each width does all the work: it
replays the table, and runs `check` from the `vector_widths.py` of each family that has one.
"""

from pathlib import Path

import pytest
import torch

from library.table import TABLE, Call
from nms.samples import rotated_clusters
from support.compare import assert_identical, assert_near
from support.running import run_python

FAMILIES = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/vector_widths.py"))
# As channels of a filter, enough for its unrolled loop and for a remainder at each width.
ROWS = 47

AT_A_WIDTH = """
import importlib
import sys
import torch
import sceneops
from library.table import Call

_, path, *families = sys.argv
torch.save([Call(name).outcome(arguments) for name, arguments in torch.load(path)], path)
for family in families:
    torch.manual_seed(0)
    importlib.import_module(f"{family}.vector_widths").check()
print(torch.backends.cpu.get_cpu_capability())
"""


def in_float64(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


@pytest.mark.long
@pytest.mark.parametrize("width", ["DEFAULT", "AVX2"])
def test_a_narrower_width_agrees_with_the_widest_and_with_the_oracles(width, tmp_path):
    widest = torch.backends.cpu.get_cpu_capability()
    if widest == width or widest not in ("AVX2", "AVX512"):
        pytest.skip(f"this processor runs {widest}")
    calls = [Call(name, ROWS) for name in TABLE if name != "grid_uniform_sample"]
    cases = [(call, call.copies()) for call in calls]
    castable = [
        call for call in calls if "tree" not in call.arguments
    ]  # An index has its own dtype.
    cases += [(call, call.changed(in_float64, call.tensor_names(True))) for call in castable]
    boxes = rotated_clusters(100, 50)
    cases.append((Call("box_iou_rotated"), {"boxes1": boxes, "boxes2": boxes}))
    path = tmp_path / "calls.pt"
    torch.save([(call.name, arguments) for call, arguments in cases], path)

    assert FAMILIES
    assert run_python(AT_A_WIDTH, path, *FAMILIES, ATEN_CPU_CAPABILITY=width.lower()) == width

    for (call, arguments), results in zip(cases, torch.load(path), strict=True):
        for narrow, wide in zip(results, call.outcome(arguments), strict=True):
            # The last bit of an IoU can decide which boxes NMS keeps.
            if wide.is_floating_point() and call.name != "box_iou_rotated":
                assert_near(narrow, wide)
            else:
                assert_identical([narrow], [wide])
