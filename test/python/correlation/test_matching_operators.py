"""The matching stage's operators and their eager twins, against plain definitions in float64."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from sceneops.models.pwcnet import matches

from support.compare import assert_near
from support.tensors import DTYPES, dtype_name

pytestmark = pytest.mark.kernels

ops = torch.ops.sceneops
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
wide_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)


def cells(height, width):
    return torch.tensor([(x, y) for y, x in product(range(height), range(width))]).double()


def triangles(source, target):
    """The resizing matrix. Torch's own rounds the positions by more than the operator may err."""
    offsets = (2 * torch.arange(source) + 1) * target - (
        2 * torch.arange(target)[:, None] + 1
    ) * source
    return F.normalize((2 * max(source, target) - offsets.abs()).clamp(min=0).double(), p=1)


@every_dtype
@pytest.mark.parametrize("size", [(23, 41), (10, 16), (3, 40), (1, 1), (30, 50)], ids=str)
def test_log_thumbnails(device, dtype, size):
    images = torch.randn(2, 4, 23, 41).to(dtype)
    small = triangles(23, size[0]) @ images[:, :3].double() @ triangles(41, size[1]).T
    torchs = F.interpolate(images[:, :3].double(), size, mode="bilinear", antialias=True)
    torch.testing.assert_close(small, torchs)
    expected = F.pad((0.5 * small + 0.75).clamp(min=0.5).log(), (0, 0, 0, 0, 0, 1))
    assert_near(ops._log_thumbnails(images.to(device), size, 0.5, 0.75, 0.5).cpu(), expected)


@every_dtype
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (9, 35)], ids=str)
def test_best_matches(device, dtype, size):
    places = cells(*size)
    scores = (torch.randn(2, len(places), len(places)) * 8).clamp(-48, 48).to(dtype)
    logits = scores.double() / 2
    weights = (logits.softmax(1) * logits.softmax(2)).square()
    total = weights.sum(2, keepdim=True) + 1e-20
    flow = (weights[..., None] * (places - places[:, None])).sum(2) / total
    expected = torch.cat([flow, total.sqrt()], 2).mT.unflatten(2, size)
    assert_near(ops._best_matches(scores.to(device), size, 0.5).cpu(), expected)
    assert_near(matches.best_matches(scores.to(device) / 2, expected).cpu(), expected)


def test_the_extreme_scores_give_finite_matches(device):
    scores = torch.full((1, 6, 6), -matches.TEMPERATURE, device=device)
    scores[0, 0] *= -1
    assert ops._best_matches(scores, [2, 3], 1.0).isfinite().all()
    assert matches.best_matches(scores, torch.empty(1, 1, 2, 3)).isfinite().all()


@wide_dtypes
@pytest.mark.parametrize("size", [(1, 1), (5, 7)], ids=str)
def test_motion_cues(device, dtype, size):
    flow, best = 3 * torch.randn(2, 2, *size, dtype=dtype), torch.rand(2, 3, *size, dtype=dtype)
    expected = matches.motion_cues(flow.double(), best.double())
    assert_near(ops._motion_cues(flow.to(device), best.to(device)).cpu(), expected)


def updated_by_least_squares(flow, best, controls):
    """Solves a ridge regression over all cells, for one cell of one image at a time."""
    height, width = flow.shape[1:]
    places = cells(height, width)
    flow, best, controls = (x.double().flatten(1).T for x in (flow, best, controls))
    correction, to_match, to_keep, trust, decay, embedding = controls.split([2, 1, 1, 1, 1, 10], 1)
    own = torch.lerp(flow + correction, best[:, :2], to_match.sigmoid())
    together = (places[:, None] // 2 == places // 2).all(2).double() / 4
    keys, centres = together @ embedding, together @ places
    fits = []
    for cell, place in enumerate(places):
        logits = trust[:, 0] - (keys - embedding[cell]).square().sum(1)
        weights = (logits - decay[cell].exp() * (centres - place).norm(dim=1)).softmax(0)
        design = F.pad(places - place, (1, 0), value=1)
        normal = design.T * weights @ design + torch.diag(torch.tensor([0.0, 1, 1]))
        fits.append(torch.linalg.solve(normal, design.T * weights @ own)[0])
    return torch.lerp(torch.stack(fits), own, to_keep.sigmoid()).T.unflatten(1, (height, width))


@wide_dtypes
@pytest.mark.parametrize("size", [(2, 2), (4, 6), (10, 16)], ids=str)
def test_update_flow(device, dtype, size):
    inputs = [torch.randn(2, channels, *size, dtype=dtype) / 2 for channels in (2, 3, 16)]
    expected = torch.stack(list(map(updated_by_least_squares, *inputs)))
    for update in (ops._update_flow, matches.update_flow):
        assert_near(update(*(x.to(device) for x in inputs)).cpu(), expected)


def test_wrong_arguments():
    flow, best, controls = (torch.zeros(1, channels, 4, 6) for channels in (2, 3, 16))
    calls = {
        "at least 3 channels": lambda: ops._log_thumbnails(flow, [2, 2], 1.0, 0.0, 1.0),
        "size must": lambda: ops._log_thumbnails(best, [2], 1.0, 0.0, 1.0),
        "scores must": lambda: ops._best_matches(torch.zeros(1, 6, 6), [2, 4], 1.0),
        "matches must": lambda: ops._motion_cues(flow, flow),
        "controls must": lambda: ops._update_flow(flow, best, best),
        "at most 65536 cells": lambda: ops._update_flow(
            *(torch.empty(1, x, 2, 40000) for x in (2, 3, 16))
        ),
        "even height": lambda: ops._update_flow(*(x[:, :, 1:] for x in (flow, best, controls))),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
