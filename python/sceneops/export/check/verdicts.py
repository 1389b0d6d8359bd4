"""Checks the output of sceneops-run. Each function returns a summary, or raises `CheckFailed`."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

_FLOW_TOLERANCE = 1e-3  # Of the mean length; on average, since rounding can flip the warp's mask.
_SCORE_TOLERANCE = 1e-4
_BOX_TOLERANCE = 0.01  # Pixels, metres or radians.
# Rounding can tip a box across a threshold or a cut-off, so one in this many may lack a partner.
_DETECTIONS_PER_STRAY = 25
_FEWEST_DETECTIONS = 10
# malloc keeps up to a quarter of this in each thread's cache, and counts it as in use.
_HEAP_SLACK_PER_THREAD = 1 << 20


class CheckFailed(Exception):
    """A step of the check failed in an expected way, so its message needs no traceback."""


def compare_results(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> str:
    """Compares a flow, or one image's or cloud's detections, with eager Python's results."""
    forms = [[(x.dtype, tuple(x.shape)) for x in side] for side in (actual, expected)]
    if forms[0] != forms[1]:
        raise CheckFailed(f"expected the results {forms[1]}, got {forms[0]}")
    if len(expected) == 1:
        return _compare_flow(actual[0], expected[0])
    return _compare_detections(actual, expected)


def judge_memory(report: str, device: str, threads: int) -> str:
    """Checks for memory growth in the report that `sceneops-run --threads` printed."""
    lines = re.findall(r"^memory (.+): (?:no growth|grew by (\d+) bytes)", report, re.MULTILINE)
    if device == "cuda" and sum("GPU" in kind for kind, _ in lines) != 2:
        raise CheckFailed("the runner did not report the GPU's memory")
    for kind, growth in lines:
        allowed = 0 if "GPU" in kind else threads * _HEAP_SLACK_PER_THREAD
        if int(growth or 0) > allowed:
            raise CheckFailed(f"memory {kind} grew by {growth} bytes; {allowed} are allowed")
    if not lines:
        return "no wrong result; memory was not measured"
    heap = sum(int(growth or 0) for _, growth in lines)
    on_gpu = "no growth on the GPU, and " if device == "cuda" else ""
    return f"no wrong result; {on_gpu}the heap grew by {heap} bytes"


def _compare_flow(actual: Tensor, expected: Tensor) -> str:
    error, length = (float(x.norm(dim=1).mean()) for x in (actual - expected, expected))
    summary = f"a flow of {length:.2f} px is {error:.1e} px from eager Python's on average"
    if not error < _FLOW_TOLERANCE * length:
        raise CheckFailed(summary)
    return summary


def _compare_detections(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> str:
    ours, theirs = _detections(*actual), _detections(*expected)
    if len(theirs) < _FEWEST_DETECTIONS:
        raise CheckFailed(f"eager Python's {len(theirs)} detections are too few to compare")
    # Rows are paired by content, since rounding may swap scores that nearly tie.
    gaps = (ours[:, None] - theirs[None]).abs()
    are_partners = (gaps[..., 0] == 0) & (gaps[..., 1] < _SCORE_TOLERANCE)
    are_partners &= gaps[..., 2:].amax(dim=2) < _BOX_TOLERANCE
    found = int(are_partners.any(dim=0).sum())
    summary = f"{len(ours)} detections hold {found} of eager Python's {len(theirs)}"
    if max(len(ours), len(theirs)) - found > len(theirs) // _DETECTIONS_PER_STRAY:
        raise CheckFailed(summary)
    return summary


def _detections(boxes: Tensor, scores: Tensor, labels: Tensor, count: Tensor) -> Tensor:
    """Returns a row of label, score and box for each detection, after checking the padding."""
    rows = torch.cat([labels[0, :, None], scores[0, :, None], boxes[0]], dim=1)
    spare = rows[int(count) :]
    if (spare[:, 0] != -1).any() or spare[:, 1:].any():
        raise CheckFailed("the rows past the count are not padding")
    return rows[: int(count)]
