"""torchvision's spellings, beside torchvision where it is installed."""

import inspect

import pytest
import torch

from nms import calls
from sceneops.compat import torchvision as ours
from support.compare import assert_exact, assert_near
from support.running import run_python, saved_and_loaded


@pytest.fixture
def theirs():
    return pytest.importorskip("torchvision.ops")


def features_and_boxes(device="cpu", counts=(3, 0, 2)):
    corners = [torch.rand(count, 2, 2).cumsum(1).flatten(1) * 10 for count in counts]
    return torch.randn(len(counts), 2, 9, 11).to(device), [x.to(device) for x in corners]


def as_rois(boxes):
    rows = [[image, *box] for image, some in enumerate(boxes) for box in some.tolist()]
    return boxes[0].new_tensor(rows)


@pytest.mark.parametrize("name", [x for x in ours.__all__ if x != "CorrBlock"])  # Not in `ops`.
def test_arguments_have_the_same_names_and_defaults(name, theirs):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in parameters]

    assert described(ours) == described(theirs)


def test_batched_nms_of_an_empty_list_of_boxes():
    nothing = torch.tensor([])
    assert ours.batched_nms(nothing, nothing, nothing, 0.5).shape == (0,)


def test_a_misshapen_entry_of_a_list_of_boxes_is_named():
    features, boxes = features_and_boxes()
    with pytest.raises(ValueError, match=r"boxes\[1\] must have shape \(L, 4\), but got \[2, 5\]"):
        ours.roi_align(features, [boxes[0], torch.ones(2, 5)], 2)


def test_fx_traces_the_module():
    module, (features, boxes) = ours.RoIAlign(2, 1.0, 2), features_and_boxes()
    assert_exact(torch.fx.symbolic_trace(module)(features, boxes), module(features, boxes))


def test_nms_and_batched_nms(theirs, device):
    boxes, scores, idxs = calls.BATCHED.make(300)
    moved = [x.to(device) for x in (boxes, scores, idxs)]
    assert_exact(ours.nms(*moved[:2], 0.45), theirs.nms(boxes, scores, 0.45))
    assert_exact(ours.batched_nms(*moved, 0.45), theirs.batched_nms(boxes, scores, idxs, 0.45))


@pytest.mark.parametrize("size", [3, (2, 4), [4, 1]], ids=str)
@pytest.mark.parametrize("options", [(), (0.5, 2, True)], ids=str)
def test_roi_align_takes_boxes_in_every_form(size, options, theirs, device):
    features, boxes = features_and_boxes(device)
    expected = theirs.roi_align(features.cpu(), [x.cpu() for x in boxes], size, *options)
    for form in (boxes, tuple(boxes), as_rois(boxes)):
        assert_near(ours.roi_align(features, form, size, *options), expected)


def test_many_images_of_half_boxes_keep_their_indices(device):
    features = (torch.arange(300) % 7).to(device, torch.bfloat16).view(300, 1, 1, 1)
    boxes = [features.new_tensor([[0, 0, 1, 1]])] * 300
    assert_exact(ours.roi_align(features, boxes, 1), features)


def test_no_boxes(device):
    features, boxes = features_and_boxes(device, (0, 0))
    for form in (boxes, []):
        assert ours.roi_align(features, form, (2, 3)).shape == (0, 2, 2, 3)


def test_bad_sizes():
    features, boxes = features_and_boxes()
    with pytest.raises(ValueError, match="output_size must be an int or a pair"):
        ours.roi_align(features, boxes, [1, 2, 3])
    with pytest.raises(ValueError, match=r"boxes\[0\] must"):
        ours.roi_align(features, [as_rois(boxes)], 2)


@pytest.mark.parametrize("size", [3, (2, 4), [4, 1]], ids=str)
def test_module_eager_and_scripted(size, device):
    features, boxes = features_and_boxes(device)
    module = ours.RoIAlign(size, 1, 2, aligned=True)
    expected = ours.roi_align(features, boxes, size, 1.0, 2, True)
    for layer in (module, saved_and_loaded(torch.jit.script(module))):
        assert_exact(layer(features, boxes), expected)
        assert_exact(layer(features, as_rois(boxes)), expected)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_trace_keeps_the_numbers_of_boxes_live():
    module = ours.RoIAlign(2, 0.5, -1)
    traced = torch.jit.trace(module, features_and_boxes())
    inputs = features_and_boxes(counts=(1, 4, 0))
    assert_exact(traced(*inputs), module(*inputs))


def test_module_prints_as_theirs(theirs):
    assert repr(ours.RoIAlign((2, 3), 0.25, 2)) == repr(theirs.RoIAlign((2, 3), 0.25, 2))


def test_the_peers_are_never_imported():
    code = (
        "import sys, sceneops.compat.mmcv, sceneops.compat.torchvision\n"
        "print({'mmcv', 'torchvision'} & set(sys.modules))"
    )
    assert run_python(code) == "set()"


@pytest.mark.parametrize("shape", [(0,), (0, 4), (0, 0)], ids=str)
def test_batched_nms_of_empty_boxes_needs_nothing_else(shape, theirs, device):
    boxes = torch.empty(shape, device=device)
    kept, expected = (module.batched_nms(boxes, None, None, None) for module in (ours, theirs))
    assert (kept.shape, kept.dtype, kept.device) == (expected.shape, expected.dtype, boxes.device)


def test_batched_nms_is_scriptable():
    arguments = *calls.BATCHED.make(30), 0.4
    assert_exact(torch.jit.script(ours.batched_nms)(*arguments), ours.batched_nms(*arguments))


@pytest.mark.cuda
def test_batched_nms_takes_labels_made_on_the_cpu():
    boxes, scores, idxs = calls.BATCHED.make(300)
    kept = ours.batched_nms(boxes.cuda(), scores.cuda(), idxs, 0.45)
    assert kept.is_cuda
    assert_exact(kept, ours.batched_nms(boxes, scores, idxs, 0.45))
