"""Any ordinary tensor, in any ordinary mode."""

import pytest
import torch

from nms import calls, oracle, samples, scenes, switches
from nms.routes import assert_every_route_keeps, assert_kept, run_nms
from support.running import with_threads
from support.tensors import DTYPES, HALF_DTYPES, LAYOUTS, dtype_name

BOX_LAYOUTS = ["transposed", "strided", "cropped", "unaligned", "expanded_batch"]


def laid_out(tensor, layout):
    if not tensor.is_floating_point():  # The layouts surround their views with NaN.
        return laid_out(tensor.view(torch.float64), layout).view(torch.int64)
    if tensor.dim() == 1:
        return LAYOUTS[layout](tensor[:, None])[:, 0]
    return LAYOUTS[layout](tensor)


def cast(tensors, dtype):
    return [x.to(dtype) if x.is_floating_point() else x for x in tensors]


@pytest.mark.parametrize("layout", [*BOX_LAYOUTS, "expanded_channels"])
def test_layout(call, layout, device):
    for dtype in (torch.float32, torch.float16, torch.float64):
        call.check([laid_out(x, layout) for x in cast(call.tensors(device, 50), dtype)])


@pytest.mark.parametrize("layout", BOX_LAYOUTS[:-1])
@pytest.mark.parametrize("is_rotated", [False, True], ids=["upright", "rotated"])
def test_layout_of_many_boxes(is_rotated, layout, device):
    scene = scenes.clusters(switches.BVH_SIZE[device], device, is_rotated, is_labelled=True)
    boxes, scores, idxs = (laid_out(x, layout) for x in (scene.boxes, scene.scores, scene.idxs))
    assert_kept(run_nms(boxes, scores, scene.threshold, idxs), scene.expected())


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_dtype(call, dtype, device):
    call.check(cast(call.tensors(device), dtype))


@pytest.mark.parametrize("box_dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("score_dtype", DTYPES, ids=dtype_name)
def test_boxes_and_scores_have_independent_dtypes(box_dtype, score_dtype, device):
    boxes, scores = samples.clusters(150).to(box_dtype), torch.randn(150).to(score_dtype)
    assert_every_route_keeps(oracle.nms(boxes, scores, 0.5), device, boxes, scores, 0.5)
    for call in (calls.ROTATED, calls.PADDED):
        boxes, scores, *labels = call.tensors(device, 40)
        call.check([boxes.to(box_dtype), scores.to(score_dtype), *labels])


@pytest.mark.parametrize("n", [0, 1])
def test_no_box_and_one_box(call, n, device):
    call.check(call.tensors(device, n))


@pytest.mark.parametrize("low", HALF_DTYPES, ids=dtype_name)
def test_autocast_computes_in_float32_at_least(call, low, device):
    for dtype in (low, torch.float32, torch.float64):
        tensors = cast(call.tensors(device, 40), dtype)
        with torch.autocast(device, low):
            outputs = call(*tensors)
        call.assert_right(outputs, cast(tensors, torch.promote_types(dtype, torch.float32)))


def test_only_the_padded_results_are_differentiable(call, device):
    tensors = [x.requires_grad_(x.is_floating_point()) for x in call.tensors(device)]
    outputs = call(*tensors)
    call.assert_right(outputs, tensors)
    assert outputs[0].requires_grad == (call.operator == "nms_padded")


@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_threads(threads):
    with_threads(threads, scenes.clusters(40_000, "cpu", is_labelled=True).check)
    with_threads(threads, scenes.fans(switches.BVH_SIZE["cpu"], "cpu").check)
    with_threads(threads, calls.PADDED.check, calls.PADDED.tensors("cpu"))
