"""FasterRCNN against torchvision's Faster and Mask R-CNN, on seeded weights."""

import copy
import functools

import pytest
import torch
from sceneops.models import FasterRCNN, paste_masks

import sceneops
from sceneops import jit
from sceneops.export import save_model
from sceneops.export.optimize import optimize
from support import detectors
from support.runner import slow

torchvision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.usefixtures("no_tf32")


@functools.cache
def _built(kind):
    with torch.random.fork_rng(devices=[]):
        network = getattr(detectors, kind)()
    network.transform.min_size, network.transform.max_size = (64,), 112
    network.roi_heads.detections_per_img = 30
    return network


def network_of(kind="mask_rcnn"):
    return copy.deepcopy(_built(kind))


@torch.no_grad()
def assert_same(model, network, images):
    expected = network(list(images))
    outputs = model(images)
    assert len(outputs) == 1 + len(expected[0])
    boxes, scores, labels, counts, *masks = outputs
    for image, (count, wanted) in enumerate(zip(counts, expected, strict=True)):
        rows = dict(zip(wanted.keys() & {"masks"}, masks, strict=True))
        rows |= {"boxes": boxes, "scores": scores, "labels": labels}
        detectors.assert_same_detections({k: x[image, :count] for k, x in rows.items()}, wanted)
        assert all((x[image, count:] == -(k == "labels")).all() for k, x in rows.items())


@pytest.mark.parametrize("kind", ["faster_rcnn", "mask_rcnn"])
def test_it_gives_torchvisions_detections(kind, device):
    network = network_of(kind).to(device)
    model = FasterRCNN(network)
    assert list(model.state_dict()) == list(network.state_dict())
    model(detectors.photos(1, 12, 200).to(device))  # It would mislead torchvision's pooler.
    for form in (model, optimize(model)):
        assert_same(form, network, detectors.photos(2, 93, 61).to(device))


@pytest.mark.parametrize(
    ("gain", "pre", "post", "least_score"),
    [(1, 1000, 1000, 0), (1, 40, 70, 0), (1, 300, 900, 0.55), (300, 200, 150, 0)],
    ids=["few_anchors", "cut_twice", "threshold", "saturated"],
)
@torch.no_grad()
def test_the_proposals_are_torchvisions_in_their_order(gain, pre, post, least_score, device):
    network = network_of()
    rpn = network.rpn
    rpn._pre_nms_top_n["testing"], rpn._post_nms_top_n["testing"] = pre, post
    rpn.score_thresh, rpn.min_size = least_score, 4
    generator = torch.Generator().manual_seed(0)
    sizes = [(16, 24), (8, 12), (4, 6), (2, 3), (1, 2)]
    logits = [gain * torch.randn(2, 3, *size, generator=generator) for size in sizes]
    deltas = [torch.randn(2, 12, *size, generator=generator) / 2 for size in sizes]
    rpn.head.forward = lambda maps: [[x.to(maps[0].device) for x in y] for y in (logits, deltas)]
    padded, resized = torch.empty(2, 3, 64, 96), torch.empty(0, 0, 60, 90)
    images = torchvision.models.detection.image_list.ImageList(padded, [(60, 90)] * 2)
    expected, _ = rpn(images, dict(enumerate(logits)))

    model = FasterRCNN(network).to(device)
    boxes, are_real = model.rpn([x.to(device) for x in logits], padded, resized)
    torch.testing.assert_close([x[y].cpu() for x, y in zip(boxes, are_real, strict=True)], expected)
    assert not boxes[~are_real].any()


@pytest.mark.parametrize("option", ["box_score_thresh", "rpn_score_thresh"])
@torch.no_grad()
def test_nothing_found_gives_only_padding(option, device):
    model = FasterRCNN(network_of(), **{option: 1.5}).to(device)
    boxes, scores, labels, count, masks = model(detectors.photos(2, 40, 50).to(device))
    assert (count.tolist(), masks.shape) == ([0, 0], (2, 30, 40, 50))
    assert not any(x.any() for x in (boxes, scores, labels + 1, masks))


def test_masks_are_pasted_as_in_torchvision(device):
    corners = torch.rand(40, 2) * 30
    boxes = torch.cat([corners, (corners + 60 * torch.rand(40, 2) ** 3).clamp(max=47)], 1)
    boxes[:2] = torch.tensor([[0.0, 0, 53, 47], [5, 5, 5, 5]])
    masks = torch.rand(40, 28, 28)
    paste = torchvision.models.detection.roi_heads.paste_masks_in_image
    actual = paste_masks(masks.to(device), boxes.to(device), 47, 53)
    torch.testing.assert_close(actual.cpu(), paste(masks[:, None], boxes, (47, 53))[:, 0])


@pytest.mark.parametrize(
    "how", ["script", pytest.param("trace", marks=slow), pytest.param("export", marks=slow)]
)
def test_a_saved_model_takes_other_sizes(how):
    network = network_of()
    model, example = FasterRCNN(network), detectors.photos(2, 93, 71)
    if how == "export":
        batch = {0: torch.export.Dim.DYNAMIC}
        saved = torch.export.export(model, (example,), dynamic_shapes=[batch]).module()
        return assert_same(saved, network, detectors.photos(3, 93, 71))
    saved = jit.script(model) if how == "script" else torch.jit.trace(model, example)
    assert_same(saved, network, detectors.photos(1, 50, 120))


@slow
def test_it_compiles_whole():
    network = network_of()
    compiled = torch.compile(FasterRCNN(network), fullgraph=True, backend="eager")
    assert_same(compiled, network, detectors.photos(1, 93, 71))


@torch.no_grad()
def test_a_users_own_heads_run_in_half_precision(device):
    class Head(torchvision.models.detection.rpn.RPNHead):
        pass

    network = network_of()
    network.rpn.head.__class__ = Head
    network.roi_heads.box_head = torch.nn.Sequential(
        network.roi_heads.box_head, torch.nn.LayerNorm(1024)
    )
    model, images = FasterRCNN(network, masks="box").to(device), detectors.photos(1).to(device)
    expected, actual = model(images), optimize(model, torch.float16)(images)
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    torch.testing.assert_close(actual[1][:, :5], expected[1][:, :5], atol=0.02, rtol=0)


@slow
@pytest.mark.parametrize("suffix", [".pt", ".pt2"])
def test_the_runner_gives_torchvisions_detections(suffix, runner, device, tmp_path):
    network, path = network_of().to(device), tmp_path / f"rcnn{suffix}"
    images = detectors.photos(2, 93, 61).to(device)
    dynamic = {"images": [0, 2, 3]} if suffix == ".pt" else None
    example = detectors.photos(1).to(device) if dynamic else images
    save_model(FasterRCNN(network), example, path, dynamic=dynamic)

    def run(pixels):
        return [torch.from_numpy(x) for x in runner(path, pixels.cpu(), "--device", device)]

    assert_same(run, network, images)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["float32", "half"])
def test_a_gpu_replays_one_graph(precision, tmp_path):
    network, images = network_of().cuda(), detectors.photos(2).cuda()
    save_model(FasterRCNN(network), images, tmp_path / "a.pt", precision)
    predictor = sceneops.Predictor(tmp_path / "a.pt", device="cuda")
    for _ in range(5):
        count = predictor.run(images)[3]
    statistics = predictor.statistics()
    assert (statistics.graphs, statistics.plain_because, count.tolist()) == (1, "", [30, 30])
    if precision == "float32":
        assert_same(predictor.run, network, images.flip(3))


@slow
def test_a_named_network_loads_torchvisions_frozen_weights():
    model = FasterRCNN("maskrcnn_resnet50_fpn", masks="box", box_detections_per_img=3)
    network = torchvision.models.get_model("maskrcnn_resnet50_fpn", weights_backbone=None)
    weights = {k: x for k, x in network.state_dict().items() if "num_batches_tracked" not in k}
    model.load_state_dict(weights)
    assert (model.backbone.body.bn1.eps, model.roi_heads.detections_per_img) == (0, 3)


def test_an_accelerated_network_is_accepted():
    network = network_of()
    assert sceneops.accelerate(network).replaced
    assert_same(FasterRCNN(network), network_of(), detectors.photos(1, 93, 61))


def test_what_it_cannot_reproduce_is_refused():
    network = network_of()
    with pytest.raises(TypeError, match=r"only the options .* got \['min_size'\]"):
        FasterRCNN(network, min_size=5)
    with pytest.raises(ValueError, match="rpn_post_nms_top_n_test to be a positive integer"):
        FasterRCNN(network, rpn_post_nms_top_n_test=0)
    with pytest.raises(ValueError, match="expected network to be one of"):
        FasterRCNN("resnet18")
    with pytest.raises(TypeError, match="a name or a torchvision FasterRCNN"):
        FasterRCNN(network.backbone)
    network.rpn.filter_proposals = lambda *_: None
    with pytest.raises(ValueError, match=r"own RegionProposalNetwork\.filter_proposals"):
        FasterRCNN(network)


@pytest.mark.parametrize("option", ["score_thresh", "mask_head"])
def test_an_option_that_the_builder_would_ignore_is_refused(option):
    with pytest.raises(TypeError, match=f"options of fasterrcnn_resnet50_fpn, got .'{option}'"):
        FasterRCNN(**{option: 0.5, "box_score_thresh": 0.5, "size_divisible": 64})
