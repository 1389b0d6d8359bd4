"""Converts saved models that call torchvision's deformable convolution."""

import pytest
import torch
import torchvision

from support.compare import assert_near

REPORT = 0, "replaced 1 call to torchvision::deform_conv2d\n", ""


@pytest.mark.parametrize("form", ["script", "trace", "export"])
@pytest.mark.parametrize("has_mask", [False, True])
def test_a_converted_layer_gives_torchvisions_result(convert, form, has_mask):
    layer = torchvision.ops.DeformConv2d(4, 6, 3, padding=1, groups=2)
    inputs = torch.randn(2, 4, 5, 6), torch.randn(2, 36, 5, 6), torch.rand(2, 18, 5, 6)
    inputs = inputs if has_mask else inputs[:2]
    if form == "export":
        torch.export.save(torch.export.export(layer, inputs), "in.pt2")
        assert convert("in.pt2", "out.pt2") == REPORT
        loaded = torch.export.load("out.pt2").module()
    else:
        saved = torch.jit.script(layer) if form == "script" else torch.jit.trace(layer, inputs)
        saved.save("in.pt")
        assert convert() == REPORT
        loaded = torch.jit.load("out.pt")
    graph = str(loaded.graph if form == "export" else loaded.inlined_graph)
    assert "sceneops::deform_conv2d" in graph.replace("sceneops.", "sceneops::")
    assert_near(loaded(*inputs), layer(*inputs))
