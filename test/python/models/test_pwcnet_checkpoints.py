"""The full-width network against a plain restatement of the published one."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sceneops.models import NarrowPWCNet, PWCNet
from sceneops.models.pwcnet.narrow import SHIPPED_WEIGHTS

FEATURES = [3, 16, 32, 64, 96, 128, 196]
DECODER_INPUTS = {6: 81, 5: 213, 4: 181, 3: 149, 2: 117}
WORDS = [None, "One", "Two", "Thr", "Fou", "Fiv", "Six"]


def pyramid_keys(level):
    suffixes = ["aa", "a", "b"] if level == 6 else ["a", "aa", "b"]
    return [f"conv{level}{suffix}.0" for suffix in suffixes]


def published_layers():
    """Yields each layer's NVlabs name, sniklaus name and weight shape."""
    for level in range(1, 7):
        for j, key in enumerate(pyramid_keys(level)):
            shape = (FEATURES[level], FEATURES[level - (j == 0)], 3, 3)
            yield key, f"netExtractor.net{WORDS[level]}.{2 * j}", shape
    for level, inputs in DECODER_INPUTS.items():
        net, finer = f"net{WORDS[level]}", f"net{WORDS[level - 1]}"
        for j, (extra, width) in enumerate([(0, 128), (128, 128), (256, 96), (352, 64), (416, 32)]):
            yield f"conv{level}_{j}.0", f"{net}.net{WORDS[j + 1]}.0", (width, inputs + extra, 3, 3)
        yield f"predict_flow{level}", f"{net}.netSix.0", (2, inputs + 448, 3, 3)
        yield f"deconv{level}", f"{finer}.netUpflow" if level > 2 else None, (2, 2, 4, 4)
        if level > 2:
            yield f"upfeat{level}", f"{finer}.netUpfeat", (inputs + 448, 2, 4, 4)
    widths = [565, 128, 128, 128, 96, 64, 32]
    for j in range(1, 7):
        yield f"dc_conv{j}.0", f"netRefiner.netMain.{2 * j - 2}", (widths[j], widths[j - 1], 3, 3)
    yield "dc_conv7", "netRefiner.netMain.12", (2, 32, 3, 3)


@pytest.fixture(scope="module")
def published():
    """The same random weights in both layouts, large enough for every layer to matter."""
    generator = torch.Generator().manual_seed(0)
    nvlabs, sniklaus = {}, {}
    for nvlabs_name, sniklaus_name, shape in published_layers():
        transposed = shape[-1] == 4
        fan_in = shape[0] * 4 if transposed else math.prod(shape[1:])
        values = {
            "weight": torch.randn(shape, generator=generator) * (1.5 / fan_in) ** 0.5,
            "bias": torch.randn(2 if transposed else shape[0], generator=generator) * 0.1,
        }
        for kind, value in values.items():
            nvlabs[f"{nvlabs_name}.{kind}"] = value
            if sniklaus_name:
                sniklaus[f"{sniklaus_name}.{kind}"] = value
    return nvlabs, sniklaus


def reference_cost(f1, f2):
    windows = F.unfold(f2, 9, padding=4).view(*f2.shape[:2], 81, *f2.shape[2:])
    return F.leaky_relu((f1[:, :, None] * windows).mean(1), 0.1)


def reference_warp(features, flow):
    height, width = features.shape[2:]
    x = 2 * (torch.arange(width) + flow[:, 0]) / (width - 1) - 1
    y = 2 * (torch.arange(height)[:, None] + flow[:, 1]) / (height - 1) - 1
    grid = torch.stack([x, y], dim=-1)
    mask = F.grid_sample(torch.ones_like(features), grid, align_corners=True) >= 0.9999
    return F.grid_sample(features, grid, align_corners=True) * mask


def reference_flow(weights, frame1, frame2):
    def parameters(name):
        return weights[f"{name}.weight"].double(), weights[f"{name}.bias"].double()

    def linear(name, x, stride=1, dilation=1):
        return F.conv2d(x, *parameters(name), stride, dilation, dilation)

    def conv(name, x, **options):
        return F.leaky_relu(linear(name, x, **options), 0.1)

    def up(name, x):
        return F.conv_transpose2d(x, *parameters(name), stride=2, padding=1)

    def pyramid(frame):
        maps = [F.interpolate(frame, (height64, width64), mode="bilinear")]
        for level in range(1, 7):
            first, second, third = pyramid_keys(level)
            maps.append(conv(third, conv(second, conv(first, maps[-1], stride=2))))
        return maps

    def decode(level, x):
        for j in range(5):
            x = torch.cat([conv(f"conv{level}_{j}.0", x), x], dim=1)
        return linear(f"predict_flow{level}", x), x

    height, width = frame1.shape[2:]
    height64, width64 = (64 * math.ceil(side / 64) for side in (height, width))
    f1, f2 = pyramid(frame1), pyramid(frame2)
    flow, x = decode(6, reference_cost(f1[6], f2[6]))
    for level, scale in [(5, 0.625), (4, 1.25), (3, 2.5), (2, 5.0)]:
        flow, x = up(f"deconv{level + 1}", flow), up(f"upfeat{level + 1}", x)
        cost = reference_cost(f1[level], reference_warp(f2[level], flow * scale))
        flow, x = decode(level, torch.cat([cost, f1[level], flow, x], dim=1))
    for j, dilation in enumerate([1, 2, 4, 8, 16, 1], start=1):
        x = conv(f"dc_conv{j}.0", x, dilation=dilation)
    flow = F.interpolate(20 * (flow + linear("dc_conv7", x)), (height, width), mode="bilinear")
    return torch.stack([flow[:, 0] * width / width64, flow[:, 1] * height / height64], dim=1)


def assert_same_weights(model, other):
    actual, expected = dict(model.named_parameters()), dict(other.named_parameters())
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_test_weights_have_the_published_sizes(published):
    sizes = [(len(weights), sum(x.numel() for x in weights.values())) for weights in published]
    assert sizes == [(128, 9_374_340), (126, 9_374_274)]


@pytest.mark.parametrize("shape", [(2, 3, 64, 128), (1, 3, 100, 150)])
def test_matches_the_published_network(published, device, shape):
    nvlabs, _ = published
    frames = torch.rand(2, *shape, dtype=torch.float64)
    model = PWCNet.from_checkpoint(nvlabs).to(device, torch.float64)
    with torch.no_grad():
        flow = model(*frames.to(device))
    torch.testing.assert_close(flow.cpu(), reference_flow(nvlabs, *frames), rtol=0, atol=1e-8)


@pytest.mark.parametrize("spelling", ["net", "module"])
def test_sniklaus_weights_land_where_the_nvlabs_ones_do(published, spelling):
    nvlabs, sniklaus = published
    model = PWCNet.from_checkpoint({k.replace("net", spelling): v for k, v in sniklaus.items()})
    assert_same_weights(model, PWCNet.from_checkpoint(nvlabs))


def test_reads_a_nested_data_parallel_file_in_the_old_format(published, tmp_path):
    nvlabs, _ = published
    nested = {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in nvlabs.items()}}
    torch.save(nested, tmp_path / "pwc_net.pth.tar", _use_new_zipfile_serialization=False)
    model = PWCNet.from_checkpoint(tmp_path / "pwc_net.pth.tar")
    assert not model.training
    assert_same_weights(model, PWCNet.from_checkpoint(nvlabs))


def test_reads_its_own_layout():
    model = PWCNet()
    assert_same_weights(PWCNet.from_checkpoint(model.state_dict()), model)


def test_load_state_dict_sets_each_layouts_mask(published):
    nvlabs, sniklaus = published
    model = PWCNet()
    ones, flow = torch.ones(1, 1, 1, 1), torch.tensor([0.0005, 0.0]).view(1, 2, 1, 1)
    model.load_state_dict(sniklaus)
    assert model.warp(ones, flow, 1.0).item() == pytest.approx(0.9995)
    model.load_state_dict({"state_dict": nvlabs})
    assert model.warp(ones, flow, 1.0).item() == 0


def test_its_own_state_dict_keeps_the_mask(published, tmp_path):
    model = PWCNet.from_checkpoint(published[1]).half()
    torch.save(model.state_dict(), tmp_path / "tuned.pt")
    reloaded = PWCNet.from_checkpoint(tmp_path / "tuned.pt")
    assert reloaded.warp.mask_threshold == 0.999 + 2**-24
    holder = torch.nn.ModuleDict({"flow": PWCNet()})
    holder.load_state_dict(torch.nn.ModuleDict({"flow": model}).state_dict())
    assert holder.flow.warp.mask_threshold == 0.999 + 2**-24

    frames = tuple(torch.rand(2, 1, 3, 64, 64))
    with torch.no_grad():
        traced = torch.jit.trace(reloaded, frames, check_trace=False)
        exported = torch.export.export(reloaded, frames).module()
        for saved in (torch.jit.script(reloaded), traced, exported):
            torch.testing.assert_close(saved(*frames), reloaded(*frames))


def test_the_mask_is_no_key_of_the_state_dict(published):
    model, sniklaus = PWCNet.from_checkpoint(published[1]), 0.999 + 2**-24
    weights, frames = model.state_dict(), tuple(torch.rand(2, 1, 3, 64, 64))
    torch.jit.script(model).load_state_dict(weights)
    flow = torch.func.functional_call(model, weights, frames, strict=True)
    torch.testing.assert_close(flow, model(*frames))

    model.load_state_dict({key: value.bfloat16() for key, value in weights.items()})
    assert model.warp.mask_threshold == sniklaus
    model.load_state_dict(PWCNet().state_dict())
    assert model.warp.mask_threshold == 0.9999
    given = PWCNet(mask_threshold=0.5)
    given.load_state_dict(weights)
    assert given.warp.mask_threshold == 0.5


def test_the_channel_order_follows_the_weights(published, tmp_path):
    given, model = PWCNet(channel_order="RGB"), PWCNet()
    assert model._image_inputs == {"frame1": "BGR", "frame2": "BGR"}
    given.load_state_dict(model.state_dict())
    torch.save(given.state_dict(), tmp_path / "rgb.pt")
    model = PWCNet.from_checkpoint(tmp_path / "rgb.pt")
    assert model._image_inputs == {"frame1": "RGB", "frame2": "RGB"}
    model.load_state_dict(published[0])
    assert model.channel_order == "BGR"
    with pytest.raises(ValueError, match="expected channel_order to be"):
        PWCNet(channel_order="rgb")


def test_diverged_weights_do_not_replace_the_file(tmp_path):
    model, path = NarrowPWCNet(), tmp_path / "narrow.pt"
    model.save_weights(path)
    before = path.read_bytes()
    model.decoder.head.bias.data[0] = 1e5
    with pytest.raises(ValueError, match=r"decoder\.head\.bias is not finite in float16"):
        model.save_weights(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("matching", [False, True])
def test_weights_of_one_narrow_form_load_into_the_other(matching, tmp_path):
    source, target = NarrowPWCNet(matching).eval(), NarrowPWCNet(not matching).double().eval()
    before, optimizer = dict(target.named_parameters()), torch.optim.SGD(target.parameters())
    torch.nn.Sequential(target).load_state_dict(torch.nn.Sequential(source).state_dict())
    frames = torch.rand(2, 1, 3, 64, 64, dtype=torch.float64)
    flow = target(*frames)
    assert flow.equal(source.double()(*frames))
    assert not any(module.training for module in target.modules())
    flow.sum().backward()
    optimizer.step()
    assert all(x is before.get(name, x) for name, x in target.named_parameters())
    assert not target.decoder.head.weight.equal(source.decoder.head.weight)
    assert type(target.float()._for_serving(torch.float32)).__name__ == "ServedNarrowPWCNet"
    source.save_weights(tmp_path / "narrow.pt")
    assert hasattr(NarrowPWCNet.from_weights(tmp_path / "narrow.pt"), "matcher") == matching


def test_a_change_of_form_keeps_a_network_frozen_and_needs_a_decoder():
    model, weights = NarrowPWCNet().requires_grad_(False), torch.load(SHIPPED_WEIGHTS)
    model.load_state_dict({"matcher.head.weight": weights["matcher.head.weight"]}, strict=False)
    assert not hasattr(model, "matcher")
    with torch.inference_mode():
        model.load_state_dict(weights)
    assert hasattr(model, "matcher")
    assert not any(x.requires_grad or x.is_inference() for x in model.parameters())


def test_reports_missing_and_unknown_layers(published):
    weights = {**published[0], "conv7a.0.weight": torch.zeros(1)}
    del weights["dc_conv7.bias"]
    with pytest.raises(RuntimeError, match=r"(?s)context\.head\.bias.*conv7a\.0\.weight"):
        PWCNet.from_checkpoint(weights)
    mismatches = PWCNet().load_state_dict(weights, strict=False)
    assert tuple(mismatches) == (["context.head.bias"], ["conv7a.0.weight"])


def test_each_loader_points_to_the_other(published, tmp_path):
    with pytest.raises(ValueError, match=r"NarrowPWCNet\.from_weights"):
        PWCNet.from_checkpoint(SHIPPED_WEIGHTS)
    torch.save(published[0], tmp_path / "full.pt")
    with pytest.raises(ValueError, match=r"PWCNet\.from_checkpoint"):
        NarrowPWCNet.from_weights(tmp_path / "full.pt")


def test_the_narrow_network_refuses_a_file_of_another_kind(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(3))
    with pytest.raises(ValueError, match=r"x\.npy: is not a PyTorch checkpoint"):
        NarrowPWCNet.from_weights(tmp_path / "x.npy")


def test_refuses_other_checkpoints(tmp_path):
    with pytest.raises(ValueError, match=r"NVlabs, sniklaus or sceneops layout.*fc\.weight"):
        PWCNet.from_checkpoint({"fc.weight": torch.zeros(1)})
    path = tmp_path / "weights.pt"
    with pytest.raises(FileNotFoundError):
        PWCNet.from_checkpoint(path)
    path.write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="not a PyTorch checkpoint"):
        PWCNet.from_checkpoint(path)
    torch.save(torch.zeros(1), path)
    with pytest.raises(ValueError, match="holds no state dict"):
        PWCNet.from_checkpoint(path)
    with pytest.raises(TypeError, match="expected a state dict, got Tensor"):
        PWCNet.from_checkpoint(torch.zeros(1))
