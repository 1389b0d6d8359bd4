"""Input past a stated limit, and absurd options, are refused at once and under a cap on memory."""

import faulthandler
import math
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from library.table import TABLE, Call
from support.compare import assert_identical
from support.running import run_python

SPARE_BYTES, SECONDS_A_CALL = 128 << 20, 60
OVER_28, OVER_30 = 2**28 + 1, 2**30 + 1
WINDOW_OPTIONS = "kernel_size", "patch_size", "stride", "padding", "dilation", "dilation_patch"


def huge(*shape, dtype=torch.float32):
    return torch.zeros((), dtype=dtype).expand(shape)


def pair(*shape):
    return {"input1": huge(*shape), "input2": huge(*shape)}


def scored(rows, columns=4):
    return {"boxes": huge(rows, columns), "scores": huge(rows)}


def cells(*shape):
    return huge(*shape, dtype=torch.int32)


# Within every stated limit, but the result would take 200 GiB or more.
TOO_LARGE = [
    ("knn", {"k": 10**9, "query": huge(2, 99, 3)}),
    ("voxelize", {"max_points": 2**30, "points": torch.zeros(1, 999)}),
    ("voxelize_padded", {"max_voxels": 10**9, "max_points": 32}),
    ("scatter_pillars", {"height": 10**6, "width": 10**6}),
    ("nms_padded", {"max_output": 10**9, "boxes": huge(99, 1, 4), "scores": huge(99, 1, 1)}),
    ("roi_align", {"pooled_height": 32768, "pooled_width": 32768, "rois": huge(99, 5)}),
    ("roi_align_max", {"pooled_height": 32768, "pooled_width": 32768}),
    ("correlation", {"patch_size": 10**5}),
    ("correlation", {"padding": 10**6}),
    ("cost_volume", {"radius": 10**5}),
    ("sparse_to_dense", {"spatial_shape": [10**4] * 3}),
    ("invert_neighbors", {"inputs": 2**31 - 1}),
    ("box_iou_rotated", {"boxes1": huge(10**6, 5), "boxes2": huge(10**6, 5)}),
]

# An operator, the arguments that replace the table's, and what the message says.
LIMITS = [
    ("correlation", pair(OVER_28, 1, 1, 1), f"at most {2**28}"),
    ("correlation", pair(1, 1, 1, OVER_28), f"at most {2**28}"),
    *(
        ("correlation", {option: [1, OVER_28]}, f"{option} must be at most {2**28}")
        for option in WINDOW_OPTIONS
    ),
    ("correlation", {"kernel_size": 3, "dilation": 2**27}, f"span at most {2**28}"),
    ("correlation", {"patch_size": 4, "dilation_patch": 2**27}, f"span at most {2**28}"),
    ("cost_volume", pair(1, OVER_28, 1, 1), f"at most {2**28}"),
    ("cost_volume", {"step": OVER_28}, f"step must be at most {2**28}"),
    ("cost_volume", {"radius": 2**27 + 1}, f"radius must be at most {2**27}"),
    ("warp", {"input": huge(1, 1, OVER_28, 1), "flow": huge(1, 2, OVER_28, 1)}, f"most {2**28}"),
    ("nms", scored(OVER_30), f"at most {2**30}"),
    ("batched_nms", {**scored(OVER_30), "idxs": cells(OVER_30)}, f"at most {2**30}"),
    ("soft_nms", {**scored(OVER_30), "idxs": None}, f"at most {2**30}"),
    ("nms_rotated", {**scored(OVER_30, 5), "idxs": None}, f"at most {2**30}"),
    ("box_iou_rotated", {"boxes2": huge(OVER_30, 5)}, f"at most {2**30}"),
    ("_box_iou_degrees", {"boxes1": huge(OVER_30, 5)}, f"at most {2**30}"),
    ("nms_padded", {"boxes": huge(1, 2**15, 4), "scores": huge(1, 2**15, 2**15 + 1)}, f"{2**30}"),
    ("nms_padded", {"boxes": huge(0, 2**32, 4), "scores": huge(0, 2**32, 2**32)}, f"{2**30}"),
    ("nms_padded", {"max_output": OVER_30}, f"max_output must lie between 0 and {2**30}"),
    ("nms_padded", {"score_threshold": math.nan}, "score_threshold must be a number"),
    *(
        (name, {option: 32769}, f"{option} must .* 32768")
        for name in ("roi_align", "roi_align_max", "_roi_align_backward")
        for option in ("pooled_height", "pooled_width", "sampling_ratio")
    ),
    ("roi_align", {"input": huge(1, 1, 1, OVER_30)}, f"width must .* {2**30}"),
    ("roi_align", {"input": huge(2**15, 1, 2**15 + 1, 1)}, f"height must .* {2**30}"),
    ("deform_conv2d", {"input": huge(9, 4, 2**14, 2**13)}, f"input must .* {2**27 - 1} pixels"),
    ("deform_conv2d", {"pad_h": 2**15, "pad_w": 2**15}, f"output must .* {2**27 - 1} pixels"),
    ("roi_align", {"spatial_scale": math.inf}, "spatial_scale must be finite"),
    ("voxelize_dynamic", {"points": huge(OVER_30, 3)}, f"at most {2**30}"),
    ("voxelize", {"points": huge(OVER_30, 3)}, f"at most {2**30}"),
    ("voxelize_padded", {"points": huge(2**15, 2**15 + 1, 3)}, f"at most {2**30}"),
    ("voxelize", {"max_points": OVER_30}, f"max_points must .* {2**30}"),
    ("voxelize", {"max_points": 0}, "max_points must be positive"),
    ("voxelize", {"max_voxels": 0}, "max_voxels must be positive"),
    ("voxelize", {"point_range": [0, 0, 0, 1, 1, 2**31]}, r"fewer than 2\^31"),
    ("dynamic_scatter", {"feats": huge(OVER_30, 1), "coors": cells(OVER_30, 3)}, f"{2**30}"),
    ("group_points", {"coors": cells(OVER_30, 3)}, f"at most {2**30}"),
    ("scatter_pillars", {"features": huge(OVER_30, 1), "coors": cells(OVER_30, 4)}, f"{2**30}"),
    ("chamfer", {"x": huge(9, 2**30 // 9, 3)}, f"at most {2**30}"),
    ("knn", {"query": huge(1, 2**29, 3), "points": huge(1, 2**29 + 1, 3)}, f"at most {2**30}"),
    ("knn", {"query": huge(1, 2**62, 1), "points": huge(1, 2**62, 1)}, f"at most {2**30}"),
    ("knn", {"k": OVER_30}, f"k must be at most {2**30}"),
    ("farthest_points", {"points": huge(1, 2**29 + 1, 3)}, f"at most {2**29}"),
    ("_neighbor_index", {"points": huge(OVER_30, 3)}, f"at most {2**30}"),
    ("voxelize_padded", {"max_voxels": OVER_30}, f"max_voxels must be at most {2**30}"),
    ("scatter_pillars", {"width": 2**31}, f"width must be at most {2**31 - 1}"),
    *(
        (name, options, f"{next(iter(options))}.* must give a result that fits the .* GiB")
        for name, options in TOO_LARGE
    ),
    ("submanifold_neighbors", {"sites": cells(2**31, 4)}, f"at most {2**31 - 1} rows"),
    ("submanifold_neighbors", {"kernel_size": [103] * 3}, f"at most {2**20} taps"),
    ("submanifold_neighbors", {"spatial_shape": [2**21, 2**21, 2**20]}, r"fewer than 2\^63 cells"),
    ("strided_neighbors", {"padding": [2**22] * 3}, r"result's .* fewer than 2\^63 cells"),
    ("strided_neighbors", {"sites": cells(2**28, 4)}, f"at most {2**28 - 1} rows"),
    ("sparse_conv", {"features": huge(2**31, 4)}, f"at most {2**31 - 1} rows"),
    ("hash_create", {"capacity": 2**31 - 2}, f"capacity must .* {2**31 - 3}"),
    ("hash_resize", {"capacity": 2**31 - 2}, f"capacity must .* {2**31 - 3}"),
    ("hash_unpack", {"keys": cells(2**31 - 2, 3)}, f"{2**31 - 3}"),
    ("hash_create", {"dim": 2**24 + 1}, f"dim must .* {2**24}"),
    ("grid_query", {"grid_dim": 1025}, "grid_dim must .* 1024"),
    ("grid_blocks", {"dilation": 513}, "dilation must .* 512"),
    ("grid_integrate_", {"depth": huge(1, 2**24 + 1), "color": None}, f"at most {2**24}"),
    ("grid_depth_blocks", {"depth": huge(2**24 + 1, 2**24)}, f"at most {2**24}"),
    ("grid_depth_blocks", {"depth": torch.full((1, 1), 1e6)}, f"at most {2**26} blocks"),
    ("grid_ray_sample", {"max_samples_per_ray": 2**24 + 1}, f"between 1 and {2**24}"),
    ("grid_convolution", {"weights": huge(47, 47, 47, 9)}, "at most 45"),
    ("grid_gaussian_filter", {"size": 47}, "between 1 and 45"),
]

# Each would pass for a small number if it were cut to 32 bits, doubled or negated.
LARGE = 2**31, 2**32 + 1, 2**62, 2**63 - 1
NEGATIVE = -(2**31), 1 - 2**32, -(2**63)
# Options without a limit, and a modest value that must give the same result.
SATURATING = {
    ("roi_align", "sampling_ratio"): -1,
    ("roi_align_max", "sampling_ratio"): -1,
    ("multiscale_roi_align", "sampling_ratio"): -1,
    ("_roi_align_max", "sampling_ratio"): -1,
    ("_roi_align_backward", "sampling_ratio"): -1,
    ("voxelize", "max_voxels"): 1000,
    ("hash_reserve_", "capacity"): -1,
    ("grid_blocks", "extent"): 1000,
    ("grid_blocks", "extents"): 1000,
    ("grid_depth_blocks", "extent"): 1000,
    ("grid_depth_blocks", "extents"): 1000,
}


def cap_memory():
    torch.set_num_threads(1)  # Each thread's stack would count.
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    cap = pages * resource.getpagesize() + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


@contextmanager
def watched(*case):
    """Leaves the case as the last one named if it crashes, and ends the process if it hangs."""
    print(*case, file=sys.stderr, flush=True)
    faulthandler.dump_traceback_later(SECONDS_A_CALL, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def check_stated_limits():
    for name, changes, message in LIMITS:
        call = Call(name)
        assert set(changes) <= {argument.name for argument in call.operator._schema.arguments}
        with watched(name, *changes), pytest.raises(ValueError, match=f"sceneops::.*{message}"):
            call.outcome(call.arguments | changes)


def check_absurd_option(call, option, value):
    def outcome(number):
        given = call.arguments.get(option)
        numbers = [number] * max(len(given), 1) if isinstance(given, list) else number
        return call.outcome(call.copies() | {option: numbers})

    modest = SATURATING.get((call.name, option), 0)
    if modest * value > 0:
        assert_identical(outcome(value), outcome(modest))
    else:
        with pytest.raises(ValueError, match="sceneops::"):
            outcome(value)


def check_absurd_options():
    for call in map(Call, TABLE):
        for argument in call.operator._schema.arguments:
            if str(argument.real_type) in ("int", "List[int]"):
                # A number of bytes may well need more than 32 bits.
                for value in (LARGE[2:] if argument.name == "most_bytes" else LARGE) + NEGATIVE:
                    with watched(call.name, argument.name, value):
                        check_absurd_option(call, argument.name, value)


UNDER_A_CAP = """
import sceneops
from library import test_limits

test_limits.cap_memory()
test_limits.check_stated_limits()
test_limits.check_absurd_options()
"""


def test_refusals_need_little_memory():
    run_python(UNDER_A_CAP)


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "options"), TOO_LARGE, ids=[name for name, _ in TOO_LARGE])
def test_a_result_larger_than_the_gpu_is_refused_by_name(name, options):
    call = Call(name)
    call.arguments |= options
    call.move("cuda")
    with pytest.raises(ValueError, match=f"{next(iter(options))}.* GiB of memory on cuda"):
        call.outcome()
