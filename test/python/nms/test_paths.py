"""Each internal path on both sides of the size where it takes over, and the hard inputs on each."""

from dataclasses import replace

import pytest
import torch

from nms import oracle, samples, scenes, switches
from nms.routes import as_one_image, assert_every_route_keeps, assert_kept, in_a_crowd, run_nms

FEW_AND_MANY = [2500, 3 * switches.BVH_SIZE["cpu"]]


@pytest.mark.parametrize("n", switches.SIZES)
def test_size(n, device):
    for is_rotated in (False, True):
        for is_labelled in (False, True):
            scenes.clusters(n, device, is_rotated, is_labelled).check()
    if n <= 2 * switches.CUDA_CHUNK + 1:
        scene = scenes.clusters(n, device)
        assert_kept(as_one_image(scene.boxes, scene.scores, scene.threshold), scene.expected())


@pytest.mark.parametrize("n", [3 * switches.CPU_LIST_LIMIT + extra for extra in (0, 1, 100, 9000)])
def test_cpu_list_gives_way_to_the_grid(n):
    # Kept boxes fill the first 60% of the order. The rest are copies, which only they suppress.
    first = scenes.lattice(n * 6 // 10, "cpu").boxes
    boxes = torch.cat([first, first[torch.randperm(len(first))]])[:n]
    assert_kept(run_nms(boxes, torch.ones(n), 0.5), torch.arange(len(first)))


@pytest.mark.parametrize("n", switches.on_both_sides(*switches.CPU_BVH_LEVELS[2:]))
@pytest.mark.parametrize("name", ["fans", "dense_chain", "mixed_sizes"])
def test_levels_of_the_cpu_bvh(name, n):
    crowd = min(n - 100, switches.BVH_SIZE["cpu"])
    scene = scenes.HARD[name](n - crowd, "cpu")
    kept = in_a_crowd(scene.boxes, scene.scores, scene.threshold, is_uneven=True, size=crowd)
    assert_kept(kept, scene.expected())


@pytest.mark.parametrize("wide", [1, 50, 3000])
@pytest.mark.parametrize("start", [1, 1000])
def test_boxes_that_span_the_cpu_grid(start, wide):
    """A few are entered in every cell. Many would fill the memory, and call for the BVH."""
    small = scenes.lattice(6000, "cpu").boxes
    strips = torch.tensor([[0, -2.0, 1e6, -1]]) - 2 * torch.arange(wide)[:, None] * torch.tensor(
        [0, 1, 0, 1]
    )
    first = torch.cat([small[:start], strips, small[start:]])
    boxes = torch.cat([first, first[torch.randperm(len(first))]])
    assert_kept(run_nms(boxes, torch.ones(len(boxes)), 0.5), torch.arange(len(first)))


@pytest.mark.parametrize("n", FEW_AND_MANY)
@pytest.mark.parametrize("name", scenes.HARD)
def test_hard_input(name, n, device):
    scene = scenes.HARD[name](n, device)
    scene.check()
    replace(scene, boxes=scene.boxes.double(), scores=scene.scores.double()).check()


@pytest.mark.parametrize("name", scenes.HARD)
def test_hard_input_behind_many_kept_boxes(name, device):
    scene = scenes.HARD[name](4000, device)
    assert_every_route_keeps(scene.expected(), device, scene.boxes, scene.scores, scene.threshold)


@pytest.mark.parametrize("name", ["pile", "fans", "sparse_chain", "dense_chain"])
def test_hard_input_of_rotated_boxes(name, device):
    scene = scenes.HARD[name](3000, device).rotated()
    assert_every_route_keeps(scene.expected(), device, scene.boxes, scene.scores, scene.threshold)


@pytest.mark.parametrize("name", ["pile", "fans", "dense_chain", "negative_threshold"])
def test_hard_input_twice_over_with_two_labels(name, device):
    scene = scenes.HARD[name](switches.BVH_SIZE[device], device)
    twice = [torch.cat([part, part]) for part in (scene.boxes, scene.scores, scene.is_kept)]
    idxs = torch.arange(2, device=device).repeat_interleave(len(scene.boxes))
    scenes.Scene(*twice, idxs, scene.threshold).check()


@pytest.mark.parametrize("reach", switches.NEIGHBOUR_COUNTS)
def test_chain_that_fills_or_overflows_the_neighbour_lists(reach, device):
    scene = scenes.chain(2000, device, reach)
    assert_every_route_keeps(scene.expected(), device, scene.boxes, scene.scores, scene.threshold)


@pytest.mark.parametrize("extra", [-2 * switches.CUDA_TILE, -switches.CUDA_TILE, -1, 1, 5000])
def test_chain_behind_a_fan_that_a_second_search_ends_or_gives_up(extra, device):
    fan = switches.CUDA_SECOND_SEARCH_LIMIT + extra
    scenes.chain_behind_a_fan(fan + switches.BVH_SIZE[device], device, fan).check()


def test_copies_of_a_chain_beyond_the_all_pairs_window(device):
    """The chain is still open when its copies have more suppressors than the window holds."""
    chain = scenes.chain(switches.CUDA_ALL_PAIRS_WINDOW, device, reach=1)
    boxes, scores = chain.boxes.repeat(2, 1), torch.cat([chain.scores, -chain.scores])
    assert_kept(run_nms(boxes, scores, chain.threshold), chain.expected())


@pytest.mark.parametrize("n", switches.on_both_sides(*switches.CUDA_MERGE_CHANGES))
def test_padded_reaches_the_end_of_the_order(n, device):
    scene = scenes.piles(n, device, size=n // 100)
    assert_kept(as_one_image(scene.boxes, scene.scores, scene.threshold), scene.expected())


@pytest.mark.parametrize("per_object", [3, 40, 300])
@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8])
def test_random_clusters(threshold, per_object, device):
    boxes, scores = samples.clusters(1200, per_object), samples.tied_scores(1200)
    expected = oracle.nms(boxes, scores, threshold)
    assert_every_route_keeps(expected, device, boxes, scores, threshold)


@pytest.mark.parametrize(
    ("threshold", "dtype", "scale"),
    [
        (0.75, torch.float32, 1),
        (0.9, torch.float64, 1),
        (0.9, torch.float32, 2**53),
        (0.9, torch.float32, 2**-56),
        (0.99, torch.float32, 1),
    ],
)
def test_crowd_at_a_high_threshold(threshold, dtype, scale):
    """The CPU's BVH then orders and bounds boxes by all four coordinates."""
    boxes = samples.crowd(1000, 30)
    boxes = (scale * torch.cat([boxes, boxes + torch.rand(1000, 4) / 2])).to(dtype)
    scores = torch.rand(2000)
    kept = in_a_crowd(boxes, scores, threshold, is_uneven=True)
    assert_kept(kept, oracle.nms(boxes, scores, threshold))


def test_crowd_of_rotated_boxes_at_a_high_threshold():
    boxes = samples.as_rotated(samples.crowd(1500, 30), torch.rand(1500, 1))
    scores = torch.rand(1500)
    assert_kept(in_a_crowd(boxes, scores, 0.8, is_uneven=True), run_nms(boxes, scores, 0.8))


@pytest.mark.parametrize("threshold", [0.0, 0.01, 0.5])
def test_random_sizes_and_shapes(threshold, device):
    corner = 2 ** (30 * torch.rand(1000, 2) - 20)
    boxes = torch.cat([corner, corner + 2 ** (24 * torch.rand(1000, 2) - 12)], 1)
    scores = torch.randn(1000)
    expected = oracle.nms(boxes, scores, threshold)
    assert_every_route_keeps(expected, device, boxes, scores, threshold)


@pytest.mark.parametrize(("per_object", "threshold"), [(5, 0.5), (100, 0.75)])
def test_equals_torchvision(per_object, threshold, device):
    theirs = pytest.importorskip("torchvision.ops").nms
    boxes, scores = samples.clusters(15_000, per_object), samples.tied_scores(15_000)
    actual = run_nms(boxes.to(device), scores.to(device), threshold)
    assert_kept(actual, theirs(boxes, scores, threshold))
