"""sceneops-run from outside, against NumPy's own files and eager results.

Each start loads libtorch, so a test passes many arrays at once; the C++ suite has the breadth.
"""

import itertools
import re
import subprocess

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import sceneops


class Methods(nn.Module):
    def forward(self, x: Tensor):
        return x @ x

    @torch.jit.export
    def echo(self, arrays: list[Tensor]):
        return arrays

    @torch.jit.export
    def mixed(
        self,
        images: list[Tensor],
        count: int,
        scale: float,
        flip: bool,
        size: tuple[int, int],
        bias: Tensor | None = None,
        offset: int = 100,
    ):
        detections = [{"scores": image.t() * scale, "boxes": image[:count]} for image in images]
        losses: dict[str, Tensor] = {}
        numbers = size[1] + offset, not flip
        return losses, detections, bias, numbers, images[0].to(torch.bfloat16)

    @torch.jit.export
    def reject(self, x: Tensor):
        if x.dim() != 4:
            raise ValueError("x must be a batch of images")
        return x


class Accumulator(nn.Module):
    """Changes its state and its input, and refuses more calls than it was told to expect."""

    def __init__(self, limit: int):
        super().__init__()
        self.limit = limit
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor):
        self.calls += 1
        assert int(self.calls) <= self.limit, "called too often"
        assert not bool(x.any()), "the input carries an earlier call's change"
        return self.calls, x.add_(1)


class Matcher(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(3, 8, 3, padding=1)

    def forward(self, first: Tensor, second: Tensor):
        first, second = self.features(first), self.features(second)
        return torch.ops.sceneops.correlation(first, second, [1, 1], [3, 5])


@pytest.fixture(scope="module")
def methods():
    return torch.jit.script(Methods())


def assert_same(actual: np.ndarray, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def test_every_kind_of_npy_file_comes_back_bit_for_bit(runner, methods, device):
    generator = np.random.default_rng(0)
    codes = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
    shapes = itertools.cycle([(2, 3, 4), (), (5,), (3, 0, 2), (4, 1, 3, 2)])
    originals, names = [], []
    for code, byte_order, layout, version in itertools.product(codes, "<>", "CF", (1, 2, 3)):
        dtype, shape = np.dtype(code), next(shapes)
        size = int(np.prod(shape)) * dtype.itemsize
        noise = generator.integers(0, 2 if code == "b1" else 256, size, dtype=np.uint8)
        original = np.frombuffer(noise.tobytes(), dtype).reshape(shape)
        stored = original.astype(dtype.newbyteorder(byte_order), order=layout)
        originals.append(original)
        names.append(f"{code}{byte_order}{layout}{version}.npy")
        with open(runner.folder / names[-1], "wb") as file:
            np.lib.format.write_array(file, stored, version=(version, 0))

    results = runner(methods, "--method", "echo", "--list", *names, "--device", device)

    for name, result, original in zip(names, results, originals, strict=True):
        assert (result.dtype, result.shape) == (original.dtype, original.shape), name
        assert result.tobytes() == original.tobytes(), name


def test_lists_and_scalars_go_in_and_nested_results_come_out_in_order(runner, methods, device):
    first, second = torch.randn(3, 4), torch.randn(2, 5)
    scalars = np.array(1), np.array(0.5), np.array(True), np.array([7, 9])

    results = runner(
        methods, "--list", first, second, "--", *scalars, "--method", "mixed", "--device", device
    )

    expected = [first.t() / 2, first[:1], second.t() / 2, second[:1], 109, False]
    for result, value in zip(results, [*expected, first.bfloat16().float()], strict=True):
        assert_same(result, value)
    assert runner.report.splitlines()[:-1] == [
        "0.npy  float32 (4, 3)  result[1][0]['scores']",
        "1.npy  float32 (1, 4)  result[1][0]['boxes']",
        "2.npy  float32 (5, 2)  result[1][1]['scores']",
        "3.npy  float32 (1, 5)  result[1][1]['boxes']",
        "4.npy  int64 ()        result[3][0]",
        "5.npy  bool ()         result[3][1]",
        "6.npy  float32 (3, 4)  result[4]",
    ]


@pytest.mark.parametrize("export", ["script", "trace"])
def test_a_model_with_our_operators_matches_eager_at_a_new_size(runner, export, device):
    model = Matcher().eval()
    if export == "script":
        saved = torch.jit.freeze(torch.jit.script(model))
    else:
        saved = torch.jit.trace(model, tuple(torch.randn(2, 1, 3, 8, 8)))
    first, second = torch.randn(2, 2, 3, 11, 19)

    (result,) = runner(saved, first, second, "--device", device)

    with torch.no_grad():
        expected = model.to(device)(first.to(device), second.to(device))
    torch.testing.assert_close(torch.from_numpy(result), expected.cpu())


def test_a_model_is_called_exactly_once(runner):
    calls, _ = runner(torch.jit.script(Accumulator(limit=1)), torch.zeros(2))

    assert_same(calls, 1)
    assert re.search(r"^latency on cpu: [\d.]+ ms \(one call, no warm-up\)$", runner.report, re.M)


def test_repeat_warms_up_and_keeps_the_first_results(runner, device):
    words = torch.zeros(2), "--repeat", "5", "--device", device
    assert "called too often" in runner.error(torch.jit.script(Accumulator(limit=7)), *words)

    calls, changed = runner(torch.jit.script(Accumulator(limit=8)), *words)

    assert_same(calls, 1)
    assert_same(changed, torch.ones(2))
    summary = r"([\d.]+) ms \(median of 5; min ([\d.]+), p90 ([\d.]+), max ([\d.]+)\)"
    median, low, p90, high = map(float, re.search(summary, runner.report).groups())
    assert low <= median <= p90 <= high


def test_a_second_run_removes_stale_results_but_not_the_users_arrays(runner, methods):
    x = torch.ones(2, 2)
    runner(methods, "--method", "echo", "--list", x, x)
    assert len(runner(methods, x)) == 1

    np.save(runner.output / "1.npy", np.arange(3))
    _, kept = runner(methods, x)
    assert_same(kept, np.arange(3))


def test_a_failing_method_gives_its_cause(runner, methods):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied") as cause:
        torch.ones(2, 3) @ torch.ones(2, 3)  # Its wording depends on the torch release.
    assert runner.error(methods, torch.ones(2, 3)) == (
        f"forward failed: {cause.value} (inputs: input1.npy float32 (2, 3))"
    )
    assert runner.error(methods, torch.ones(2), "--method", "reject") == (
        "reject failed: ValueError: x must be a batch of images (inputs: input1.npy float32 (2,))"
    )


def test_a_list_without_its_option_is_explained(runner, methods):
    assert runner.error(methods, torch.ones(2), "--method", "echo") == (
        "argument 'arrays': expected List[Tensor], got float32 (2,); put --list before its files "
        "(inputs: input1.npy float32 (2,))"
    )


@pytest.mark.cuda
@pytest.mark.parametrize(("option", "replays"), [("--from-host", 5), ("--no-graphs", 0)])
def test_the_report_counts_replays(runner, methods, option, replays):
    (result,) = runner(methods, torch.eye(2), "--device=cuda", "--repeat=5", option)
    assert_same(result, torch.eye(2))
    assert f"CUDA graphs: {replays} of 8 calls" in runner.report


def test_a_failing_method_lists_every_input(runner):
    frame = np.zeros((1, 3, 4, 5))
    assert runner.error(torch.jit.script(Matcher()), frame, frame.astype("f4")).endswith(
        " (inputs: input1.npy float64 (1, 3, 4, 5), input2.npy float32 (1, 3, 4, 5))"
    )


def test_a_full_standard_output_is_an_error(runner, methods):
    methods.save(runner.folder / "model.pt")
    np.save(runner.folder / "-a.npy", np.eye(2))
    command = [sceneops.runner_path(), "model.pt", "./-a.npy", "--output", "out"]

    with open("/dev/full", "w") as full:
        process = subprocess.run(command, cwd=runner.folder, stdout=full, stderr=subprocess.PIPE)

    assert process.returncode == 1
    assert process.stderr == b"sceneops-run: cannot write to standard output\n"
    assert_same(np.load(runner.output / "0.npy"), np.eye(2))


def test_an_unknown_method_lists_the_known_ones(runner, methods):
    message, known = runner.error(methods, "--method", "predict").split("; it has ")
    assert message == "model.pt: has no method 'predict'"
    assert sorted(known.split(", ")) == ["echo", "forward", "mixed", "reject"]


def test_a_bad_input_is_named(runner, methods):
    assert runner.error(methods, np.array([{}, None])) == (
        "input1.npy: dtype '|O' (Python objects) has no tensor equivalent"
    )


def test_a_bad_model_is_named(runner, methods):
    methods.save(runner.folder / "whole.pt")
    (runner.folder / "cut.pt").write_bytes((runner.folder / "whole.pt").read_bytes()[:-100])
    torch.save({"weight": torch.ones(2)}, runner.folder / "weights.pt")
    np.savez(runner.folder / "arrays.npz", x=np.ones(2))

    assert runner.error("absent.pt") == "absent.pt: No such file or directory"
    assert runner.refusal("cut.pt") == "cut.pt: is not a TorchScript file, or is cut off"
    for name in ("weights.pt", "arrays.npz"):
        assert runner.refusal(name).startswith(f"{name}: is an archive, but not TorchScript")


def test_an_operator_that_the_runner_lacks_is_named(runner):
    # It stays defined: one whose Library was collected leaves a name that trips Inductor up.
    torch.library.define("elsewhere::blur", "(Tensor x) -> Tensor")

    class Foreign(nn.Module):
        def forward(self, x: Tensor):
            return torch.ops.elsewhere.blur(x)

    assert runner.error(torch.jit.script(Foreign()), torch.ones(2)) == (
        "model.pt: calls elsewhere::blur, which this process lacks; "
        "load the library that defines it first"
    )


def test_a_device_that_is_not_there_is_named(runner, methods):
    absent = f"cuda:{torch.cuda.device_count()}"
    message = runner.error(methods, torch.ones(2, 2), "--device", absent)
    assert message.startswith(f"device {absent}: ")


class Offset(nn.Module):
    def __init__(self, adds_on_the_cpu: bool):
        super().__init__()
        self.adds_on_the_cpu = adds_on_the_cpu
        self.scale = nn.Parameter(torch.full((3,), 2.0))
        self.offset = torch.ones(3)

    def forward(self, x: Tensor):
        if self.adds_on_the_cpu:
            return self.scale * x + (self.offset + torch.zeros(3)).to(x.device)
        return self.scale * x + self.offset


@pytest.mark.cuda
@pytest.mark.parametrize("adds_on_the_cpu", [False, True])
def test_a_plain_tensor_attribute_goes_where_the_model_needs_it(runner, adds_on_the_cpu):
    model = torch.jit.script(Offset(adds_on_the_cpu))
    (result,) = runner(model, torch.arange(3.0), "--device", "cuda")
    assert result.tolist() == [1, 3, 5]


def test_a_usage_mistake_has_its_own_status(runner):
    assert runner.error("model.pt", "--fast", status=2) == "unknown option --fast (see --help)"


def test_the_program_links_no_python():
    libraries = subprocess.check_output(["ldd", sceneops.runner_path()], text=True)
    names = [line.split()[0] for line in libraries.splitlines()]
    assert {"libsceneops.so", "libsceneops_serving.so"} <= set(names)
    assert not [name for name in names if re.match(r"lib(torch_)?python", name)]
