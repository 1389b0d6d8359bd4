"""CUDA graphs never change what a Predictor returns, and their memory is bounded."""

import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import Tensor, nn

import sceneops
from sceneops.export import export_model
from support.runner import slow

pytestmark = pytest.mark.cuda


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(3, 16, 3, padding=1)
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(81, 64))
        self.eval()

    def forward(self, x: Tensor):
        features = self.features(x).relu()
        costs = sceneops.cost_volume(features, features.flip(3))
        logits = self.classifier(costs.flatten(2).transpose(1, 2))[:, None]
        return costs, torch.nn.functional.scaled_dot_product_attention(logits, logits, logits)


class Uncapturable(nn.Module):
    @torch.jit.export
    def branches(self, x: Tensor):
        return x + 1 if bool(x.sum() > 0) else x - 1

    @torch.jit.export
    def selects(self, x: Tensor):
        return x[x > 0]

    @torch.jit.export
    def suppresses(self, x: Tensor):
        return sceneops.nms(torch.cat([x[:, :2], x[:, :2] + 2], 1), x[:, 3], 0.3)

    @torch.jit.export
    def checks_lengths(self, x: Tensor):
        lengths = (x[:1, 0] > 0) + 5
        return torch.ops.sceneops.chamfer(x[None, :, :3], x[None, :, 1:], lengths)[0]

    @torch.jit.export
    def leaves_the_gpu(self, x: Tensor):
        return x.to("cpu").sin()

    @torch.jit.export
    def uploads(self, x: Tensor):
        return x + torch.arange(4.0).to(x.device, non_blocking=True)

    @torch.jit.export
    def waits_unannounced(self, x: Tensor):
        return torch.histc(x, 4)  # It reads the data's range.

    @torch.jit.export
    def draws_on_the_host(self, x: Tensor):
        return x + float(torch.rand(()))

    @torch.jit.export
    def draws_on_the_gpu(self, x: Tensor):
        return torch.nn.functional.dropout(x, 0.5, training=True)

    def forward(self, x: Tensor):
        return x


class Reach(nn.Module):
    def forward(self, points: Tensor):
        return points.nan_to_num(nan=-1.0).amax(0)


def image(height, width=24):
    return torch.rand(1, 3, height, width, device="cuda")


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_replays_equal_plain_calls_and_never_overwrite_results(serve):
    model = Network()
    graphed, plain = serve(model, "cuda"), serve(model, "cuda", max_graphs=0)
    inputs = [image(height) for height in (16, 32, 8) * 6]

    results = [graphed.run(x) for x in inputs]

    assert_equal(results, [plain.run(x) for x in inputs])
    statistics = graphed.statistics()
    assert (statistics.graphs, statistics.replays, statistics.plain_because) == (3, 11, "")
    assert plain.statistics().captures == 0


@pytest.mark.parametrize(
    "method", [x for x in vars(Uncapturable) if x[0] != "_" and x != "forward"]
)
def test_a_model_that_no_graph_can_repeat_runs_plainly(serve, method, capfd):
    model = Uncapturable()
    predictor = serve(model, "cuda", method=method)
    for seed in range(8):
        x = torch.randn(20, 4, device="cuda")
        torch.manual_seed(seed)
        (result,) = predictor.run(x)
        torch.manual_seed(seed)
        assert_equal(result, getattr(model, method)(x))
    assert predictor.statistics().replays == 0
    assert predictor.statistics().plain_because
    assert capfd.readouterr() == ("", "")


def test_a_changed_setting_gets_another_graph(serve, monkeypatch):
    model, x = Network(), image(16)
    graphed, plain = serve(model, "cuda"), serve(model, "cuda", max_graphs=0)
    for allows in (True, False):
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allows)
        for _ in range(4):
            assert_equal(graphed.run(x), plain.run(x))
    assert graphed.statistics().graphs == 2


def test_a_call_follows_the_work_on_the_callers_stream(serve):
    predictor, x = serve(Reach(), "cuda"), torch.zeros(9, 3, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(6):
            torch.cuda._sleep(10_000_000)
            assert predictor.run(x.fill_(value))[0].tolist() == [value] * 3


def test_results_can_come_back_to_the_host(serve):
    predictor = serve(Reach(), "cuda", results_on_host=True)
    inputs = torch.rand(6, 9, 3)
    assert_equal([predictor.run(x)[0] for x in inputs], list(inputs.amax(1)))


def test_clouds_of_any_length_share_a_few_graphs(serve):
    form = {"dtype": "float32", "shape": ["P", 3], "padding_axis": 0}
    predictor = serve(Reach(), "cuda", inputs=[{"name": "points", "forms": [form]}])
    for count in random.Random(0).sample(range(16_385, 32_769), 60):
        points = torch.rand(count, 3) / count
        assert_equal(predictor.run(points)[0].cpu(), points.amax(0))
    assert predictor.statistics().graphs == 4


def test_a_replay_refuses_an_image_out_of_range(tmp_path):
    export_model("pwcnet", tmp_path / "flow.pt")
    predictor, frame = sceneops.Predictor(tmp_path / "flow.pt", "cuda"), image(64, 64)
    results = [predictor.run(frame, frame) for _ in range(4)]
    assert predictor.statistics().replays > 0

    with pytest.raises(RuntimeError, match=r"frame2 must have values in 0\.\.1"):
        predictor.run(frame, frame * 255)
    assert_equal(predictor.run(frame, frame), results[0])


def test_the_cache_keeps_to_its_limits(serve):
    few = serve(Network(), "cuda", max_graphs=2)
    small = serve(Network(), "cuda", max_graph_bytes=(limit := 100 << 20))
    for height in [*range(8, 20), 400, 1000]:
        for _ in range(3):
            few.run(image(height))
            small.run(image(height, 128))
            assert few.statistics().graphs <= 2
            assert small.statistics().graph_bytes <= limit
    assert small.statistics().plain_because == "the graphs outgrew max_graph_bytes"


def test_a_closed_predictor_frees_its_graphs(serve):
    def pooled():
        gc.collect()
        segments = torch.cuda.memory_snapshot()
        return sum(x["total_size"] for x in segments if tuple(x["segment_pool_id"]) != (0, 0))

    before = pooled()
    predictor = serve(Network(), "cuda")
    for _ in range(4):
        predictor.run(image(64))
    assert pooled() == before + predictor.statistics().graph_bytes > before
    del predictor
    assert pooled() == before


def test_captures_leave_other_threads_alone(serve):
    predictor, is_done = serve(Network(), "cuda"), threading.Event()

    def bystander():
        while not is_done.is_set():
            torch.rand(100, device="cuda").sum().item()
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(bystander)
        try:
            for height in list(range(8, 28)) * 4:
                predictor.run(image(height))
        finally:
            is_done.set()
        other.result()
    assert predictor.statistics().graphs == 20


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_call_inside_the_callers_capture_is_refused(serve):
    predictor, x = serve(Reach(), "cuda"), torch.zeros(9, 3, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="captured"):
        predictor.run(x)


@pytest.mark.parametrize("suffix", [".pt", pytest.param(".pt2", marks=slow)])
def test_eight_threads_over_fifty_shapes(tmp_path, suffix):
    path = tmp_path / f"flow{suffix}"
    export_model("pwcnet", path, device="cuda", precision="half")
    plain = sceneops.Predictor(path, "cuda", max_graphs=0)
    sizes = [(64 + 29 * (i % 10), 96 + 75 * (i // 10)) for i in range(50)]
    pairs = [(image(*size), image(*size)) for size in sizes]
    expected = [plain.run(*pair)[0] for pair in pairs]
    on_host = [[frame.cpu() for frame in pair] for pair in pairs]

    def call(predictor, seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            for i in random.Random(seed).choices(range(50), k=1000):
                (flow,) = predictor.run(*(on_host if seed % 2 else pairs)[i])
                assert torch.equal(flow, expected[i])

    def memory_for(threads):
        gc.collect()
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        predictor = sceneops.Predictor(path, "cuda")
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(call, [predictor] * threads, range(threads)))
        statistics = predictor.statistics()
        assert statistics.graphs == statistics.captures <= 50 * threads
        assert statistics.replays >= threads * (1000 - 50) - 50
        return torch.cuda.memory_reserved() - before

    # A stream's memory depends somewhat on the order in which the shapes first come.
    alone, together = memory_for(1), memory_for(8)
    assert together <= 8 * 1.5 * alone
    print(f"reserved: {alone >> 20} MiB for one thread, {together >> 20} MiB for eight")
