"""Both sides of each size at which a kernel changes its way, on either device."""

from dataclasses import replace

import pytest
import torch

import sceneops
from roi_align import oracle
from roi_align.cases import STAGED, Case
from support.compare import assert_all, assert_exact, assert_near
from support.running import (
    with_threads,
)
from support.tensors import DTYPES, HALF_DTYPES, LAYOUTS, dtype_name

PATHS = [
    # CUDA stages from 16 channels, and in float32 from three samples for two pixels.
    *(Case((1, channels, 12, 16), rois) for channels in (15, 16) for rois in (5, 6)),
    # The CPU stages from 4 channels, if the rois read densely.
    *(Case((1, 3 + more, side, side), 2) for more in (0, 1) for side in (9, 60)),
    # Whole and partial quads, blocks and chunks of channels.
    *(
        Case((2, channels, 5, 18), 4, (3, 6), layout=layout)
        for channels in (1, 17, 64, 65, 132, 260)
        for layout in ("contiguous", "channels_last")
    ),
    # Runs of bins, which may start within a row.
    *(
        Case(rois=3, pooled=pooled)
        for pooled in [(1, 1), (8, 8), (5, 13), (14, 14), (16, 17), (17, 16), (1, 67), (67, 1)]
    ),
    # Lists of 8 taps: enough, too short across, down, and both ways.
    Case((1, 4, 3, 300), 2, (1, 60), 0),
    Case((1, 4, 3, 700), 2, (1, 60), 0),
    Case((1, 4, 700, 3), 2, (60, 1), 0, layout="channels_last"),
    Case((1, 2, 20, 700), 2, (1, 60), 0),
    Case((1, 2, 20, 700), 2, (1, 60), 9),
    # Maps around the backward tile of 1 by 32 and the staging tile of 64.
    *(Case((2, 16, *size), 7) for size in [(1, 1), (2, 32), (3, 33), (2, 36), (5, 13)]),
    # Rois are indexed in groups of 32, and searched 1,024 at a time.
    *(Case((3, 2, 9, 17), rois, (2, 2)) for rois in (32, 33, 129)),
]

# Channels and layout: the CPU reads these in place, staged by numbers or vectors, and by blocks.
HALF_ROUTES = [(1, "contiguous"), (8, "strided"), (16, "contiguous"), (16, "channels_last")]


@pytest.mark.kernels
@pytest.mark.parametrize("case", PATHS, ids=str)
def test_path(case, device):
    case.check(device)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_dtype(route, dtype, device):
    replace(route, dtype=dtype).check(device)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "case",
    [
        *(Case(rois=3, pooled=pooled) for pooled in [(8, 8), (5, 13), (16, 17), (1, 67), (67, 1)]),
        Case((1, 2, 20, 700), 2, (1, 60), 0),
        Case((1, 64, 2, 40), 2, (2, 64), 0, dtype=torch.float64),  # The most shared memory.
    ],
    ids=str,
)
def test_many_rois_take_longer_runs(case, device):
    input, rois, grad = case.tensors(device)
    output, _ = case.run(input, rois.repeat(100, 1), grad.repeat(100, 1, 1, 1))
    expected = case.expected(input, rois, grad)[0]
    assert_near(output.cpu(), expected.repeat(100, 1, 1, 1))


@pytest.mark.kernels
def test_more_rois_than_one_scan_covers(device):
    """Sorted by image, whole groups of them are ruled out."""
    case, copies = Case((3, 2, 9, 17), 10, (2, 2), dtype=torch.float64), 420
    input, rois, grad = case.tensors(device)
    rois[:, 0] = torch.arange(10) // 4
    output, grad_input = case.run(
        input, rois.repeat_interleave(copies, 0), grad.repeat_interleave(copies, 0)
    )
    expected_output, expected_grad = case.expected(input, rois, grad)
    torch.testing.assert_close(output.cpu(), expected_output.repeat_interleave(copies, 0))
    torch.testing.assert_close(grad_input.cpu(), copies * expected_grad)


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=dtype_name)
@pytest.mark.parametrize(("channels", "layout"), HALF_ROUTES)
def test_every_half_value_is_read_exactly(channels, layout, dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype)
    input = LAYOUTS[layout](values.view(1, channels, -1, 64))
    size = input.shape[2:]
    rois = torch.tensor([[0.0, 0, 0, size[1], size[0]]])
    outputs = [sceneops.roi_align(x, rois, 1.0, *size, 1, True) for x in (input, input.float())]
    assert_exact(*outputs)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("width", [7, 100, 1030, 2100])
def test_clusters_far_apart(width, dtype):
    """The CPU stages only the strips of 16 pixels that rois read, and lists 64 strips in a word."""
    case = Case((1, 21, 60, width), 240, (4, 4), scale=1.0, dtype=dtype)
    input = case.tensors("cpu")[0]
    centres = torch.tensor([[0, 3], [min(1024, width / 2), 30], [width - 2, 57]]).repeat(80, 1)
    corners = [centres + sign * (1 + 9 * torch.rand(240, 2)) for sign in (-1, 1)]
    rois = torch.cat([torch.zeros(240, 1), *corners], 1).to(torch.promote_types(dtype, torch.float))
    expected = oracle.roi_align(input.double(), rois, *case.options)
    for threads in (1, 3):
        assert_near(with_threads(threads, sceneops.roi_align, input, rois, *case.options), expected)


@pytest.mark.parametrize("channels", [2, 18])
def test_number_of_threads_changes_no_bit(channels):
    case = replace(STAGED, shape=(1, channels, 30, 40), rois=400)
    run = case.run, *case.tensors("cpu")
    assert_all(assert_exact, with_threads(1, *run), with_threads(5, *run))
