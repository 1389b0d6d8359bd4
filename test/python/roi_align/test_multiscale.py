"""RoIAlign over a feature pyramid, against one level at a time and against torchvision."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sceneops
from sceneops import jit
from sceneops.compat.torchvision import MultiScaleRoIAlign

SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
NAMES = ["0", "1", "2", "3"]


def pyramid(images=2, channels=20, dtype=torch.float32):
    return [torch.randn(images, channels, 24 >> i, 40 >> i).to(dtype) for i in range(4)]


def boxes_of_all_sizes(count):
    corners = torch.rand(count, 2) * 80 - 10
    return torch.cat([corners, corners + 2 ** (3 + 7 * torch.rand(count, 2))], 1)


def level_by_level(levels, rois, *options):
    sides = (rois[:, 3:] - rois[:, 1:3]).prod(1).sqrt()
    chosen = ((sides / 224).log2() + 4).floor().clamp(2, 5).long() - 2
    pooled = [
        sceneops.roi_align(x, rois, scale, *options)
        for x, scale in zip(levels, SCALES, strict=True)
    ]
    return torch.stack(pooled)[chosen, torch.arange(len(rois))]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("count", "channels", "channels_last"),
    [(4, 20, []), (70, 70, []), (70, 20, [0, 1, 2, 3]), (70, 18, [1])],
    ids=["in_place", "staged", "channels_last", "mixed"],
)
def test_each_roi_is_pooled_from_its_level(count, channels, channels_last, dtype, device):
    levels = pyramid(2, channels, dtype)
    for index in channels_last:
        levels[index] = levels[index].contiguous(memory_format=torch.channels_last)
    boxes = boxes_of_all_sizes(2 * count).to(torch.promote_types(dtype, torch.float32))
    rois = torch.cat([torch.arange(2 * count)[:, None] // count, boxes], 1)
    grad = torch.randn(2 * count, channels, 3, 5).to(dtype)
    exact = [x.detach().to(boxes.dtype).requires_grad_() for x in levels]
    wanted = level_by_level(exact, rois, 3, 5, 2, False)
    expected = wanted, *torch.autograd.grad(wanted, exact, grad.to(boxes.dtype))

    levels = [x.to(device).requires_grad_() for x in levels]
    for form in (rois, boxes.view(2, count, 4)):
        pooled = sceneops.multiscale_roi_align(levels, form.to(device), SCALES, 3, 5, 2, False)
        actual = pooled, *torch.autograd.grad(pooled, levels, grad.to(device))
        torch.testing.assert_close([x.cpu() for x in actual], [x.to(dtype) for x in expected])


@pytest.mark.kernels
@pytest.mark.parametrize("ratio", [0, 2])
def test_a_crowd_reads_only_pixels_that_were_copied(ratio, device):
    levels = [torch.randn(2, 16, 45 >> i, 61 >> i) for i in range(4)]
    centres = torch.tensor([[3.0, 3], [130, 70], [240, 178]]).repeat(40, 1)
    boxes = torch.cat([centres - 9 * torch.rand(120, 2), centres + 9 * torch.rand(120, 2)], 1)
    boxes[0] = torch.tensor([100, 20, 250, 150])
    rois = F.pad(boxes, (1, 0), value=1)
    actual = sceneops.multiscale_roi_align(
        [x.to(device) for x in levels], rois.to(device), SCALES, 7, 7, ratio, True
    )
    expected = level_by_level(levels, rois, 7, 7, ratio, True)
    torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("scale", "level"), [(224, 4), (100, 3)])
def test_levels_change_at_the_same_bit_as_torchvisions(scale, level, dtype, device, monkeypatch):
    poolers = pytest.importorskip("torchvision.ops.poolers")
    # On some processors, torch's own is a bit off for one number in six.
    monkeypatch.setattr(torch, "sqrt", lambda x: torch.from_numpy(np.sqrt(x.numpy())))
    sides = scale * 2 ** (torch.arange(2, 7, dtype=torch.float64) - level - 1e-6)
    widths = sides[:, None] * (1 + torch.arange(-100, 100).double() * torch.finfo(dtype).eps / 2)
    boxes = F.pad(torch.stack(torch.broadcast_tensors(widths, sides[:, None]), 2), (2, 0))
    boxes = boxes.flatten(0, 1).to(dtype)
    expected = poolers.LevelMapper(2, 5, scale, level)([boxes])
    assert all(len(row.unique()) == 2 for row in expected.view(5, -1)[1:4])

    levels = [torch.full((1, 1, 64, 64), i, dtype=dtype, device=device) for i in range(4)]
    levels = [x.requires_grad_() for x in levels]
    pooled = sceneops.multiscale_roi_align(
        levels, boxes[None].to(device), SCALES, 1, 1, 1, False, scale, level
    )
    assert pooled.flatten().round().tolist() == expected.tolist()
    counts = [round(float(x.sum())) for x in torch.autograd.grad(pooled.sum(), levels)]
    assert counts == expected.bincount().tolist()


@pytest.mark.parametrize("names", [NAMES, ["0", "2"], ["2"], ["3", "1", "2", "absent"]])
@pytest.mark.parametrize("counts", [[40], [25, 0, 30]])
def test_the_module_matches_torchvisions(names, counts, device):
    original = pytest.importorskip("torchvision.ops").MultiScaleRoIAlign(names, (3, 4), 2)
    maps = dict(zip(NAMES, pyramid(len(counts), 3), strict=True))
    boxes = [boxes_of_all_sizes(count) for count in counts]
    boxes[0][:3] = torch.tensor([[9.0, 9, 9, 30], [30, 9, 9, 30], [30, 30, 9, 9]])
    shapes = [(90, 150), (70, 160), (96, 99)][: len(counts)]
    expected = original(maps, boxes, shapes)

    maps, boxes = {k: x.to(device) for k, x in maps.items()}, [x.to(device) for x in boxes]
    module = MultiScaleRoIAlign(names, (3, 4), 2)
    for form in (jit.script(module), module):
        torch.testing.assert_close(form(maps, boxes, shapes).cpu(), expected, atol=1e-4, rtol=0)
        assert form.scales == original.scales


def test_the_module_compiles_whole():
    arguments = dict(zip(NAMES, pyramid(1, 3), strict=True)), [boxes_of_all_sizes(9)], [(96, 160)]
    compiled = torch.compile(MultiScaleRoIAlign(NAMES, 3, 2), fullgraph=True, backend="eager")
    assert compiled(*arguments).equal(MultiScaleRoIAlign(NAMES, 3, 2)(*arguments))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_new_module_traces():
    class Pool(MultiScaleRoIAlign):
        def forward(self, maps, boxes):
            return super().forward(maps, [boxes], [(96, 160)])

    maps, boxes = dict(zip(NAMES, pyramid(1, 3), strict=True)), boxes_of_all_sizes(9)
    traced = torch.jit.trace(Pool(NAMES, 3, 2), (maps, boxes[:4]))
    assert traced(maps, boxes).equal(Pool(NAMES, 3, 2)(maps, boxes))


@pytest.mark.kernels
def test_a_roi_without_pixels_gives_zeros(device):
    levels = [x.to(device) for x in pyramid()]
    levels[1] = levels[1][:, :, :0]
    rois = [[0, 0, 0, 150, 150], [2, 0, 0, 9, 9], [0, 0, 0, torch.nan, 9], [0, 9, 0, 0, 9]]
    rois = torch.tensor([*rois, [1, 0, 0, 9, 9]], device=device)
    pooled = sceneops.multiscale_roi_align(levels, rois, SCALES, 2, 2, 0, False)
    assert pooled.flatten(1).any(1).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": []}, "levels must hold from 1 to 8 maps"),
        ({"levels": [torch.ones(2, 1, 2, 2)] * 9}, "levels must hold from 1 to 8 maps"),
        ({"levels": [*pyramid()[:3], torch.ones(2, 1, 2, 2)]}, "the batch and channels"),
        ({"rois": torch.ones(3, 5, 4)}, r"rois must have shape \(K, 5\) or \(2, K, 4\)"),
        ({"spatial_scales": SCALES[:3]}, "for each of 4 levels"),
        ({"spatial_scales": SCALES[::-1]}, "the finest first"),
        ({"canonical_scale": 0}, "canonical_scale must be positive"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    arguments = {"levels": pyramid(), "rois": torch.ones(3, 5), "spatial_scales": SCALES} | change
    with pytest.raises(ValueError, match=message):
        sceneops.multiscale_roi_align(
            **arguments, pooled_height=2, pooled_width=2, sampling_ratio=2, aligned=False
        )
