"""The check of a saved file passes rounding, also where it reorders, and nothing else."""

import copy

import pytest
import torch
from torch import nn

import sceneops
from sceneops.export.calls import Call
from sceneops.export.comparison import Mismatch, compare
from sceneops.export.reference import Reference

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
NAMES = ["boxes", "scores", "labels"]


class Detector(nn.Module):
    """Its scores nearly tie, and the number of its rows depends on them."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 5)

    def forward(self, features, anchors):
        outputs = self.head(features.to(self.head.weight.dtype)).float()
        scores, labels = outputs[:, :3].sigmoid().max(1)
        boxes = anchors + outputs[:, 3:].repeat(1, 2)
        kept = sceneops.nms(boxes, scores, 0.3)
        kept = kept[scores[kept] > 0.6]
        return boxes[kept], scores[kept], labels[kept]


def detector(dtype):
    corners = torch.rand(400, 2) * torch.tensor([900, 200])
    model, inputs = Detector(), (torch.randn(400, 16), torch.cat([corners, corners + 30], 1))
    with torch.no_grad():
        return model, inputs, list(copy.deepcopy(model).to(dtype)(*inputs))


def check(model, inputs, results, dtype, names=NAMES):
    call = Call.bind(model, inputs)
    compare([results], Reference(model, call), [call], dtype, names)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_detections_that_rounding_reorders_pass(dtype):
    reordered = 0
    for _ in range(5):
        model, inputs, results = detector(dtype)
        check(model, inputs, results, dtype)
        reordered += not results[2].equal(model(*inputs)[2])
    assert reordered


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("index", "spoil"),
    [
        (0, lambda boxes: boxes[:, [1, 0, 3, 2]]),
        (0, lambda boxes: boxes * 1.3),
        (0, lambda boxes: boxes[:0]),
        (0, lambda boxes: boxes.half()),
        (1, lambda scores: scores * 0.8),
        (1, lambda scores: scores.index_fill(0, torch.tensor(3), torch.nan)),
        (2, lambda labels: labels + 1),
    ],
)
def test_wrong_detections_do_not(dtype, index, spoil):
    model, inputs, results = detector(dtype)
    results[index] = spoil(results[index])
    with pytest.raises(Mismatch, match=f"^'{NAMES[index]}' "):
        check(model, inputs, results, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_order_matters_where_rounding_cannot_change_it(dtype):
    model, x = nn.Linear(8, 8), torch.randn(20, 8)
    with pytest.raises(Mismatch, match="differs"):
        check(model, x, [model(x).detach().flip(0)], dtype, ["output"])


def test_a_precision_that_ruins_a_model_is_not_rounding():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.randn(20, 8)
    with torch.no_grad():
        model[0].bias.add_(2000)
        ruined = copy.deepcopy(model).half()(x.half()).float()
    with pytest.raises(Mismatch, match=r"where 10(\.\d)?% is allowed"):
        check(model, x, [ruined], torch.float16, ["output"])


def test_other_random_numbers_pass_and_another_distribution_does_not():
    class Sampler(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    x = torch.zeros(1000)
    check(Sampler(), x, [Sampler()(x)], torch.float32, ["output"])
    with pytest.raises(Mismatch, match="in any order"):
        check(Sampler(), x, [Sampler()(x) + 1], torch.float32, ["output"])
