"""Calls from several threads, and more boxes than a CPU test has time for."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sceneops
from nms import samples, scenes, switches
from nms.routes import assert_kept, run_nms
from support.compare import assert_exact
from support.cuda import (
    require_free_memory,
)

pytestmark = pytest.mark.cuda


def test_calls_on_several_streams_at_once():
    def check_on_a_new_stream(scene):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(5):
                scene.check()

    inputs = [scenes.clusters(n, "cuda") for n in (100, 1000, 3000, 5000)]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(len(inputs)) as threads:
        list(threads.map(check_on_a_new_stream, inputs))


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_refused_wait_leaves_no_kernel_to_answer_the_next_call():
    refused, following = scenes.clusters(1000, "cuda"), scenes.piles(50, "cuda")
    refused.check()
    torch.cuda._sleep(50_000_000)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchronizing"):
            refused.run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.current_stream().query()
    following.check()


@pytest.mark.parametrize("name", scenes.HARD)
def test_hard_input_of_500_000_boxes(name):
    scenes.HARD[name](500_000, "cuda").check()


@pytest.mark.parametrize("n", switches.on_both_sides(switches.CUDA_TOP_LEVEL))
@pytest.mark.parametrize("name", ["fans", "dense_chain", "mixed_sizes"])
def test_top_level_of_the_bvh(name, n):
    scenes.HARD[name](n, "cuda").check()


@pytest.mark.parametrize(
    ("make", "n"), [(samples.clusters, 500_000), (samples.rotated_clusters, 150_000)]
)
def test_many_random_boxes_as_on_the_cpu(make, n):
    boxes, scores = make(n), torch.rand(n)
    assert_kept(run_nms(boxes.cuda(), scores.cuda(), 0.6), run_nms(boxes, scores, 0.6))


@pytest.mark.parametrize("kind", ["upright", "labelled", "rotated"])
def test_ten_million_boxes(kind):
    scenes.clusters(10_000_000, "cuda", kind == "rotated", kind == "labelled").check()


def test_memory_is_linear_in_the_number_of_boxes():
    for n in (100_000, 1_000_000):
        scene = scenes.clusters(n, "cuda")
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        scene.run()
        assert torch.cuda.max_memory_allocated() - before < 400 * n


@pytest.mark.large
def test_iou_matrix_of_more_than_two_to_the_31_elements():
    require_free_memory(12)
    boxes = samples.rotated_clusters(46_400)
    last_rows = sceneops.box_iou_rotated(boxes.cuda(), boxes.cuda())[-20:].cpu()
    torch.cuda.empty_cache()
    assert_exact(last_rows, sceneops.box_iou_rotated(boxes[-20:], boxes))
