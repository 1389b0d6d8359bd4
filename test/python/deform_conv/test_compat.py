"""torchvision's and mmcv's spellings of the deformable convolution."""

import pytest
import torch
import torchvision
from torch import nn

from deform_conv.cases import Case
from sceneops.compat import mmcv
from sceneops.compat import torchvision as ours
from support.compare import assert_identical, assert_near
from support.running import saved_and_loaded

CASE = Case(8, 6, groups=2, offset_groups=4, kernel=(3, 2), stride=(2, 1), dilation=(1, 2))
WINDOW = CASE.stride, CASE.padding, CASE.dilation
LAYER = 8, 6, CASE.kernel, *WINDOW, 2
PACKS = [mmcv.DeformConv2dPack, mmcv.ModulatedDeformConv2dPack]


@pytest.mark.parametrize("has_bias", [False, True])
def test_torchvisions_layer(device, has_bias):
    layers = []
    for library in (ours, torchvision.ops):
        torch.manual_seed(1)
        layers.append(library.DeformConv2d(*LAYER, has_bias).to(device))
    layer, peer = layers
    torch.testing.assert_close(layer.state_dict(), peer.state_dict(), rtol=0, atol=0)
    input, _, offset, mask, _, _ = CASE.tensors(device=device)
    for form in (layer, saved_and_loaded(torch.jit.script(layer)), torch.fx.symbolic_trace(layer)):
        assert_near(form(input, offset), peer(input, offset))
        assert_near(form(input, offset, mask), peer(input, offset, mask))


def test_mmcvs_layers(device):
    input, _, offset, mask, _, _ = CASE.tensors(device=device)
    plain = mmcv.DeformConv2d(*LAYER, deformable_groups=4).to(device)
    assert list(plain.state_dict()) == ["weight"]
    expected = torchvision.ops.deform_conv2d(input, offset, plain.weight, None, *WINDOW)
    assert_near(plain(input, offset), expected)

    layer = mmcv.ModulatedDeformConv2d(*LAYER, 4).to(device)
    nn.init.normal_(layer.bias)
    expected = torchvision.ops.deform_conv2d(input, offset, layer.weight, layer.bias, *WINDOW, mask)
    assert_near(layer(input, offset, mask), expected)
    assert layer(input, offset.half(), mask).dtype == torch.float16


@pytest.mark.parametrize("pack", PACKS)
def test_a_pack_predicts_its_offsets(device, pack):
    layer, input = pack(*LAYER, deform_groups=4).to(device), CASE.tensors(device=device)[0]
    assert not layer.conv_offset(input).any()
    assert layer.state_dict()._metadata[""]["version"] == 2
    nn.init.normal_(layer.conv_offset.weight, std=0.2)
    offset, logits = layer.conv_offset(input).tensor_split([48], 1)
    mask = logits.sigmoid() if pack is mmcv.ModulatedDeformConv2dPack else None
    expected = torchvision.ops.deform_conv2d(input, offset, layer.weight, layer.bias, *WINDOW, mask)
    for form in (layer, saved_and_loaded(torch.jit.script(layer))):
        assert_near(form(input), expected)


@pytest.mark.parametrize("pack", PACKS)
def test_a_traced_or_exported_pack_takes_other_sizes(pack):
    layer = pack(4, 4, 3, stride=2, padding=1)
    nn.init.normal_(layer.conv_offset.weight)
    example, other = torch.randn(2, 4, 8, 9), torch.randn(3, 4, 13, 6)
    sizes = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]
    exported = torch.export.export(layer, (example,), dynamic_shapes=sizes).module()
    for form in (torch.jit.trace(layer, example), exported):
        assert_identical([form(other)], [layer(other)])


@pytest.mark.parametrize("pack", PACKS)
def test_keys_from_before_version_2(pack):
    model = nn.ModuleDict({"conv2": pack(4, 4, 3)})
    new = {key: torch.randn_like(value) for key, value in model.state_dict().items()}
    old = {key.replace(".conv_offset", "_offset"): value for key, value in new.items()}
    assert "conv2_offset.weight" in old
    for prefix, module in list(model.named_modules())[1:]:  # A loader that shows the whole dict.
        module._load_from_state_dict(old, f"{prefix}.", {}, True, [], [], [])
    torch.testing.assert_close(dict(model.state_dict()), new, rtol=0, atol=0)


def test_larger_offsets_are_read_as_mmcv_reads_them():
    layer, input = mmcv.ModulatedDeformConv2d(4, 4, 3, padding=1), torch.randn(2, 4, 3, 4)
    offset, mask = torch.randn(2, 27, 6, 7).split([18, 9], 1)
    read = [x.as_strided((2, x.size(1), 3, 4), (x.stride(0), 12, 4, 1)) for x in (offset, mask)]
    assert_identical([layer(input, offset, mask)], [layer(input, *read)])
    with pytest.raises(ValueError, match="offset must have the shape"):
        layer(input, offset[:, :, :2], mask)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="out_channels must be divisible by groups"):
        ours.DeformConv2d(4, 3, 3, groups=2)
    with pytest.raises(ValueError, match="stride must be an int or a pair"):
        ours.DeformConv2d(4, 4, 3, stride=(1, 1, 1))
    with pytest.raises(ValueError, match="bias must be False"):
        mmcv.DeformConv2dPack(4, 4, 3, bias=True)
    with pytest.raises(ValueError, match="offset must have the shape"):
        ours.DeformConv2d(4, 4, 3)(torch.ones(1, 4, 3, 3), torch.ones(1, 2, 1, 1))


def test_a_named_padding_is_refused_at_once():
    with pytest.raises(TypeError, match="padding must be an int or a pair, but got 'same'"):
        ours.DeformConv2d(4, 4, 3, padding="same")
