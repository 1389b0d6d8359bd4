"""sceneops.Predictor on TorchScript files, on either device."""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import sceneops


class Pair(NamedTuple):
    image: Tensor
    gain: float


class Nested(nn.Module):
    def forward(
        self, maps: list[Tensor], batch: dict[str, Tensor], pair: Pair, mode: str = "sum"
    ) -> tuple[dict[str, Tensor], Tensor | None, int]:
        total = torch.stack(maps).sum(0) if mode == "sum" else maps[0]
        return {"z": total + batch["bias"], "a": pair.image * pair.gain}, None, len(maps)


class Square(nn.Module):
    def forward(self, x: Tensor):
        return x @ x


class Selfish(nn.Module):
    """Writes to its input, and returns both that and its own tensor."""

    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.ones(3))

    def forward(self, x: Tensor):
        return x.add_(self.offset), self.offset


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x: Tensor):
        if x.dim() > 0:
            self.calls.copy_(self.calls + x.sum())
        return self.calls


class Noisy(nn.Module):
    def forward(self, x: Tensor):
        warnings.warn("listen")  # noqa: B028 - TorchScript
        return x


def test_containers_go_in_and_results_come_out_flat(serve, device):
    predictor = serve(Nested(), device)
    x, y = torch.randn(2, 3, 4)

    for gain in (2, 2, 2, 2, 0.5, float("inf")):
        total, scaled, count = predictor.run((x, y.to(device)), {"bias": x}, [y, gain])

        assert total.device == scaled.device == predictor.device
        assert torch.equal(total.cpu(), x + y + x)
        assert torch.equal(scaled.cpu(), y * gain)
        assert (count.item(), count.dtype) == (2, torch.int64)
    assert torch.equal(predictor.run([x, y], {"bias": y}, (y, 1), "first")[0].cpu(), x + y)


def test_the_result_does_not_depend_on_how_an_input_is_stored(serve, device):
    predictor, x = serve(Square(), device), torch.randn(8, 8)
    (expected,) = predictor.run(x)
    wide = torch.zeros(8, 17)
    wide[:, 1::2] = x
    frozen = x.numpy().copy()
    frozen.flags.writeable = False
    variants = [
        x.t().contiguous().t(),
        wide[:, 1::2],
        torch._neg_view(-x),
        x.clone().requires_grad_(),
    ]
    variants += [variant.to(device) for variant in variants]
    variants += [x.flip(1).numpy()[:, ::-1], x.numpy().astype(">f4"), frozen]
    if device != "cpu":
        variants.append(x.pin_memory())

    for variant in variants:
        (result,) = predictor.run(variant)
        assert torch.equal(result, expected)
        assert not result.requires_grad


def test_the_caller_and_the_model_share_no_memory(serve, device):
    predictor, x = serve(Selfish(), device), torch.zeros(3, device=device)
    for _ in range(5):
        results = predictor.run(x)
        assert [result.tolist() for result in results] == [[1, 1, 1]] * 2
        for result in results:
            result.fill_(7)
    assert not x.any()
    assert not predictor.statistics().has_state


def test_the_callers_modes_do_not_reach_the_model(serve, device):
    x = torch.randn(8, 8)
    with torch.inference_mode(), torch.autocast(torch.device(device).type, torch.bfloat16):
        predictor = serve(Square(), device)
        (result,) = predictor.run(x)
    assert torch.equal(result, predictor.run(x)[0])


@pytest.mark.parametrize("first", [torch.ones(1), torch.ones(())], ids=["at once", "later"])
def test_calls_of_a_model_with_state_take_turns(serve, device, first):
    predictor = serve(Tally(), device)
    start = int(predictor.run(first)[0]) + 1
    assert predictor.run(torch.ones(1))[0] == start

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda _: predictor.run(torch.ones(1))[0], range(200)))

    assert sorted(map(int, counts)) == list(range(start + 1, start + 201))
    statistics = predictor.statistics()
    assert (statistics.has_state, statistics.replays, statistics.calls) == (True, 0, 202)


def test_a_local_list_of_an_attributes_type_is_no_state(serve):
    class Lists(nn.Module):
        def __init__(self):
            super().__init__()
            self.sizes = [2, 3]

        def forward(self, x: Tensor):
            doubled = [2 * size for size in self.sizes] if x.dim() > 0 else list(x.shape)
            for size in x.shape:
                doubled += [size]
            doubled.append(1)
            return x.new_zeros(doubled)

        @torch.jit.export
        def either(self, x: Tensor):
            (self.sizes if x.dim() > 0 else [1]).append(1)

    assert not serve(Lists()).statistics().has_state
    assert serve(Lists(), method="either").statistics().has_state


@pytest.mark.parametrize("size", [1, 100_000])
def test_state_is_found_after_a_warm_up_that_hides_it(serve, device, size):
    class Quiet(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(size))

        def forward(self, x: Tensor):
            self.total.data[0] += x  # This advances no version counter.
            return self.total[0]

    predictor = serve(Quiet(), device)
    totals = [predictor.run(torch.tensor(float(x)))[0].item() for x in (0, 0, 1, 1, 1, 1)]
    assert totals == [0, 0, 1, 2, 3, 4]
    assert predictor.statistics().has_state


def test_a_trace_that_writes_to_a_constant_has_state(serve, device):
    class Hidden(nn.Module):
        def forward(self, x):
            return total.add_(x)

    total = torch.zeros(1)
    predictor = serve(torch.jit.trace(Hidden(), torch.zeros(1)), device)
    assert [predictor.run(torch.ones(1))[0].item() for _ in range(5)] == [1, 2, 3, 4, 5]
    assert predictor.statistics().has_state


def test_more_threads_than_streams_share_a_predictor(serve, device):
    predictor, inputs = serve(Square(), device), torch.randint(9, (200, 6, 6)).float()
    with ThreadPoolExecutor(24) as pool:
        results = list(pool.map(lambda x: predictor.run(x)[0].cpu(), inputs))
    assert torch.equal(torch.stack(results), inputs @ inputs)


def test_a_wrong_input_is_named(serve):
    predictor, x = serve(Nested()), torch.ones(2)
    with pytest.raises(ValueError, match=r"argument 'maps\[1\]': expected Tensor, got 3"):
        predictor.run([x, 3], {}, (x, 1))
    with pytest.raises(ValueError, match=r"argument 'batch': expected Dict.*, got the key 0"):
        predictor.run([x], {0: x}, (x, 1))
    with pytest.raises(ValueError, match="no input for argument 'pair'"):
        predictor.run([x], {})
    with pytest.raises(ValueError, match=r"'pair\[0\]': expected a tensor with data"):
        predictor.run([x], {}, (x.to("meta"), 1))
    with pytest.raises(TypeError, match=r"input 2\['bias'\]: expected a tensor, .* got set"):
        predictor.run([x], {"bias": set()}, (x, 1))
    with pytest.raises(TypeError, match="input 2: expected strings or numbers as keys"):
        predictor.run([x], {None: x}, (x, 1))
    with pytest.raises(TypeError, match=r"input 1\[0\]: no tensor can hold an array of <U1"):
        predictor.run([np.array(["a"])], {}, (x, 1))
    with pytest.raises(RuntimeError, match=r"^forward failed: KeyError: bias$"):
        predictor.run([x], {}, (x, 1))


def test_it_describes_a_method_by_its_schema(serve):
    predictor = serve(Nested())
    assert [(x.name, x.type) for x in predictor.inputs][:2] == [
        ("maps", "List[Tensor]"),
        ("batch", "Dict[str, Tensor]"),
    ]
    assert [x.name for x in predictor.outputs] == ["result[0]", "result[1]", "result[2]"]


def test_it_describes_and_enforces_what_a_file_records(serve):
    forms = [
        {"dtype": "float32", "shape": ["N", "N"], "channels": "RGB", "range": [0, 1]},
        {"dtype": "int64", "shape": [2, "?"]},
    ]
    predictor = serve(Square(), inputs=[{"name": "x", "forms": forms}])

    first, second = predictor.inputs[0].forms
    assert (first.dtype, first.channels, first.range) == (torch.float32, "RGB", (0, 1))
    assert (second.shape, second.channels, second.range) == ((2, "?"), None, None)
    assert predictor.run(np.eye(2, dtype=np.int64))[0].tolist() == [[1, 0], [0, 1]]
    expected = r"'x': expected float32 \(N, N\) or int64 \(2, \?\), got float32 \(2, 3\)"
    with pytest.raises(ValueError, match=expected):
        predictor.run(torch.ones(2, 3))


def test_it_prints_nothing_and_changes_no_setting(serve, device, capfd):
    def settings():
        profiles = torch._C._jit_set_profiling_mode(True)
        return profiles, torch.get_rng_state().tolist(), torch.is_grad_enabled()

    before = settings()
    predictor = serve(Noisy(), device)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(4):
            predictor.run(torch.ones(2))
    assert settings() == before
    assert capfd.readouterr() == ("", "")


def test_a_missing_torchvision_operator_names_convert(runner):
    torchvision = pytest.importorskip("torchvision")

    class Suppress(nn.Module):
        def forward(self, boxes: Tensor, scores: Tensor):
            return torchvision.ops.nms(boxes, scores, 0.5)

    boxes, scores = torch.rand(3, 4), torch.rand(3)
    assert runner.error(torch.jit.trace(Suppress(), (boxes, scores)), boxes, scores) == (
        "model.pt: calls torchvision::nms, which this process lacks; "
        "`sceneops convert` rewrites the file to use sceneops"
    )


def test_a_bad_file_or_device_is_named(serve, tmp_path):
    predictor = serve(Square())
    with pytest.raises(FileNotFoundError):
        sceneops.Predictor(tmp_path / "absent.pt")
    (tmp_path / "text.pt").write_text("text")
    with pytest.raises(ValueError, match=r"text\.pt: is not a TorchScript file"):
        sceneops.Predictor(tmp_path / "text.pt")
    with pytest.raises(ValueError, match="device meta: expected cpu or cuda"):
        sceneops.Predictor(tmp_path / "model.pt", "meta")
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(predictor)


def test_a_file_may_have_any_name_and_may_go_away(serve, tmp_path):
    serve(Square())
    path = (tmp_path / "model.pt").rename(tmp_path / os.fsdecode(b"caf\xe9 $(1)"))
    predictor = sceneops.Predictor(path)
    path.unlink()
    assert predictor.run(torch.eye(2))[0].tolist() == [[1, 0], [0, 1]]
