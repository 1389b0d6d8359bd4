"""`save_model` as a package, and the sizes that the bundled models' packages take."""

import pytest
import torch
from sceneops.models import PWCNet
from torch import nn
from torch.export import Dim

import sceneops
from sceneops.compat.pointnet2 import PointnetSAModule
from sceneops.export import export_model, read_record, save_model
from sceneops.export.calls import Call
from sceneops.export.check.verdicts import compare_results
from sceneops.export.package import capture, freeing_sizes
from sceneops.export.samples import texture
from support import lidar
from support.runner import slow

pytestmark = pytest.mark.usefixtures("no_grad", "no_tf32")


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.MaxPool2d(2))

    def forward(self, image, batch, scale):
        return {"maps": self.layers(image) * scale, "rest": batch["é"] - 2 * batch["b"]}


def arguments(count, height, width):
    batch = {"é": torch.rand(height), "b": torch.rand(height)}
    return torch.rand(count, 3, height, width), batch, 2.0


def test_an_example_of_one_fixes_neither_the_batch_nor_a_remainder():
    model = Pooling().eval()
    with freeing_sizes():
        free = [("image", axis) for axis in (0, 2, 3)]
        program = capture(model, Call.bind(model, arguments(1, 16, 20)), free, Dim.DYNAMIC)
    other = torch.rand(3, 3, 19, 22), *arguments(1, 16, 20)[1:]
    torch.testing.assert_close(program.module()(*other), model(*other))


@slow
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("half", 1e-2)])
def test_a_package_takes_other_sizes_and_frames(tmp_path, device, precision, error, capsys):
    model, path = Pooling().to(device), tmp_path / "model.pt2"
    image, twice = torch.rand(1, 3, 16, 20, device=device), torch.rand(16, device=device)
    examples = image, {"é": twice, "b": twice}, 2.0
    save_model(model, examples, path, precision, images={"image": "BGR"})
    assert "model.pt2: compiling C++ (" in capsys.readouterr().err
    record = read_record(path)
    *tensors, scale = record["inputs"]
    assert [x["name"] for x in tensors] == ["image", "batch['é']", "batch['b']"]
    assert (record["has_state"], scale) == (False, {"name": "scale", "value": 2.0})

    frames = torch.randint(256, (3, 19, 30, 3), dtype=torch.uint8)
    rest = arguments(3, 19, 30)[1:]
    expected = model.cpu().eval()(frames.flip(3).permute(0, 3, 1, 2) / 255, *rest)
    actual = sceneops.Predictor(path, device=device).run(frames, *rest)
    torch.testing.assert_close(actual, [*expected.values()], rtol=0, atol=error, check_device=False)


@slow
def test_a_package_keeps_a_buffer_of_one_element_and_names_other_state(tmp_path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.stored = x + self.calls.add_(1)
            return self.stored

    save_model(Counting(), torch.zeros(2), tmp_path / "a.pt2")
    predictor = sceneops.Predictor(tmp_path / "a.pt2")
    assert [predictor.run(torch.zeros(1))[0].item() for _ in range(3)] == [1, 2, 3]

    class Summing(nn.Module):
        total = 0

        def forward(self, x):
            self.total = self.total + x
            return self.total

    with pytest.raises(ValueError, match="it keeps state in 'total'"):
        save_model(Summing(), torch.ones(2), tmp_path / "a.pt2")


@slow
def test_a_reduction_of_fewer_channels_than_a_vector_has_lanes(tmp_path):
    class Pooled(PointnetSAModule):
        def forward(self, points):
            return super().forward(points, None)[1]

    model, points = Pooled([0, 4], 32, 0.3, 8).eval(), torch.rand(2, 100, 3)
    save_model(model, points, tmp_path / "pooled.pt2")
    (result,) = sceneops.Predictor(tmp_path / "pooled.pt2").run(points)
    torch.testing.assert_close(result, model(points))


@slow
def test_an_input_that_broadcasts_costs_no_other_free_size(tmp_path):
    class Shifted(nn.Module):
        def forward(self, x, shift):
            return x * 2 + shift

    with pytest.warns(
        UserWarning, match=r"shift.size\(0\) fixed; otherwise .* at test_packages.py"
    ):
        save_model(Shifted(), (torch.rand(1, 5), torch.rand(1)), tmp_path / "a.pt2")
    (result,) = sceneops.Predictor(tmp_path / "a.pt2").run(torch.ones(3, 7), torch.ones(1))
    assert result.equal(torch.full((3, 7), 3.0))


@slow
def test_the_flow_package_takes_any_size_and_batch(tmp_path, device):
    export_model("pwcnet", tmp_path / "flow.pt2", device=device)
    predictor = sceneops.Predictor(tmp_path / "flow.pt2", device=device)
    for count, size in [(1, (40, 64)), (3, (130, 70))]:
        frame = torch.cat([texture(size, torch.default_generator) for _ in range(count)])
        frames = frame, frame.roll(2, 3)
        compare_results([predictor.run(*frames)[0].cpu()], [PWCNet.pretrained()(*frames)])


@slow
def test_the_pillar_package_takes_a_cloud_or_a_batch_under_any_loader(tmp_path, device):
    model = lidar.seeded_model(dynamic=False).to(device)
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    export_model(
        "pointpillars", tmp_path / "a.pt2", weights=tmp_path / "weights.pth", device=device
    )
    package = torch._inductor.aoti_load_package(str(tmp_path / "a.pt2"))
    cloud = lidar.small_cloud(600).to(device)
    for points in (cloud, cloud[:0], cloud[:1], cloud.view(2, 300, 4)):
        torch.testing.assert_close(package(points)[1], model(points)[1], rtol=0, atol=1e-3)
