"""Streams, graphs, several GPUs, and more boxes than a CPU test has time for."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sceneops
from nms import samples, scenes, switches
from nms.routes import assert_kept, run_nms
from support.compare import assert_exact
from support.cuda import (
    assert_capture_raises,
    needs_two_gpus,
    on_a_side_stream,
    replays,
    require_free_memory,
)

pytestmark = pytest.mark.cuda


def test_side_stream(call):
    tensors = call.tensors("cuda")
    call.assert_right(on_a_side_stream(call, tensors), tensors)


@pytest.mark.parametrize("name", ["fans", "dense_chain"])
def test_side_stream_on_the_tree(name):
    scene = scenes.HARD[name](switches.CUDA_OWN_SORT_LIMIT + 1, "cuda")
    kept = on_a_side_stream(lambda *x: run_nms(*x, scene.threshold), [scene.boxes, scene.scores])
    assert_kept(kept, scene.expected())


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


@pytest.mark.parametrize("n", [100, 15_000])
def test_graph_replays_on_new_data(fixed_shape, n):
    n = min(n, 300) if fixed_shape.operator == "box_iou_rotated" else n
    # Lower scores leave no candidates, which shows what is left over from the replay before.
    for outputs, tensors in replays(
        fixed_shape, lambda: fixed_shape.tensors("cuda", n), (1, 0.5, 1)
    ):
        fixed_shape.assert_right(outputs, tensors)


def test_capture_of_an_operator_that_waits_raises(data_dependent):
    tensors = data_dependent.tensors("cuda")
    assert_capture_raises(data_dependent, tensors)
    data_dependent.check(tensors)


@needs_two_gpus
def test_gpu_that_is_not_the_current_one(call):
    with torch.cuda.device(0):
        call.check(call.tensors("cuda:1"))
        assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("name", scenes.HARD)
def test_hard_input_of_500_000_boxes(name):
    scenes.HARD[name](500_000, "cuda").check()


@pytest.mark.parametrize("n", switches.on_both_sides(switches.CUDA_TOP_LEVEL))
@pytest.mark.parametrize("name", ["fans", "dense_chain", "mixed_sizes"])
def test_top_level_of_the_tree(name, n):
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
