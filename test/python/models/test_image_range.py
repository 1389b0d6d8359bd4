"""The image models take uint8, and floats in 0..255 never give a plausible result."""

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import PWCNet, RetinaNet

from sceneops.export import export_model
from sceneops.export.check.verdicts import compare_results
from support import cuda, detectors
from support.runner import slow
from support.running import saved_and_loaded

pytestmark = pytest.mark.usefixtures("no_grad", "no_tf32")

MODELS = {
    "narrow": PWCNet.pretrained,
    "pwcnet": PWCNet,
    "retinanet": lambda: RetinaNet(detectors.retinanet()),
}
every_model = pytest.mark.parametrize("name", MODELS)
REFUSAL = r"must have values in 0\.\.1, or be uint8 in 0\.\.255, but got floats from"


def pictures(name, count=2):
    images = (255 * detectors.photos(count, 64, 96)).round().byte()
    return [images] if name == "retinanet" else [images, images.roll(3, 3)]


@every_model
@pytest.mark.parametrize("form", ["eager", "script", "trace"])
def test_uint8_is_scaled_and_floats_in_its_range_are_refused(name, form):
    model, images = MODELS[name](), pictures(name)
    floats = tuple(x / 255 for x in images)
    expected = model(*floats)
    if form == "script":
        model = saved_and_loaded(torch.jit.script(model))
    elif form == "trace":
        model = saved_and_loaded(torch.jit.trace(model, floats, check_trace=False))

    torch.testing.assert_close(model(*images), expected)
    with pytest.raises((ValueError, RuntimeError), match=f"(frame2|images) {REFUSAL}"):
        model(*floats[:-1], images[-1].float())


@pytest.mark.parametrize("name", ["narrow", "retinanet"])
def test_a_program_exported_with_floats_refuses_uint8(name):
    images = pictures(name)
    program = torch.export.export(MODELS[name](), tuple(x / 255 for x in images)).module()
    with pytest.raises(RuntimeError, match="dtype mismatch"):
        program(*images)


def test_uint8_takes_the_dtype_of_the_weights(device):
    model = PWCNet.pretrained().to(device, torch.float64)
    frames = [x.to(device) for x in pictures("narrow", 1)]
    torch.testing.assert_close(model(*frames), model(*(x.double() / 255 for x in frames)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_overshoot_passes_and_other_scalings_do_not(dtype):
    check = torch.ops.sceneops._has_unit_range
    noise = torch.rand(2, 3, 64, 64).round()
    resampled = F.interpolate(noise, scale_factor=2.5, mode="bicubic")
    assert resampled.max() > 1.3
    assert check("images", resampled.to(dtype)).tolist() == [True, True]
    for wrong in (2 * noise - 1, (noise - 0.45) / 0.225, 2 * noise, noise / noise):
        with pytest.raises(ValueError, match=REFUSAL):
            check("images", wrong.to(dtype))


def test_the_check_follows_torchs_rules_for_operators(device):
    images = torch.rand(2, 3, 4, 5, device=device, requires_grad=True)
    torch.library.opcheck(torch.ops.sceneops._has_unit_range, ("images", images))


@pytest.mark.cuda
@every_model
def test_in_a_cuda_graph_only_the_wrong_image_is_spoiled(name):
    model = MODELS[name]().cuda()
    images = [x.cuda() / 255 for x in pictures(name)]
    graph, results = cuda.capture(model, *images)
    results = results if name == "retinanet" else [results]
    graph.replay()
    expected = [x[0].clone() for x in results]
    images[0][1] *= 255
    graph.replay()
    torch.testing.assert_close([x[0] for x in results], expected, rtol=1e-3, atol=1e-3)
    assert all(x[1].isnan().all() for x in results if x.is_floating_point())
    assert name != "retinanet" or results[3][1] == -1


@pytest.mark.parametrize("file", ["flow.pt", pytest.param("flow.pt2", marks=slow)])
def test_an_exported_flow_model_in_the_runner(runner, device, file):
    export_model("pwcnet", runner.folder / file, device=device, size=(64, 96))
    frames = pictures("narrow", 1)
    for options in ([], ["--threads=2"]):
        line = runner.error(file, *(x.float() for x in frames), "--device", device, *options)
        assert "must have values in 0..1, or be uint8 in 0..255" in line

    floats = [x.to(device) / 255 for x in frames]
    expected = PWCNet.pretrained().to(device)(*floats).cpu()
    (flow,) = runner(file, *frames, "--device", device)
    compare_results([torch.from_numpy(flow)], [expected])

    if file.endswith(".pt2"):
        package = torch._inductor.aoti_load_package(str(runner.folder / file))
        permuted = [x[0].permute(1, 2, 0).contiguous().permute(2, 0, 1)[None] for x in floats]
        compare_results([package(*permuted).cpu()], [expected])
        with pytest.raises(RuntimeError, match=r"'frame1'.*\(N, 3, 64, 96\).*\(1, 3, 128, 96\)"):
            package(*(x.repeat(1, 1, 2, 1) for x in floats))
