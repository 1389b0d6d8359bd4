"""NMS in all its forms and the rotated IoU, beside torchvision, mmcv and plain PyTorch."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

import sceneops
from bench import hard_boxes, plain, plain_boxes, traffic, workloads
from bench.features import widened
from bench.nms_check import assert_greedy
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget, Unsupported

# Makes boxes and their scores.
Workload = Callable[[], tuple[Tensor, Tensor]]

CONTENDERS = (OURS, "torchvision", "mmcv", *plain.CONTENDERS)
THRESHOLD = 0.5
ANCHOR_THRESHOLD = 0.7
LABELS = 80
MAX_OUTPUT = 300
SCORE_THRESHOLD = 0.25
HARD_SIZE = 500_000
FACES = "boxes/faces_70500.npz"
# The peers round otherwise, and mmcv misjudges some pairs, so a few of their boxes may differ.
PEER_WRONG_SHARE = 0.02
# The peers' time and memory grow with the square of the number of boxes.
TORCHVISION_MAX_BOXES = 100_000
EAGER_MAX_BOXES = 5000
EAGER_MAX_ROTATED_BOXES = 1000
EAGER_MAX_SOFT_BOXES = 1000


def _refuse_above(limit: int, boxes: Tensor) -> None:
    if len(boxes) > limit:
        raise Unsupported(f"too much time or memory above {limit:,} boxes")


def _mmcv_kernel(name: str, boxes: Tensor) -> Callable[..., Tensor]:
    extension = importlib.import_module("mmcv._ext")
    if boxes.is_cpu:
        raise Unsupported("only its CUDA kernels are timed")
    return getattr(extension, name)


def _ours(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Run:
    if boxes.size(1) == 5:
        return partial(sceneops.nms_rotated, boxes, scores, threshold, labels)
    if labels is None:
        return partial(sceneops.nms, boxes, scores, threshold)
    return partial(sceneops.batched_nms, boxes, scores, labels, threshold)


def _torchvision(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Run:
    _refuse_above(TORCHVISION_MAX_BOXES, boxes)
    ops = importlib.import_module("torchvision.ops")
    if labels is None:
        return partial(ops.nms, boxes, scores, threshold)
    return partial(ops.batched_nms, boxes, scores, labels, threshold)


def _mmcv_rotated(boxes: Tensor, scores: Tensor, _: Tensor | None, threshold: float) -> Run:
    kernel = _mmcv_kernel("nms_rotated", boxes)
    no_labels = boxes.new_empty(0, dtype=torch.int32)

    def run() -> Tensor:
        # mmcv's kernel leaves sorting to its caller, so that is part of its time.
        order = scores.argsort(descending=True)
        return kernel(boxes, scores, order, boxes[order], no_labels, threshold, 0)

    return run


def _plain(
    is_compiled: bool, boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float
) -> Run:
    is_rotated = boxes.size(1) == 5
    _refuse_above(EAGER_MAX_ROTATED_BOXES if is_rotated else EAGER_MAX_BOXES, boxes)
    overlap = plain_boxes.rotated_iou if is_rotated else plain_boxes.iou
    if is_compiled:  # The rest is a loop whose length depends on the data.
        overlap = plain.compiled(overlap, fullgraph=False)
    return partial(plain_boxes.nms, boxes, scores, labels, threshold, overlap)


def nms_contest(
    workload: Workload, device: str, threshold: float = THRESHOLD, with_labels: bool = False
) -> Contest:
    boxes, scores = (tensor.to(device) for tensor in workload())
    labels = torch.randint(LABELS, scores.shape).to(device) if with_labels else None
    is_rotated = boxes.size(1) == 5
    peer = {"mmcv": _mmcv_rotated} if is_rotated else {"torchvision": _torchvision}
    makers: dict[str, Callable[..., Run]] = {OURS: _ours, **peer}
    makers |= {name: partial(_plain, name == "compiled") for name in plain.CONTENDERS}
    contenders: dict[str, Contender] = {
        name: partial(prepare, boxes, scores, labels, threshold) for name, prepare in makers.items()
    }
    # Only our own rotated IoU rounds as our NMS does. Its row checks it against the plain one.
    overlap: plain_boxes.Overlap = sceneops.box_iou_rotated if is_rotated else plain_boxes.iou

    def check(kept: Tensor, wrong_share: float = 0) -> None:
        assert_greedy(kept, widened(boxes), scores, labels, threshold, overlap, wrong_share)

    check_peer = partial(check, wrong_share=PEER_WRONG_SHARE)
    cost = traffic.reading(boxes, scores, labels)
    return Contest(contenders, check, check_peer=check_peer, cost=cost)


def padded_contest(device: str, images: int = 8) -> Contest:
    boxes, scores = (tensor.to(device) for tensor in workloads.detector_batch(images))
    arguments = boxes, scores, THRESHOLD, MAX_OUTPUT, SCORE_THRESHOLD

    def image_by_image(labelled_nms: plain_boxes.LabelledNms) -> Run:
        return partial(plain_boxes.nms_padded, labelled_nms, *arguments)

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.nms_padded, *arguments),
        "torchvision": lambda: image_by_image(
            importlib.import_module("torchvision.ops").batched_nms
        ),
        "eager": lambda: image_by_image(plain_boxes.nms),
    }
    expected = image_by_image(plain_boxes.nms)()

    def check_peer(outputs: Sequence[Tensor]) -> None:
        if torch.isin(expected[1], outputs[1], invert=True).float().mean() > PEER_WRONG_SHARE:
            raise AssertionError("other detections")

    check = partial(plain.assert_close, expected=expected, tolerance=0)
    # Most boxes have no score above the threshold, and need not be read.
    return Contest(contenders, check, check_peer=check_peer, cost=traffic.reading(scores))


def _soft_contest(n: int, method: str, with_labels: bool, device: str) -> Contest:
    boxes, scores = (tensor.to(device) for tensor in workloads.clustered_boxes(n))
    labels = torch.randint(LABELS, scores.shape).to(device) if with_labels else None
    eager = partial(plain_boxes.soft_nms, boxes, scores, labels, method)
    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.soft_nms, boxes, scores, method=method, idxs=labels)
    }
    if n <= EAGER_MAX_SOFT_BOXES:
        contenders["eager"] = lambda: eager

    # By box, since an exponential's last bit can exchange two picks of nearly equal score.
    def by_box(picks: Sequence[Tensor]) -> Tensor:
        return torch.zeros_like(scores).index_put_((picks[1],), picks[0])

    expected = by_box(eager())

    def check(picks: Sequence[Tensor]) -> None:
        if (picks[0].diff() > 0).any():
            raise AssertionError("not by falling score")
        plain.assert_close(by_box(picks), expected=expected, tolerance=1e-5)

    return Contest(contenders, check, cost=traffic.reading(boxes, scores, labels))


def _iou_contest(n: int, device: str) -> Contest:
    # Two halves of one scene, so that they share their objects.
    boxes1, boxes2 = workloads.rotated_boxes(2 * n)[0].to(device).chunk(2)

    def mmcv() -> Run:
        kernel = _mmcv_kernel("box_iou_rotated", boxes1)

        def run() -> Tensor:
            iou = boxes1.new_empty(n * n)
            kernel(boxes1, boxes2, iou, 0, False)
            return iou.view(n, n)

        return run

    def eager() -> Run:
        _refuse_above(EAGER_MAX_ROTATED_BOXES, boxes1)
        return partial(plain_boxes.rotated_iou, boxes1, boxes2)

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.box_iou_rotated, boxes1, boxes2),
        "mmcv": mmcv,
        "eager": eager,
    }
    parts = boxes1.double().split(256)
    expected = torch.cat([plain_boxes.rotated_iou(part, boxes2.double()) for part in parts])

    def check_peer(iou: Tensor) -> None:
        if ((iou - expected).abs() > 1e-3).sum() > PEER_WRONG_SHARE * (expected > 1e-3).sum():
            raise AssertionError("other overlaps")

    check = partial(plain.assert_close, expected=expected, tolerance=1e-5)
    return Contest(contenders, check, check_peer=check_peer)


def _faces() -> tuple[Tensor, Tensor]:
    with np.load(str(workloads.data_file(FACES))) as stored:
        return torch.from_numpy(stored["boxes"]), torch.from_numpy(stored["scores"])


# By the number of boxes: milliseconds on CUDA, or how many times faster than torchvision on a CPU.
CLUSTERED_MS = {1000: 0.075, 5000: 0.14, 20_000: 0.40, 100_000: 1.0}
CLUSTERED_CPU_GAIN = {1000: 2, 5000: 8, 100_000: 100}
ANCHOR_MS_AND_MIB = {490_698: (3.0, 128), 5_000_000: (25, 1.2 * 1024)}
LABELLED_MS = {5000: 0.15, 30_000: 0.45}
ROTATED_MS = {1000: 0.12, 4096: 0.25, 20_000: 1.0}
FACES_MS = 1.0
PADDED_MS = 0.30
SOFT_INPUTS = [
    (1000, "linear", False),
    (1000, "gaussian", False),
    (20_000, "linear", False),
    (20_000, "gaussian", False),
    (20_000, "gaussian", True),
]
HARD_MS = 1000
HARD_INPUTS: dict[str, tuple[Callable[[int], tuple[Tensor, Tensor]], float]] = {
    "pile": (hard_boxes.pile, THRESHOLD),
    "sparse chain": (partial(hard_boxes.chain, reach=1), THRESHOLD),
    "dense chain": (partial(hard_boxes.chain, reach=50), THRESHOLD),
    "crowd at IoU 0.95": (hard_boxes.crowd, 0.95),
    "mixed sizes": (hard_boxes.mixed_sizes, THRESHOLD),
    "far outlier": (hard_boxes.far_outlier, THRESHOLD),
    "negative threshold": (workloads.clustered_boxes, -0.1),
}


def rows(device: str) -> Iterator[Row]:
    on_gpu = device == "cuda"

    def contest(
        workload: Workload, threshold: float = THRESHOLD, with_labels: bool = False
    ) -> Callable[[], Contest]:
        return partial(nms_contest, workload, device, threshold, with_labels)

    def row(name: str, make: Callable[[], Contest], ms: float, mib: float | None = None) -> Row:
        """The targets are a GPU's, so on the CPU the same work is an extra."""
        if on_gpu:
            return Row(name, "targets", device, "call", make, TimeTarget(ms), target_mib=mib)
        return Row(name, "extra", device, "call", make)

    for n, ms in CLUSTERED_MS.items():
        name, make = f"nms clustered {n:,}", contest(partial(workloads.clustered_boxes, n))
        if not on_gpu and n in CLUSTERED_CPU_GAIN:
            gain = RatioTarget(1 / CLUSTERED_CPU_GAIN[n], "torchvision")
            yield Row(name, "targets", device, "call", make, gain)
        else:
            yield row(name, make, ms)
    if workloads.data_file(FACES):
        yield row("nms faces 70,500", contest(_faces), FACES_MS)
    for n, (ms, mib) in ANCHOR_MS_AND_MIB.items():
        if on_gpu or n <= HARD_SIZE:
            make = contest(partial(workloads.anchor_boxes, n), ANCHOR_THRESHOLD)
            yield row(f"nms anchors {n:,}", make, ms, mib)
    for n, ms in LABELLED_MS.items():
        make = contest(partial(workloads.clustered_boxes, n), with_labels=True)
        yield row(f"batched_nms {n:,}, {LABELS} labels", make, ms)
    yield row("nms_padded 8x8400x80", partial(padded_contest, device), PADDED_MS)
    for n, ms in ROTATED_MS.items():
        yield row(f"nms_rotated {n:,}", contest(partial(workloads.rotated_boxes, n)), ms)

    for name, (workload, threshold) in HARD_INPUTS.items():
        make = contest(partial(workload, HARD_SIZE), threshold)
        target = TimeTarget(HARD_MS) if on_gpu else None
        yield Row(f"nms {name} {HARD_SIZE:,}", "extra", device, "call", make, target)
    for n, method, with_labels in SOFT_INPUTS:
        name = f"soft_nms {method} {n:,}" + (f", {LABELS} labels" if with_labels else "")
        make = partial(_soft_contest, n, method, with_labels, device)
        yield Row(name, "extra", device, "call", make)
    for n in (1000, 4096) if on_gpu else (1000,):
        make = partial(_iou_contest, n, device)
        yield Row(f"box_iou_rotated {n:,} x {n:,}", "extra", device, "call", make)
