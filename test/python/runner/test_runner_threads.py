"""sceneops-run --threads calls one model from many threads, and checks every result."""

import re

import pytest
import torch
from torch import Tensor, nn

import sceneops

CALLS_ALONE = 2  # Of a model without state, before the threads start.
WARM_UP_CALLS = 5


class Matcher(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(2, 8, 3)

    def forward(self, x: Tensor):
        features = self.features(x)
        return sceneops.cost_volume(features, features.flip(3)), x.log()  # NaN must equal NaN.


class Stateful(nn.Module):
    history: list[Tensor]

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("scratch", torch.zeros(3))
        self.weight = nn.Parameter(torch.ones(3))
        self.is_busy = False
        self.history = []

    def forward(self, x: Tensor):
        self.calls.add_(1)
        return x * self.calls

    @torch.jit.export
    def restores_a_buffer(self, x: Tensor):
        y = self.scratch.add_(x).clone()
        self.scratch.zero_()
        return y

    @torch.jit.export
    def restores_an_attribute(self, x: Tensor):
        assert not self.is_busy
        self.is_busy = True
        y = x.clone()
        self.is_busy = False
        return y

    @torch.jit.export
    def restores_a_list(self, x: Tensor):
        self.history.append(x)
        y = torch.cat(self.history)
        self.history.clear()
        return y

    @torch.jit.export
    def accumulates_a_gradient(self, x: Tensor):
        (self.weight * x).sum().backward()
        return self.weight.grad

    @torch.jit.export
    def leaks(self, x: Tensor):
        self.history.append(x.repeat(100_000))
        return x

    @torch.jit.export
    def only_reads(self, x: Tensor):
        parts = [x]
        parts.append(self.calls)
        return parts[0] + parts[1]

    @torch.jit.export
    def drifts(self, x: Tensor):
        self.calls.add_(1)
        return x + torch.rand_like(x) * (self.calls > 6)


HIDDEN_COUNT = torch.zeros(())


class Faulty(nn.Module):
    """It counts its calls in a default value, which no check of its attributes can see."""

    def forward(self, x: Tensor, good_calls: int, calls: Tensor = HIDDEN_COUNT):
        y = x.clone()
        y[0] += int(calls.add_(1) > good_calls)
        return x, y

    @torch.jit.export
    def raises(self, good_calls: int, calls: Tensor = HIDDEN_COUNT):
        assert calls.add_(1) <= good_calls, "worn out"
        return good_calls


@pytest.fixture(autouse=True)
def _one_core_each(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def stateful():
    return torch.jit.script(Stateful())


@pytest.fixture(scope="module")
def faulty():
    return torch.jit.script(Faulty())


def growth(report, device):
    kind = "on the heap" if device == "cpu" else "allocated on the GPU"
    line = re.search(
        rf"^memory {kind}: (no growth|grew by (\d+) bytes), \w+ [\d.]+ MiB$", report, re.M
    )
    return int(line[2] or 0)


@pytest.mark.usefixtures("no_tf32")
def test_threads_share_a_model_and_report_on_it(runner, device):
    model, x = Matcher().requires_grad_(False), torch.randn(1, 2, 20, 24)

    results = runner(torch.jit.script(model), x, "--threads=4", "--repeat=50", "--device", device)

    torch.testing.assert_close(tuple(map(torch.from_numpy, results)), model(x), equal_nan=True)
    latency = r"([\d.]+) ms \(median of 200; min ([\d.]+), p90 ([\d.]+), p99 ([\d.]+), max ([\d.]+)"
    median, low, p90, p99, high = map(float, re.search(latency, runner.report).groups())
    assert 0 < low <= median <= p90 <= p99 <= high
    assert re.search(r"^throughput: [\d.]+ calls/s from 4 threads$", runner.report, re.M)
    assert "results: 200 of 200 equal the single-threaded ones\n" in runner.report
    assert "state:" not in runner.report
    assert growth(runner.report, device) <= (4 << 18 if device == "cpu" else 0)


@pytest.mark.parametrize(
    "method",
    [
        "forward",
        "restores_a_buffer",
        "restores_an_attribute",
        "restores_a_list",
        "accumulates_a_gradient",
        "only_reads",
    ],
)
def test_each_thread_gets_a_copy_of_a_model_that_writes_to_itself(runner, stateful, method, device):
    x = torch.arange(3.0)

    (first,) = runner(
        stateful, x, "--method", method, "--threads=3", "--repeat=20", "--device", device
    )

    assert first.tolist() == x.tolist()
    assert "results: 60 of 60 equal" in runner.report
    assert ("each thread ran a copy" in runner.report) == (method != "only_reads")


def test_a_leak_is_reported(runner, stateful, device):
    runner(
        stateful, torch.ones(1), "--method=leaks", "--threads=2", "--repeat=10", "--device", device
    )
    assert growth(runner.report, device) >= 2 * 10 * 400_000 * 0.99


def test_a_wrong_result_fails_the_run(runner, faulty):
    good_calls = torch.tensor(CALLS_ALONE + WARM_UP_CALLS + 3)
    assert runner.error(faulty, torch.zeros(4), good_calls, "--threads=1", "--repeat=9") == (
        "thread 1, call 9: not the single-threaded result: result[1] differs in 1 of 4 values"
    )


def test_a_wrong_result_of_a_model_with_state_fails_the_run(runner, stateful):
    message = runner.error(stateful, torch.zeros(9), "--method=drifts", "--threads=2", "--repeat=9")
    assert re.fullmatch(
        r"thread [12], call 7: not the single-threaded result of that call", message
    )


def test_results_that_vary_on_one_thread_are_not_blamed_on_the_threads(runner, faulty):
    assert runner.error(faulty, torch.zeros(4), torch.tensor(1), "--threads=2").startswith(
        "--threads needs results that repeat, but in a second call on one thread result[1] differs"
    )


def test_a_failure_on_one_thread_stops_them_all(runner, faulty):
    words = "--method=raises", "--threads=4", "--repeat=100000"
    message = runner.error(faulty, torch.tensor(100), *words)
    assert re.match(r"thread \d, call \d+: raises failed: AssertionError: worn out", message)


def test_deterministic_reaches_torch(runner):
    class Scatter(nn.Module):
        def forward(self, x: Tensor):
            return x.put(torch.zeros(2, dtype=torch.long), x)

    model = torch.jit.script(Scatter())
    assert "deterministic implementation" in runner.error(model, torch.ones(2), "--deterministic")
    assert runner(model, torch.ones(2))[0].tolist() == [1, 1]
