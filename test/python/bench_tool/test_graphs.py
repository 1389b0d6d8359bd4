"""The benchmark of whole models: its checks, its peer, its processes and its tables."""

import sys
import time

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench.graphs.__main__ import main
from bench.graphs.cases import make_workload
from bench.graphs.checks import SCORE_TOLERANCE, check_results
from bench.graphs.jobs import Job, JobFailed
from bench.graphs.peer_models import make_peer
from bench.graphs.results import PEER, GraphRun, ModelResult
from bench.graphs.serving import MEASURES
from bench.machine import Machine
from bench.page import graphs
from support.convolutions import QuickHalfConvolutions
from support.runner import slow

TINY = ["--device", "cpu", "--size", "64", "64", "--repeat", "2", "--without-peer"]


def detections(count=20):
    corners = 100 * torch.rand(1, 20, 2, generator=torch.Generator().manual_seed(0))
    boxes = torch.cat([corners, corners + 10], dim=2)
    return [
        boxes,
        torch.linspace(0.9, 0.3, 20)[None],
        torch.arange(20)[None],
        torch.tensor([count]),
    ]


@pytest.mark.parametrize(("index", "change"), [(0, 1), (1, 0.05), (2, 1), (3, -5), (3, -21)])
def test_wrong_detections_are_refused(index, change):
    results = detections()
    check_results([*(x.flip(1) for x in results[:3]), results[3]], detections())
    results[index] += change
    with pytest.raises(AssertionError, match="detections hold"):
        check_results(results, detections())


def test_a_model_that_finds_too_little_proves_nothing():
    with pytest.raises(AssertionError, match="too few"):
        check_results(detections(3), detections(3))


@pytest.mark.parametrize("factor", [1.02, torch.nan])
def test_a_wrong_flow_is_refused(factor):
    flow = torch.randn(1, 2, 4, 4)
    check_results([flow.half().float()], [flow])
    with pytest.raises(AssertionError, match="is off by"):
        check_results([flow * factor], [flow])


class OurOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        if function.namespace == "sceneops":
            self.names.add(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


FLOW_OPERATORS = {"cost_volume", "warp", "_has_unit_range"}


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("pwcnet", FLOW_OPERATORS),
        pytest.param("pwcnet-full", FLOW_OPERATORS, marks=slow),
        pytest.param("retinanet", {"nms_padded"}, marks=slow),
        pytest.param("fasterrcnn", set(), marks=slow),
        pytest.param("pointpillars", set(), marks=slow),
    ],
)
def test_the_peer_is_right_and_has_only_the_operators_that_the_page_names(
    name, operators, tmp_path, no_grad
):
    size = (256, 320) if name in ("retinanet", "fasterrcnn") else (64, 64)
    peer = make_peer(make_workload(name, size, "cpu", tmp_path), "cpu")
    with QuickHalfConvolutions(), OurOperators() as called:
        results = peer.model(*peer.inputs)
    peer.check([results] if isinstance(results, torch.Tensor) else results)
    assert called.names == operators


@slow
@pytest.mark.parametrize("name", ["second", "centerpoint"])
def test_the_voxel_detectors_find_enough_objects_to_check(name, tmp_path):
    expected = make_workload(name, None, "cpu", tmp_path).expected
    check_results(expected, expected)
    scores = expected[1][0, : int(expected[3])]
    assert scores.max() - scores.min() > 10 * SCORE_TOLERANCE


def python_job(code, tmp_path):
    return Job([sys.executable, "-S", "-c", code], tmp_path / "job.log", talks=True)


def test_a_job_waits_for_its_turn_and_reports_its_last_words(tmp_path):
    code = "import sys; print('ready', flush=True); input(); sys.exit('no memory')"
    with python_job(code, tmp_path) as job:
        assert job.read_line(time.monotonic() + 60) == "ready\n"
        job.write_line()
        with pytest.raises(JobFailed, match=r"status 1: no memory \(see job.log\)"):
            job.read_line(time.monotonic() + 60)


def test_a_job_that_takes_too_long_is_ended(tmp_path):
    with python_job("input()", tmp_path) as job:
        with pytest.raises(JobFailed, match="timed out"):
            job.read_line(time.monotonic())
        with pytest.raises(JobFailed, match="status -9"):
            job.wait(time.monotonic())


def test_the_tables_show_misses_failures_and_a_partial_peer(tmp_path):
    figures = {".pt call": 2.0, ".pt2 call": 1.0, ".pt2 threads": 1234.5, PEER: 1.5}
    models = {
        "pwcnet": ModelResult("Flow", figures, {".pt threads": "no"}, {".pt": 1.7, ".pt2": 1.1}),
        "pointpillars": ModelResult("Boxes", {".pt call": 0.5, PEER: 0.25}, {".pt2": "no"}),
    }
    GraphRun(Machine("Some card", "Some CPU", {"torch": "2"}), models).save(tmp_path / "run.json")
    assert set(graphs.tables(GraphRun.load(tmp_path / "run.json")).splitlines()) >= {
        "Some card; torch 2.",
        "| Flow | 2.00 | 1.00 | 1.50 | 1.50x | 1.70 (missed) / 1.10 |",
        "| Boxes | 0.50 | failed | 0.25, dense part alone | - | - |",
        "| Flow | `.pt` | - | failed | - |",
        "| Flow | `.pt2` | - | 1,234 | - |",
    }


@slow
def test_a_run_on_the_cpu_survives_a_failure(tmp_path):
    (tmp_path / "pwcnet.pt2").write_text("damaged")
    files = ["--folder", str(tmp_path), "--reuse", "--json", str(tmp_path / "run.json")]
    assert main([*TINY, *files, "--models", "pwcnet"]) == 1
    result = GraphRun.load(tmp_path / "run.json").models["pwcnet"]
    assert result.errors.keys() == {f".pt2 {kind}" for kind in MEASURES}
    assert result.figures.keys() == {f".pt {kind}" for kind in MEASURES}
    assert min(result.figures.values()) > 0
