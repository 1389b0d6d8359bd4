"""The serving RetinaNet in each saved form, on sizes and devices that it was not saved with."""

import pytest
import torch
from sceneops.models import RetinaNet
from sceneops.models.retinanet.resizing import resize_within

from sceneops.export import save_package
from support import detectors
from support.runner import QUICK_COMPILATION, slow
from support.running import saved_and_loaded

pytestmark = [
    pytest.mark.usefixtures("no_tf32", "no_grad"),
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
]

# Wide, tall and square: levels lie on both sides of the limit on candidates.
OTHER_SHAPES = [(1, 60, 250), (3, 201, 150), (2, 98, 98)]
DYNAMIC = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]


@pytest.fixture(params=[200, None])
def pair(request):
    """A model, and the torchvision network whose detections it must give."""
    network = detectors.retinanet(topk_candidates=request.param or 10**9)
    return RetinaNet(network, topk_candidates=request.param), network


def trace(model):
    return torch.jit.trace(model, detectors.photos(2), check_trace=False)


def assert_follows_sizes(saved, network, device="cpu"):
    for shape in OTHER_SHAPES:
        images = detectors.photos(*shape).to(device)
        detectors.assert_padded_detections(saved(images), network.to(device)(list(images)))


@pytest.mark.parametrize("save", [trace, torch.jit.script], ids=["trace", "script"])
def test_torchscript_follows_sizes_and_devices(pair, save, device):
    model, network = pair
    loaded = saved_and_loaded(save(model)).to(device)
    graph = str(loaded.inlined_graph)
    assert (graph.count("sceneops::nms_padded"), graph.count("torchvision::")) == (1, 0)
    with torch.jit.optimized_execution(False):
        assert_follows_sizes(loaded, network, device)
        with pytest.raises(torch.jit.Error, match="non-empty shape"):
            loaded(torch.zeros(3, 8, 8, device=device))


def test_a_trace_runs_in_the_runner(runner, device):
    network, images = detectors.retinanet(), detectors.photos(3, 201, 150)
    results = runner(trace(RetinaNet(network)), images, "--device", device)
    expected = network.to(device)(list(images.to(device)))
    detectors.assert_padded_detections(tuple(map(torch.from_numpy, results)), expected)


@slow
def test_export_with_dynamic_sizes():
    # torch.export treats a size of 1 apart, so the coarsest map must keep two rows and columns.
    network = detectors.retinanet(min_size=192, max_size=600, topk_candidates=200)
    program = torch.export.export(
        RetinaNet(network), (detectors.photos(2),), dynamic_shapes=DYNAMIC
    )
    assert_follows_sizes(program.module(), network)


class Resize(torch.nn.Module):
    def forward(self, images):
        return resize_within(images, 128, 224)


@slow
def test_a_package_resizes_as_eager_does(tmp_path):
    program = torch.export.export(Resize(), (torch.rand(2, 3, 40, 50),), dynamic_shapes=DYNAMIC)
    save_package(program, tmp_path / "resize.pt2", QUICK_COMPILATION)
    resize = torch._inductor.aoti_load_package(str(tmp_path / "resize.pt2"))
    for images in (torch.rand(1, 3, 98, 98), torch.rand(3, 3, 20, 448)):
        torch.testing.assert_close(resize(images), Resize()(images), rtol=0, atol=1e-4)


def test_exported_size_arithmetic_can_be_saved(tmp_path):
    """Saving knows few operations on floats. The whole model takes too long to try it on."""
    program = torch.export.export(Resize(), (torch.rand(2, 3, 40, 50),), dynamic_shapes=DYNAMIC)
    torch.export.save(program, tmp_path / "resize.pt2")
    resize = torch.export.load(tmp_path / "resize.pt2").module()
    assert resize(torch.rand(1, 3, 98, 98)).shape == (1, 3, 127, 127)
    assert resize(torch.rand(3, 3, 20, 448)).shape == (3, 3, 10, 224)


def test_no_step_reads_the_data(pair):
    """Meta tensors have none, so this fails wherever a GPU would have to be waited for."""
    model, _ = pair
    outputs = model.to("meta")(torch.empty(2, 3, 50, 70, device="meta"))
    assert [output.shape for output in outputs] == [(2, 100, 4), (2, 100), (2, 100), (2,)]


@pytest.mark.cuda
def test_a_cuda_graph_captures_it(pair):
    model, network = (module.cuda() for module in pair)
    images = torch.rand(2, 3, 120, 160, device="cuda")
    model(images)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model(images)
    images.copy_(detectors.photos(2))
    graph.replay()
    detectors.assert_padded_detections(outputs, network(list(images)))
