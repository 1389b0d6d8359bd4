"""The generated benchmark page and chart."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from bench import families, page, report, workloads
from bench.graphs.results import GraphRun, ModelResult
from bench.machine import Machine
from bench.page import chart, peers, text
from bench.record import BadRecord
from bench.result import Result
from bench.row import OURS

MACHINE = Machine("Some card", "Some CPU", {"torch": "2"})
NMS, ROTATED = "nms clustered 100,000", "nms_rotated 4,096"


def result(name, ms, device="cuda", **others):
    return Result(name, "targets", device, "call", {OURS: ms, **others}, target=1.0)


def losses(written):
    """The body of the page's table of losses."""
    section = written.partition("## Where sceneops is slower")[2].partition("\n## ")[0]
    return [line for line in section.splitlines() if line.startswith("|")][2:]


@pytest.fixture
def publish(tmp_path):
    """Takes the results of each run, and returns the page."""
    for folder in ("docs", "bench/results"):
        (tmp_path / folder).mkdir(parents=True)

    def run(*runs, machines=None):
        paths = [tmp_path / f"{index}.json" for index in range(len(runs))]
        for path, results, machine in zip(paths, runs, machines or [MACHINE] * 9, strict=False):
            path.write_text(report.as_json(machine, results))
        page.publish(paths, tmp_path)
        return (tmp_path / page.PAGE).read_text(encoding="utf-8")

    return run


@pytest.fixture
def amend(tmp_path):
    """Takes a run's machine and results, and returns the page."""

    def run(machine, *results):
        (tmp_path / "new.json").write_text(report.as_json(machine, list(results)))
        page.amend([tmp_path / "new.json"], tmp_path)
        return (tmp_path / page.PAGE).read_text(encoding="utf-8")

    return run


def test_the_committed_page_and_chart_are_what_the_committed_results_render():
    for name, content in page.render(page.kept()).items():
        assert (page.ROOT / name).read_text(encoding="utf-8") == content, "run scripts/bench --page"


def test_the_committed_results_cover_the_page_and_every_main_workload():
    records = page.kept()
    assert [row.name for row in page.missing_rows(records)] == []
    for device, record in records.items():
        main = {row.name for row in families.rows(device) if row.group == "targets"}
        assert main - {result.name for result in record.results if OURS in result.times} == set()


def test_every_row_that_the_page_names_exists(monkeypatch):
    monkeypatch.setattr(workloads, "data_file", lambda name: name)
    names = {row.name for row in families.rows("cuda")}
    assert {*text.SHOWN, *chart.HEADLINES, *peers.separate_times()} - names == set()


def test_a_row_without_a_result_is_reported(publish, tmp_path):
    publish([result(NMS, 1.0)])
    missing = {(row.device, row.name) for row in page.missing_rows(page.kept(tmp_path))}
    assert {("cpu", NMS), ("cuda", ROTATED)} <= missing
    assert ("cuda", NMS) not in missing


def test_a_row_shows_both_devices_beside_their_best_peers(publish):
    on_gpu = result(NMS, 0.5, eager=4.0, torchvision=2.0, neither=0.1)
    written = publish([on_gpu, result(NMS, 20.0, "cpu", torchvision=9000.0)])
    assert f"| {NMS} | 0.5 | torchvision 2 | 4.0x | 20 | torchvision 9,000 | 450x |" in written


def test_failures_and_every_loss_are_listed_worst_first(publish):
    broken = Result(ROTATED, "extra", "cuda", "call", errors={OURS: "AssertionError: wrong"})
    narrow = Result("job: 1", "sweep", "cuda", "call", {OURS: 1.01, "eager": 1.0})
    written = publish([narrow, result(NMS, 2.0, eager=0.5), result("won", 0.5, eager=1.0), broken])
    assert losses(written) == [
        f"| {ROTATED} | GPU | failed | - | - |",
        f"| {NMS} | GPU | 2 | eager 0.5 | 4.00x |",
        "| job: 1 | GPU | 1.01 | eager 1 | 1.01x |",
    ]
    assert f"| {ROTATED} | failed | - | - |" in written


def test_a_peer_that_does_less_work_is_a_loss_but_never_the_best_peer(publish):
    name = "hash insert 1,000,000"
    written = publish([result(name, 0.2, eager=0.4, cuCollections=0.1)])
    assert f"| {name} | 0.2 | eager 0.4 | 2.0x |" in written
    assert losses(written) == [f"| {name} | GPU | 0.2 | cuCollections 0.1 | 2.00x |"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_peer_of_another_run_is_marked_and_leaves_our_time_alone(order, publish):
    runs = [[result(NMS, 0.5, eager=4.0)], [result(NMS, 0.25, compiled=2.0)]]
    assert f"| {NMS} | 0.5 | compiled 2† | 4.0x |" in publish(*runs[::order])


def test_separate_figures_are_marked_and_give_way_to_the_run_itself(publish):
    ms = peers.separate_times()[ROTATED]["mmcv"]
    assert f"| {ROTATED} | 100 | mmcv {ms}‡ |" in publish([result(ROTATED, 100.0)])
    assert peers.best(result(ROTATED, 100.0, mmcv=7.0)) == peers.Peer("mmcv", 7.0)
    assert peers.best(result(ROTATED, 100.0, "cpu")) is None


def test_a_run_replaces_the_results_of_its_device_alone(publish):
    publish([result(ROTATED, 0.5), result(NMS, 7.0, "cpu")])
    written = publish([result(NMS, 0.5)])
    assert f"| {NMS} | 0.5 | - | - | 7 | - | - |" in written
    assert ROTATED not in written
    assert publish() == written


def test_the_chart_shows_wins_and_losses_against_the_best_peer(publish, tmp_path):
    publish([result(NMS, 2.0, eager=9.0, torchvision=1.0), result(ROTATED, 0.1, eager=90.0)])
    texts = list(ElementTree.parse(tmp_path / page.CHART).getroot().itertext())
    assert {"0.50x", "torchvision 1.0"} <= set(texts)
    assert any(line.startswith("mmcv") and line.endswith("‡") for line in texts)


def test_bad_runs_are_refused_before_anything_is_written(publish, tmp_path):
    other = Machine("Another card", MACHINE.cpu, MACHINE.versions)
    with pytest.raises(BadRecord, match="different machines"):
        publish([result(NMS, 1.0)], [result(NMS, 1.0)], machines=[MACHINE, other])
    (tmp_path / "list.json").write_text("[]")
    for name in ("list.json", "absent.json"):
        with pytest.raises(BadRecord, match=name):
            page.publish([tmp_path / name], tmp_path)
    with pytest.raises(BadRecord, match="no results"):
        publish()


def test_amending_keeps_the_other_rows_and_the_peers_left_out(publish, amend, tmp_path):
    publish([result(NMS, 2.0, eager=8.0, neither=1.0), result(ROTATED, 0.5, eager=1.0)])
    with_peer = replace(MACHINE, versions={"torch": "2", "spconv": "3"})
    written = amend(with_peer, replace(result(NMS, 1.0), target=None))
    assert f"| {NMS} | 1 | eager 8† | 8.0x |" in written
    assert f"| {ROTATED} | 0.5 | " in written
    record = page.kept(tmp_path)["cuda"]
    assert record.machine == with_peer
    assert record.results[0] == replace(result(NMS, 1.0, eager=8.0), borrowed=["eager"])
    assert f"| {NMS} | 1 | eager 3 | 3.0x |" in amend(MACHINE, result(NMS, 1.0, eager=3.0))
    with pytest.raises(BadRecord, match="left sceneops out"):
        amend(MACHINE, Result(NMS, "targets", "cuda", "call", {"eager": 1.0}))


def test_a_row_of_another_card_names_it_and_borrows_only_from_it(publish, amend):
    publish([result(NMS, 2.0, eager=8.0)])
    other = replace(MACHINE, gpu="Another card")
    written = amend(other, result(NMS, 1.0))
    assert f"| {NMS} | 1§ | - | - |" in written
    assert "\n§ Another card; torch 2.\n" in written
    amend(other, result(NMS, 1.0, eager=6.0))
    assert f"| {NMS} | 2§ | eager 6† | 3.0x |" in amend(other, result(NMS, 2.0))


def test_amending_adds_whole_models(publish, tmp_path):
    publish([result(NMS, 2.0)])
    for name, gpu in {"A": MACHINE.gpu, "B": "Another card"}.items():
        run = GraphRun(replace(MACHINE, gpu=gpu), {name: ModelResult(name, {".pt call": 1.0})})
        run.save(tmp_path / "models.json")
        page.amend([tmp_path / "models.json"], tmp_path)
    written = (tmp_path / page.PAGE).read_text(encoding="utf-8")
    for part in ("| A | 1.00 |", "| B § | 1.00 |", "§ Another card; torch 2.", f"| {NMS} | 2 |"):
        assert part in written


def test_a_backbone_shows_each_form_of_ours_and_none_as_a_peer(publish):
    name = "SECOND backbone float16 inference"
    others = {"sceneops-graph": 0.25, "sceneops-modules": 2.0, "spconv-triton": 4.0}
    written = publish([result(name, 0.5, **others)])
    assert f"| {name} | GPU | 0.5 | 0.25 | 2 | spconv-triton 4 | 8.0x |" in written
    assert losses(written) == []
