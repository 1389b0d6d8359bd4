"""A package checks its inputs and reports a failed operator in torch's own loaders."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from sceneops.models.images import check_range, nan_unless, prepare, to_floating
from torch import nn
from torch.export import Dim

import sceneops
from sceneops.export import read_record, save_package
from support import cuda
from support.runner import QUICK_COMPILATION, compiled_once, slow

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("no_grad", "no_tf32")]


def load(path, **options):
    return torch._inductor.aoti_load_package(str(path), **options)


def compiled(model, example, path, dynamic_shapes=None):
    program = torch.export.export(model, example, dynamic_shapes=dynamic_shapes)
    save_package(program, path / "model.pt2", QUICK_COMPILATION)
    return load(path / "model.pt2")


class Everything(nn.Module):
    """One model for all that is guarded, since each package takes seconds to compile."""

    def __init__(self):
        super().__init__()
        self.map = sceneops.HashMap(1, {"value": 1}, 4)

    def forward(self, image, points, lengths, keys, photo, total):
        in_range = check_range("Everything: image", image)
        sceneops.chamfer(points, points, lengths)
        self.map.insert(keys, {"value": keys.float()})
        total.add_(1)
        ramp = torch.arange(image.size(3), device=image.device)
        shaded = nan_unless(in_range, to_floating(image, total) * ramp)
        pixels, _ = prepare(
            "photo", [photo], [2, 4], [2, 4], [0] * 3, [1] * 3, True, 3, total.dtype
        )
        return shaded, points + lengths[:, None, None], self.map.find(keys)[0], pixels


def everything(device="cpu", clouds=2, points=6, **changes):
    inputs = {
        "image": torch.rand(1, 3, 4, 5),
        "points": torch.rand(clouds, points, 3),
        "lengths": torch.full((clouds,), points),
        "keys": torch.arange(5, dtype=torch.int32)[:, None] % 3,
        "photo": torch.rand(2, 3, 2, 4),
        "total": torch.rand(2, 3),
    }
    return list(({name: x.to(device) for name, x in inputs.items()} | changes).values())


@pytest.fixture
def package(tmp_path_factory, device):
    def export():
        clouds = Dim("clouds", max=8)
        shapes = [None, {0: clouds, 1: 2 * Dim("pairs", min=3)}, {0: clouds}, None, None, None]
        example = tuple(everything(device))
        return torch.export.export(Everything().to(device), example, dynamic_shapes=shapes)

    return compiled_once(tmp_path_factory, f"everything-{device}", export)


def assert_as_eager(model, inputs, eager=None):
    copies = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
    expected = (eager or Everything().to(inputs[0].device))(*copies)
    torch.testing.assert_close((model(*inputs), inputs), (expected, copies))


def reversed_strides(x):
    axes = list(range(x.dim()))[::-1]
    return x.permute(axes).contiguous().permute(axes)


def with_gaps(x):
    return torch.stack([x, x], -1)[..., 1]


def unaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


@pytest.mark.parametrize("layout", [torch.clone, reversed_strides, with_gaps, unaligned])
@pytest.mark.parametrize(("clouds", "points"), [(2, 6), (1, 10), (8, 8)])
def test_any_layout_gives_the_result_of_contiguous_input(package, device, layout, clouds, points):
    assert_as_eager(load(package), list(map(layout, everything(device, clouds, points))))


def test_permuted_expanded_and_uint8_images(package, device):
    hwc = torch.rand(4, 5, 3, device=device)
    for image in (
        hwc.permute(2, 0, 1)[None],
        hwc[..., 0].expand(1, 3, 4, 5),
        hwc.as_strided((1, 3, 4, 5), (7, 20, 5, 1)),
        (255 * hwc).byte().permute(2, 0, 1)[None],
    ):
        assert_as_eager(load(package), everything(device, image=image))


@pytest.mark.parametrize("layout", [torch.clone, reversed_strides, with_gaps, unaligned])
def test_frames_are_given_the_channel_order_of_the_model(package, device, layout):
    frames = torch.randint(256, (2, 2, 4, 3), dtype=torch.uint8, device=device)
    *_, pixels = load(package)(*everything(device, photo=layout(frames)))
    torch.testing.assert_close(pixels, frames.flip(3).permute(0, 3, 1, 2) / 255)
    with pytest.raises(RuntimeError, match=r"or uint8 \(2, 2, 4, 3\), got uint8 \(2, 1, 4, 3\)"):
        load(package)(*everything(device, photo=frames[:, :1]))


def test_the_record_says_what_the_program_shows(package):
    record = read_record(package)
    forms = {x["name"]: x["forms"] for x in record["inputs"] + record["outputs"]}
    assert record["has_state"]
    assert [x["dtype"] for x in forms["image"]] == ["float32", "uint8"]
    assert [x["channels"] for x in forms["photo"]] == ["BGR", "BGR", "RGB"]
    assert forms["points"] == forms["output[1]"] == [{"dtype": "float32", "shape": ["N0", "N1", 3]}]


@pytest.mark.parametrize("run_single_threaded", [False, True])
def test_an_input_that_does_not_fit_is_named_and_nothing_changes(
    package, device, run_single_threaded
):
    model = load(package, run_single_threaded=run_single_threaded)
    image = rf"input 'image': .* float32 or uint8 \(1, 3, 4, 5\) on {device}, got "
    elsewhere = "meta" if device == "cpu" else "cpu"
    with torch.device(device):
        cases = [
            ({"image": torch.rand(1, 3, 4, 6)}, image + r"float32 \(1, 3, 4, 6\)"),
            ({"image": torch.rand(3, 4, 5)}, image + r"float32 \(3, 4, 5\)"),
            ({"image": torch.rand(1, 3, 4, 5, 0)}, image + r"float32 \(1, 3, 4, 5, 0\)"),
            ({"image": torch.rand(1, 3, 4, 5).double()}, image + "float64"),
            ({"image": torch.rand(1, 3, 4, 5).to(elsewhere)}, f"{image}.* on {elsewhere}"),
            ({"image": torch.rand(1, 3, 4, 5).to_sparse()}, image + "no dense tensor"),
            ({"total": torch.ones(2, 3).byte()}, r"'total': .* float32 \(2, 3\) .*, got uint8"),
            ({"clouds": 9}, r"points.size\(0\) <= 8, got input 'points': float32 \(9, 6, 3\)"),
            ({"points": 7}, r"points.size\(1\) == \(?2\*"),
            ({"points": 4}, r"points.size\(1\) // 2\) >= 3"),
            ({"lengths": torch.ones(3).long()}, r"lengths.size\(0\) == points.size\(0\)"),
        ]
    for changes, message in cases:
        inputs = everything(device, **changes)
        total = inputs[-1].clone()
        with pytest.raises(RuntimeError, match=message):
            model(*inputs)
        assert inputs[-1].equal(total)
    assert_as_eager(model, everything(device))


def failures(device):
    """Inputs on which an operator fails, and its message."""
    too_many = torch.arange(5, dtype=torch.int32, device=device)[:, None]
    for changes in ({"keys": too_many}, {"lengths": torch.tensor([1, 7], device=device)}):
        inputs = everything(device, **changes)
        with pytest.raises((RuntimeError, ValueError), match="sceneops::") as eager:
            Everything().to(device)(*inputs)
        yield inputs, str(eager.value)


def test_a_failing_operator_raises_its_message_though_its_results_are_unused(package, device):
    for inputs, message in failures(device):
        model = load(package)
        with pytest.raises(RuntimeError) as error:
            model(*inputs)
        assert message in str(error.value)
        assert_as_eager(model, everything(device))


def test_the_runner_gives_the_operators_message(runner, package, device):
    for inputs, message in failures(device):
        line = runner.error(package, *(x.cpu() for x in inputs), "--device", device)
        assert line.startswith(f"forward failed: {message} (inputs: ")


def test_the_runner_takes_uint8_and_refuses_floats_in_its_range(runner, package, device):
    image = torch.arange(196, 256).view(1, 3, 4, 5).byte()
    line = runner.error(package, *everything(image=image.float()), "--device", device)
    assert "image must have values in 0..1, or be uint8 in 0..255, but got floats from 196" in line
    shaded, *_ = runner(package, *everything(image=image), "--device", device)
    torch.testing.assert_close(torch.from_numpy(shaded), image / 255 * torch.arange(5))


@slow
@pytest.mark.parametrize("device", ["cpu"])
def test_threads_of_the_cpp_loader_each_get_their_own_verdict(package, tmp_path):
    root, source = Path(torch.__file__).parent, Path(__file__).with_name("package_threads.cpp")
    library = Path(sceneops.library_path())
    command = [os.environ.get("CXX", "c++"), "-std=c++20", source, "-o", tmp_path / "threads"]
    command += [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib,--no-as-needed"]
    command += ["-ltorch", "-ltorch_cpu", "-lc10", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(command, check=True)
    # Torch's container would leave the other threads waiting for ever after a failure.
    subprocess.run([tmp_path / "threads", package], check=True, timeout=300)


class Shade(nn.Module):
    def forward(self, image, total):
        total.add_(1)
        in_range = check_range("Shade: image", image)
        return nan_unless(in_range, to_floating(image, total).cumsum(3))


@pytest.mark.cuda
def test_the_guard_never_waits_and_a_cuda_graph_captures_it(tmp_path):
    example = torch.rand(2, 3, 4, 5, device="cuda"), torch.zeros(2, 3, device="cuda")
    compiled(Shade(), example, tmp_path)
    model = load(tmp_path / "model.pt2", run_single_threaded=True)
    image = torch.zeros(2, 4, 5, 3, dtype=torch.uint8, device="cuda").permute(0, 3, 1, 2)
    total = reversed_strides(example[1])
    graph, result = cuda.capture(model, image, total)
    image.random_()
    total.zero_()
    graph.replay()
    torch.testing.assert_close((result, total), ((image / 255).cumsum(3), torch.ones_like(total)))

    example[0][1] *= 255
    assert model(*example).isnan().flatten(1).all(1).tolist() == [False, True]


def test_a_program_that_took_two_inputs_for_one_is_refused(tmp_path):
    class Difference(nn.Module):
        def forward(self, first, second):
            return first - second

    with pytest.raises(ValueError, match="'first' and 'second' were exported with one example"):
        compiled(Difference(), (torch.rand(3),) * 2, tmp_path)


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(2, 3, 1, 1))

    def forward(self, image, expanded, columns, later):
        return F.conv2d(image, self.weight) + 1, expanded + 1, columns + 1, later + 1


@slow
def test_the_examples_layout_binds_no_caller(tmp_path, device):
    with torch.device(device):
        eager = Views()
        example = (
            torch.rand(4, 5, 3).permute(2, 0, 1)[None],
            torch.rand(3).expand(4, 3),
            torch.rand(6, 5)[:, :3],
            torch.rand(2, 7)[1],
        )
    shapes = [None, {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}, None]
    model = compiled(eager, example, tmp_path, shapes)
    assert_as_eager(model, list(example), eager)
    assert_as_eager(model, [torch.rand(x.shape, device=device) for x in example], eager)


class Assuming(nn.Module):
    def forward(self, even, second, first_two, free):
        halves = even * 2 if even.size(0) % 2 == 0 else even
        return halves, second[1] + 1, first_two[:2] + 1, free + 1


@slow
@pytest.mark.parametrize("is_from_a_file", [False, True])
def test_sizes_that_tracing_ruled_out_are_refused(tmp_path, is_from_a_file):
    def inputs(*sizes):
        return [torch.rand(size) for size in sizes]

    shapes = [{0: Dim.DYNAMIC}] * 4
    program = torch.export.export(Assuming(), tuple(inputs(4, 5, 6, 7)), dynamic_shapes=shapes)
    if is_from_a_file:
        torch.export.save(program, tmp_path / "program.pt2")
        program = torch.export.load(tmp_path / "program.pt2")
    save_package(program, tmp_path / "model.pt2", QUICK_COMPILATION)
    model = load(tmp_path / "model.pt2")

    for free in (0, 1, 9):
        assert_as_eager(model, inputs(10, 2, 3, free), Assuming())
    for sizes, message in [
        ((5, 3, 3, 3), r"even.size\(0\) % 2"),
        ((4, 1, 3, 3), r"second.size\(0\) >= 2"),
        ((4, 3, 1, 3), r"first_two.size\(0\) >= 2"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            model(*inputs(*sizes))
