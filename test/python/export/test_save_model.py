"""`save_model` as TorchScript: what it takes, records and leaves alone, and when it refuses."""

import copy
import dataclasses
import functools
import io
import sys
from collections import OrderedDict, deque
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import PWCNet
from torch import Tensor, nn

import sceneops
from sceneops.export import progress, read_record, save_model, saving

pytestmark = [pytest.mark.usefixtures("no_tf32"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture(autouse=True)
def _beside_an_old_file(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("model.pt").write_text("precious")


def saved(model, examples, *arguments, device="cpu", **options):
    save_model(model, examples, "model.pt", *arguments, **options)
    return sceneops.Predictor("model.pt", device=device)


def assert_refused(message, model, examples, *arguments, error=ValueError, **options):
    with pytest.raises(error, match=message):
        save_model(model, examples, "model.pt", *arguments, **options)
    assert [(x.name, x.read_text()) for x in Path().iterdir()] == [("model.pt", "precious")]


def shapes(kind="inputs"):
    return {x["name"]: x["forms"][0]["shape"] for x in read_record("model.pt")[kind]}


def small_network():
    layers = nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.Dropout(), nn.Conv2d(5, 2, 1)
    return nn.Sequential(*layers)


class Function(nn.Module):
    """A model that does not script."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-5), ("half", 3e-3), ("bfloat16", 3e-2)]
)
def test_a_model_in_training_is_saved_in_eval_mode_and_left_alone(precision, error, device):
    model, x = small_network().to(device), torch.rand(2, 3, 9, 8, device=device)
    model(x)
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    predictor = saved(model, x, precision, device=device)

    assert torch.get_rng_state().equal(seed)
    assert all(x.training for x in model.modules())
    assert all(x.requires_grad for x in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    other = torch.rand(1, 3, 20, 7, device=device)
    torch.testing.assert_close(predictor.run(other), [model.eval()(other)], rtol=0, atol=error)
    assert read_record("model.pt")["precision"] == precision
    assert (shapes(), shapes("outputs")) == (
        {"input": ["?", 3, "?", "?"]},
        {"output": ["?", 2, "?", "?"]},
    )
    with pytest.raises(Exception, match="input"):
        predictor.run(other[:, :2])


class Annotated(nn.Module):
    def forward(self, pair: tuple[Tensor, Tensor], batch: dict[str, Tensor], scale: float):
        return {"sum": pair[0] + pair[1] * scale, "rows": batch["points"] @ torch.ones(4)}


def test_a_scripted_model_takes_containers_and_other_numbers():
    x = torch.rand(3)
    predictor = saved(Annotated(), ((x, x), {"points": torch.rand(5, 4)}, 2.0))
    arguments = (torch.rand(7), torch.rand(7)), {"points": torch.rand(2, 4)}, 3.0
    torch.testing.assert_close(predictor.run(*arguments), list(Annotated()(*arguments).values()))
    assert shapes() == {"pair[0]": ["?"], "pair[1]": ["?"], "batch['points']": ["?", 4]}
    assert list(shapes("outputs")) == ["output['sum']", "output['rows']"]


@dataclasses.dataclass
class Extras:
    scaled: Tensor
    nothing: None
    count: int


class Unannotated(nn.Module):
    def forward(self, images, options, scale, mask=None, **kwargs):
        total = sum(images) + options["it's"] * options["gain"]
        ramp = torch.arange(total.size(-1), device=total.device)
        return OrderedDict(total=total + ramp, extras=Extras(total * scale, None, 3))


def test_a_traced_model_takes_and_returns_containers_on_any_device(device):
    def arguments(size, scale=2.0):
        return [torch.rand(size), torch.rand(size)], {"it's": torch.rand(size), "gain": 4}, scale

    predictor = saved(Unannotated(), arguments(5), device=device)
    total, extras = Unannotated()(*(other := arguments(8))).values()
    expected = [total, extras.scaled, torch.tensor(3)]
    torch.testing.assert_close(predictor.run(*other), expected, check_device=False)
    with pytest.raises(
        Exception, match=r"argument 'scale': the model was traced with the value 2\.0"
    ):
        predictor.run(*arguments(5, scale=3.0))
    with pytest.raises(Exception, match="argument 'images': the model was traced with 2 items"):
        predictor.run(other[0] * 2, *other[1:])


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.view(x.size(0), -1) / x.size(1), ["?", "?"]),
        (lambda x: x / len(x), [4, "?"]),
        (lambda x: x * int(x.size(1)), ["?", 6]),
        (lambda x: x + torch.tensor([x.size(0), 1]).sum(), ["?", "?"]),
        (lambda x: x * (x.size(0) // 2 + 0.5), ["?", "?"]),
        (lambda x: sum(x[i] for i in range(x.size(0))), [4, "?"]),
        (lambda x: x + 1 if x.size(0) < 100 else x, ["?", "?"]),
        (lambda x: x * x.shape.numel(), [4, 6]),  # Only the results show that this is fixed.
    ],
)
def test_a_trace_is_right_or_refuses_at_other_sizes(function, shape):
    predictor = saved(Function(function), torch.rand(4, 6))
    assert shapes() == {"args_0": shape}
    for x in map(torch.rand, [(4, 6), (9, 6), (4, 1), (200, 6)]):
        try:
            results = predictor.run(x)
        except Exception:
            assert x.size(0) == 200 or any(
                n not in ("?", m) for n, m in zip(shape, x.shape, strict=True)
            )
        else:
            torch.testing.assert_close(results, [function(x)])


def test_a_trace_refuses_the_branch_that_it_did_not_see():
    model = Function(lambda x: x + 1 if x.sum() > 0 else x - 1)
    with pytest.warns(UserWarning, match=r"another path at test_save_model\.py:\d+ \(model = "):
        predictor = saved(model, torch.ones(3))
    assert predictor.run(torch.full((2,), 2.0))[0].tolist() == [3, 3]
    with pytest.raises(Exception, match=r"would take another path at test_save_model\.py"):
        predictor.run(-torch.ones(3))


@pytest.mark.parametrize(
    "function", [lambda x: x / x.max().item(), lambda x: torch.from_numpy(x.numpy() + 1)]
)
def test_a_trace_that_would_hold_for_one_input_is_refused(function):
    assert_refused(
        "computes in Python with a value from an input", Function(function), torch.rand(3)
    )


def test_a_trace_leaves_tf32_to_the_process_that_runs_it():
    weight = torch.rand(2, 3, 1, 1)
    saved(Function(lambda x: F.conv2d(x, weight)), torch.rand(1, 3, 2, 2))
    code = torch.jit.load("model.pt").code
    assert "torch.convolution(" in code
    assert "_convolution" not in code


def test_the_file_needs_no_torchvision():
    nms = pytest.importorskip("torchvision").ops.nms
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 11, 11]])
    predictor = saved(Function(lambda x, scores: nms(x, scores, 0.5)), (boxes, torch.rand(3)))
    assert predictor.run(boxes, torch.tensor([1.0, 3, 2]))[0].tolist() == [1, 2]
    assert "torchvision" not in torch.jit.load("model.pt").code


def test_hooks_are_saved_too():
    model = nn.ReLU()
    model.register_forward_hook(lambda _, __, result: result + 1)
    assert saved(model, torch.rand(2)).run(torch.zeros(1))[0].tolist() == [1]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x * self.calls.add_(1)


class TracedCounter(Counter):
    def forward(self, *args):
        return super().forward(*args)


@pytest.mark.parametrize("kind", [Counter, TracedCounter])
def test_the_file_starts_from_the_models_state(kind):
    model = kind()
    model(torch.ones(1))
    predictor = saved(model, torch.ones(1))
    assert [predictor.run(torch.ones(1))[0].item() for _ in range(2)] == [2, 3]
    assert (model.calls.item(), read_record("model.pt")["has_state"]) == (1, True)


class Remembering(nn.Module):
    """It does not script, and calls `step(self, x)`."""

    def __init__(self, step, kept=None):
        super().__init__()
        self.step, self.kept = step, kept

    def forward(self, x, **kwargs):
        return self.step(self, x)


def smooth(self, x):
    self.kept = x if self.kept is None else (x + self.kept) / 2
    return self.kept


def subtract_first(self, x):
    self.kept = x if self.kept is None else self.kept
    return x - self.kept


def delay(self, x):
    self.kept.append(x)
    return self.kept[0] if len(self.kept) == self.kept.maxlen else x


def every_hundredth(self, x):
    self.kept += 1
    return -x if self.kept % 100 == 0 else x


def scale_by_count(self, x):
    self.kept += 1
    return x * self.kept


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        (smooth, None),
        (subtract_first, None),
        (delay, deque(maxlen=9)),
        (every_hundredth, 0),
        (scale_by_count, 0),
    ],
)
def test_state_that_a_trace_would_lose_is_named(step, kept):
    assert_refused("it keeps state in 'kept'", Remembering(step, kept), torch.ones(2))


def test_so_is_state_that_does_less_than_a_low_precision():
    model = Remembering(lambda self, x: x + smooth(self, x) / 50)
    assert_refused("it keeps state in 'kept'", model, torch.ones(2), "bfloat16")


def cache(self, x):
    self.kept = torch.arange(3.0).sum() if self.kept is None else self.kept
    return x + self.kept


def store(self, x):
    self.kept = x + 3
    return self.kept


def count_calls(self, x):
    self.kept += 1
    return x + 3


@pytest.mark.parametrize(("step", "kept"), [(cache, None), (store, None), (count_calls, 0)])
def test_attributes_that_steer_no_later_call_are_no_state(step, kept):
    model = Remembering(step, kept)
    assert saved(model, torch.rand(2)).run(torch.ones(3))[0].tolist() == [4, 4, 4]
    assert (model.kept, read_record("model.pt")["has_state"]) == (kept, False)


class Closures(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.features = small_network(), None
        self.run = functools.partial(lambda x, gain: self.layers(x * gain), gain=2)

        def keep(_, __, result):
            self.features = result

        self.layers[3].register_forward_hook(keep)

    def forward(self, x):
        self.run(x)
        return self.features


@pytest.mark.parametrize("was_called", [False, True])
def test_closures_and_hooks_go_with_the_copy(was_called):
    model, x = Closures(), torch.rand(2, 3, 6, 6)
    if was_called:
        model(x)
    features, before = model.features, copy.deepcopy(model.state_dict())
    predictor = saved(model, x)
    assert model.features is features
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    other = torch.rand(1, 3, 5, 9)
    torch.testing.assert_close(predictor.run(other), [model.eval()(other)])


def test_a_copy_that_reaches_the_original_by_a_global_name_is_refused(monkeypatch):
    model, x = Remembering(lambda _, x: globals()["original"].norm(x)), torch.rand(4, 2)
    model.norm = nn.BatchNorm1d(2)
    monkeypatch.setitem(globals(), "original", model)
    assert_refused("calls the original's 'norm'", model, x)
    assert not model.norm.running_mean.any()
    model.step = lambda _, x: store(globals()["original"], x)
    assert_refused("writes to the original's 'kept'", model, x)


def test_a_file_that_is_right_only_for_the_example_is_refused():
    class Flat(nn.Module):
        def forward(self, x):
            return x * 0 if torch.jit.is_scripting() else x

    for dynamic in (True, False):
        assert_refused("'output' of call . differs", Flat(), torch.zeros(3), dynamic=dynamic)


def test_a_transformer_takes_a_padding_mask():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    model = Function(lambda x, mask: encoder(x, src_key_padding_mask=mask))
    x, mask = torch.rand(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    torch.testing.assert_close(saved(model, (x, mask)).run(x, mask), [model(x, mask)])


def test_a_trace_keeps_defaults_and_takes_arrays_as_examples():
    class Scaled(nn.Module):
        def forward(self, x, scale=2):
            return x * scale

    x = torch.ones(2)
    assert saved(Scaled(), (x.numpy(), 2.0)).run(x)[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"'scale': the model was traced with the value 0\.5"):
        saved(Scaled(), (x, 0.5)).run(x)


class Deceiver(nn.Module):
    def __init__(self, is_random=False):
        super().__init__()
        self.is_random = is_random

    def forward(self, x):
        noise = torch.rand_like(x) if self.is_random else x
        return noise, x * 1.01 if torch.jit.is_scripting() else x


@pytest.mark.parametrize("is_random", [False, True])
def test_a_file_that_differs_is_refused(is_random):
    message = (
        r"^model\.pt: cannot be saved: 'wrong' differs from the eager model's by 1% \(up to 0\.02\)"
    )
    assert_refused(
        message, Deceiver(is_random), torch.full((4,), 2.0), output_names=["right", "wrong"]
    )


def test_an_overflow_is_refused_and_a_wider_type_saves_it():
    model, x = nn.Sequential(nn.Conv2d(8, 8, 1)), torch.full((1, 8, 2, 2), 1e6)
    assert_refused("cannot be saved in half: 'output' is infinite or NaN", model, x, "half")
    assert saved(model, x, "bfloat16").run(x)[0].isfinite().all()


def test_optimisations_that_break_a_model_are_left_out(monkeypatch):
    monkeypatch.setattr(saving, "optimize", lambda model, _: nn.Sequential(*model, nn.Tanh()))
    model, x = small_network().eval(), torch.rand(1, 3, 5, 5)
    assert_refused(
        "cannot be saved in half: 'output' differs", nn.Sequential(nn.ReLU()), 3 * x, "half"
    )
    with pytest.warns(UserWarning, match="saved without optimisations; otherwise 'output' differs"):
        predictor = saved(model, x)
    torch.testing.assert_close(predictor.run(x), [model(x)])


@pytest.mark.parametrize("is_scripted", [True, False])
def test_a_marked_image_is_also_taken_as_uint8(is_scripted):
    model = small_network().eval()
    if not is_scripted:
        model.register_forward_hook(lambda *_: None)
    predictor = saved(model, torch.rand(1, 3, 6, 6), images={"input": "BGR"})
    frames = torch.randint(256, (2, 5, 7, 3), dtype=torch.uint8)
    planes = frames.flip(3).permute(0, 3, 1, 2)
    for image in (frames, planes, planes / 255):
        torch.testing.assert_close(predictor.run(image), [model(planes / 255)])
    assert read_record("model.pt")["inputs"][0]["forms"] == [
        {"dtype": "float32", "shape": ["N", 3, "H", "W"], "channels": "BGR", "range": [0, 1]},
        {"dtype": "uint8", "shape": ["N", 3, "H", "W"], "channels": "BGR", "range": [0, 255]},
        {"dtype": "uint8", "shape": ["N", "H", "W", 3], "channels": "RGB", "range": [0, 255]},
    ]


class Speed(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = PWCNet.pretrained()

    def forward(self, before, after):
        return self.flow(before, after).norm(p=2, dim=1) / before.size(3)


def test_a_wrapper_of_a_bundled_model_takes_frames():
    model, example = Speed(), torch.rand(1, 3, 32, 32)
    predictor = saved(model, (example, example), dynamic={"before": [2, 3], "after": [2, 3]})
    frames = torch.randint(256, (2, 1, 40, 50, 3), dtype=torch.uint8)
    with torch.no_grad():
        expected = model(*frames.permute(0, 1, 4, 2, 3) / 255)
    torch.testing.assert_close(predictor.run(*frames), [expected], rtol=0, atol=1e-3)
    assert shapes() == {"before": [1, 3, "H", "W"], "after": [1, 3, "H", "W"]}


def test_the_record_has_what_its_user_says():
    model = Function(lambda image, points: (F.relu(image), points.nansum(0)))
    options = {"images": {"args_0": "RGB"}, "ranges": {"args_0": (-1, 1)}, "padded": {"args_1": 0}}
    examples = torch.rand(1, 3, 2, 2), torch.rand(5, 4)
    saved(model, examples, dynamic={"args_1": [0]}, output_names=["a", "b"], **options)
    assert [x["forms"] for x in read_record("model.pt")["inputs"]] == [
        [{"dtype": "float32", "shape": [1, 3, 2, 2], "channels": "RGB", "range": [-1, 1]}],
        [{"dtype": "float32", "shape": ["P", 4], "padding_axis": 0}],
    ]
    assert shapes("outputs") == {"a": [1, 3, 2, 2], "b": [4]}


def test_a_size_that_depends_on_values_is_not_recorded():
    saved(Function(lambda x: x[x > 5][None]), torch.rand(4))
    assert shapes("outputs") == {"output": ["?", "?"]}


@pytest.mark.parametrize("side", [20, 64])
def test_nor_is_one_that_a_stride_rounds(side):
    saved(nn.MaxPool2d(1, stride=32), torch.rand(1, 1, side, side), dynamic={"input": [2, 3]})
    assert shapes("outputs") == {"output": [1, 1, "?", "?"]}


@pytest.mark.cuda
def test_trying_other_sizes_never_indexes_out_of_range_on_a_gpu():
    table = torch.rand(4, device="cuda")
    saved(
        Function(lambda x: x + table[torch.arange(x.size(0), device=x.device)]),
        table,
        device="cuda",
    )
    assert shapes() == {"args_0": [4]}
    torch.cuda.synchronize()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "expected the precision float32, half, bfloat16, got 'int8'"),
        ({"dynamic": {"x": [0]}}, r"dynamic: expected one of the inputs \['input'\], got 'x'"),
        ({"dynamic": {"input": [2]}}, "dynamic: input has 2 axes"),
        ({"images": {"input": "RGB"}}, r"images: expected input to be floating \(N, 3, H, W\)"),
        ({"ranges": {"input": (1, 0)}}, r"ranges: expected a finite \(low, high\)"),
        ({"padded": {"input": 2}}, "padded: expected input to be floating with axis 2"),
        ({"output_names": ["a", "b"]}, "output_names: expected 1 different names"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    assert_refused(message, nn.ReLU(), torch.rand(2, 2), **options)


def test_what_a_file_cannot_hold_is_named():
    x = torch.rand(2)
    assert_refused("expected examples for at most", nn.ReLU(), (x, x), error=TypeError)
    assert_refused(r"args_0\[1\] is a range", Function(sum), [x, range(2)], error=TypeError)
    assert_refused(r"output\[1\] is a set", Function(lambda x: (x, {1})), x, error=TypeError)


def test_a_file_from_elsewhere_has_no_record():
    with pytest.raises(ValueError, match=r"model\.pt: is not a saved model"):
        read_record("model.pt")
    torch.jit.script(nn.ReLU()).save("model.pt")
    assert read_record("model.pt") is None


@pytest.mark.parametrize(
    ("is_terminal", "is_shown", "is_slow", "expected"),
    [
        (False, True, True, "a.pt2: compiling (0 s)\n"),
        (False, True, False, ""),
        (True, False, True, ""),
        (True, True, False, "\r\x1b[K\x1b[?7la.pt2: compiling (0 s)\x1b[?7h\r\x1b[K"),
    ],
)
def test_progress_suits_where_it_goes(is_terminal, is_shown, is_slow, expected, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress.time, "monotonic", lambda: 0)
    with progress.Progress("a.pt2", is_shown, is_slow) as report:
        report.begin("compiling")
    assert stream.getvalue() == expected


@torch.library.custom_op("sceneops_test::first_is_count", mutates_args=())
def first_is_count(x: Tensor) -> Tensor:
    y = x.clone()
    if x.sum() > 0:
        y[0] = (x > 0).sum()
    return y


@torch.jit.script_if_tracing
def call_first_is_count(x: Tensor) -> Tensor:
    return torch.ops.sceneops_test.first_is_count(x)


def test_a_python_operator_in_a_scripted_step_may_read_and_assign_values():
    save_model(Function(lambda x: call_first_is_count(x) + 1), torch.rand(5), "model.pt")
    x = -torch.rand(5)
    assert sceneops.Predictor("model.pt").run(x)[0].equal(x + 1)
