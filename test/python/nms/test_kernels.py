"""A few calls that between them launch every CUDA kernel, to be run under compute-sanitizer."""

from dataclasses import replace

import pytest
import torch

import sceneops
from nms import calls, edges, oracle, samples, scenes, switches
from nms.routes import assert_every_route_keeps
from support.compare import assert_all, assert_exact

pytestmark = [pytest.mark.cuda, pytest.mark.kernels]

# The inputs are made on the CPU, so that the sanitizer has few of torch's kernels to follow.


def check_on_gpu(scene, dtype=torch.float32):
    boxes, scores = scene.boxes.to(dtype).cuda(), scene.scores.to(dtype).cuda()
    idxs = None if scene.idxs is None else scene.idxs.cuda()
    assert_exact(replace(scene, boxes=boxes, scores=scores, idxs=idxs).run(), scene.expected())


@pytest.mark.parametrize(
    ("n", "is_rotated", "is_labelled", "dtype"),
    [
        (switches.CUDA_TILE + 1, False, False, torch.float32),
        (switches.CUDA_TILE + 1, True, False, torch.float32),
        (switches.CUDA_ALL_PAIRS_STEP, True, True, torch.float64),
        (switches.CUDA_ALL_PAIRS_WINDOW + 1, False, True, torch.float64),
        (switches.CUDA_ALL_PAIRS_WINDOW + 1, True, False, torch.float32),
        (switches.CUDA_ALL_PAIRS_LIMIT, False, False, torch.float32),
        (switches.CUDA_ALL_PAIRS_LIMIT + 1, False, True, torch.float64),
        (switches.CUDA_ALL_PAIRS_LIMIT + 1, True, True, torch.float32),
        (switches.CUDA_BVH_LEVELS[-1] + 1, False, False, torch.float32),
        (switches.CUDA_OWN_SORT_LIMIT + 1, False, True, torch.float32),
    ],
    ids=str,
)
def test_clusters(n, is_rotated, is_labelled, dtype):
    check_on_gpu(scenes.clusters(n, "cpu", is_rotated, is_labelled), dtype)


@pytest.mark.parametrize(
    "name", ["pile", "fans", "sparse_chain", "dense_chain", "negative_threshold"]
)
@pytest.mark.parametrize("n", [switches.CUDA_ALL_PAIRS_WINDOW + 1001, switches.BVH_SIZE["cuda"]])
def test_hard_input(name, n):
    check_on_gpu(scenes.HARD[name](n, "cpu"))


@pytest.mark.parametrize("fan", [40, 2 * switches.CUDA_SECOND_SEARCH_LIMIT])
@pytest.mark.parametrize("is_rotated", [False, True], ids=["upright", "rotated"])
def test_second_search(is_rotated, fan):
    scene = scenes.chain_behind_a_fan(switches.BVH_SIZE["cuda"], "cpu", fan)
    check_on_gpu(scene.rotated() if is_rotated else scene)


def test_third_pass():
    check_on_gpu(scenes.chains_that_outlast_passes("cpu"))


@pytest.mark.parametrize("n", [800, 2100])
def test_rotated_boxes_that_the_bvh_leaves_to_greedy_nms(n):
    """On an H100, warps share the tiles of the fewer boxes, and not of the others."""
    scene = scenes.HARD["dense_chain"](n, "cpu").rotated()
    assert_every_route_keeps(scene.expected(), "cuda", scene.boxes, scene.scores, scene.threshold)


@pytest.mark.parametrize("is_rotated", [False, True], ids=["upright", "rotated"])
def test_labelled_float64_boxes_that_the_bvh_leaves_to_greedy_nms(is_rotated):
    n = switches.CUDA_LABELLED_ALL_PAIRS_LIMIT + 1
    scene = replace(scenes.HARD["dense_chain"](n, "cpu"), idxs=torch.full((n,), 7))
    check_on_gpu(scene.rotated() if is_rotated else scene, torch.float64)


def test_special_coordinates():
    boxes, scores = edges.special_boxes(torch.float32), samples.tied_scores(250)
    assert_every_route_keeps(oracle.nms(boxes, scores, 0.0), "cuda", boxes, scores, 0.0)


@pytest.mark.parametrize("keys", [2000, *switches.CUDA_MERGE_CHANGES])
def test_padded(keys):
    for call in (calls.PADDED, calls.PADDED_BY_CLASS):
        call.check(call.tensors("cuda", keys // 6 + 1))


def test_padded_over_several_chunks_of_half_boxes():
    boxes, scores = (x.half() for x in samples.detections(2, 400, 3))
    outputs = sceneops.nms_padded(boxes.cuda(), scores.cuda(), 0.5, 1200)
    assert_all(assert_exact, outputs, oracle.nms_padded(boxes, scores, 0.5, 1200))


@pytest.mark.parametrize("aligned", [False, True])
def test_iou(aligned):
    boxes1, boxes2 = edges.special_rotated_boxes(torch.float32, 266).chunk(2)
    actual = sceneops.box_iou_rotated(boxes1.cuda(), boxes2.cuda(), aligned)
    assert_exact(actual, sceneops.box_iou_rotated(boxes1, boxes2, aligned))
