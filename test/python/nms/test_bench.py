"""The benchmark must notice a wrong result of NMS, and too much memory."""

import importlib

import pytest
import torch

from nms import calls, oracle, polygons, samples


@pytest.fixture
def bench(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    return lambda name: importlib.import_module(f"bench.{name}")


def test_check_accepts_the_greedy_result_alone(bench):
    boxes, scores, labels = calls.BATCHED.make(200)

    def check(kept):
        bench("nms_check").assert_greedy(kept, boxes, scores, labels, 0.5, bench("plain_boxes").iou)

    kept = oracle.nms(boxes, scores, 0.5, labels)
    check(kept)
    others = oracle.nms(boxes, scores, 0.6, labels), oracle.nms(boxes, scores, 0.5)
    for wrong in (kept[:-1], kept[:0], kept.flip(0), kept.repeat_interleave(2), *others):
        with pytest.raises(AssertionError):
            check(wrong)


def test_plain_rotated_iou_equals_the_clipper(bench):
    boxes = samples.rotated_clusters(20, 20).double()
    actual = bench("plain_boxes").rotated_iou(boxes, boxes)
    torch.testing.assert_close(actual, polygons.iou(boxes, boxes))


@pytest.mark.parametrize(("peak", "verdict"), [(100, "met"), (129, "MISSED")])
def test_memory_is_judged_and_shown_beside_its_target(peak, verdict, bench):
    figures = {"times": {"sceneops": 1}, "target": 3, "peak_mib": peak, "target_mib": 128}
    result = bench("measure").Result("nms", "targets", "cuda", "call", **figures)
    assert result.verdict == verdict
    assert f"{peak} MiB (target 128)" in bench("report").latest([result])
    assert f"| {peak} MiB (target 128) | {verdict} |" in bench("report").as_markdown("", [result])
