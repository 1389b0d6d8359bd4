"""The generated benchmark page and chart."""

from xml.etree import ElementTree

import pytest

from bench import families, page, report, workloads
from bench.machine import Machine
from bench.page import chart, peers, text
from bench.record import BadRecord
from bench.result import Result
from bench.row import OURS, Step

MACHINE = Machine("Some card", "Some CPU", {"torch": "2"})
NMS, ROTATED = "nms clustered 100,000", "nms_rotated 4,096"


def result(name, ms, device="cuda", **others):
    return Result(name, "targets", device, "call", {OURS: ms, **others}, target=1.0)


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


def test_the_committed_page_and_chart_are_what_the_committed_results_render():
    for name, content in page.render(page.kept()).items():
        assert (page.ROOT / name).read_text(encoding="utf-8") == content, "run scripts/bench --page"


def test_the_committed_results_judge_every_target():
    assert [row.name for row in page.unmeasured_targets(page.kept())] == []


def test_every_row_has_a_section_and_every_row_that_the_page_names_exists(monkeypatch):
    monkeypatch.setattr(workloads, "data_file", lambda name: name)
    names = {row.name for row in families.rows("cuda")}
    assert [name for name in names if not text.section(name)] == []
    assert {*chart.HEADLINES, *peers.separate_times()} - names == set()


def test_misses_failures_and_losses_are_listed(publish):
    broken = Result("knn", "extra", "cuda", "call", errors={OURS: "AssertionError: wrong"})
    written = publish([result(NMS, 2.0, eager=0.5), result("nms fine", 0.5, eager=1.0), broken])
    assert "The GPU meets 1 of 2 targets." in written
    shortfalls = written.partition("## Where sceneops falls short")[2].partition("\n## ")[0]
    assert f"| {NMS} | GPU | 2.00 | 1.00 | - |" in shortfalls
    assert "| knn | GPU | failed | - | AssertionError: wrong |" in shortfalls
    assert f"| {NMS} | GPU | 2.00 | eager 0.500 | 4.00 |" in shortfalls
    assert "nms fine" not in shortfalls


@pytest.mark.parametrize("order", [1, -1])
def test_a_peer_of_another_run_is_marked_and_leaves_our_time_alone(order, publish):
    runs = [[result(NMS, 0.5, eager=4.0)], [result(NMS, 0.25, compiled=2.0)]]
    assert f"| {NMS} | 0.500 | 4.00 | 2.00† | 1.00 | met |" in publish(*runs[::order])


def test_separate_figures_are_marked_and_give_way_to_the_run_itself(publish):
    ms = peers.separate_times()[ROTATED]["mmcv"]
    written = publish([result(ROTATED, 100.0)])
    assert "| Verdict | Measured in a separate run on an H100 ‡ |" in written
    assert f"| 100.00 | mmcv {report.number(ms)}‡ |" in written
    for row in (result(ROTATED, 100.0, mmcv=7.0), result(ROTATED, 100.0, "cpu")):
        assert peers.separate(row) == []


def test_a_run_replaces_the_results_of_its_device_alone(publish):
    publish([result("nms old", 0.5), result("nms on two cores", 0.5, "cpu")])
    written = publish([result("nms new", 0.5)])
    assert [f"nms {x}" in written for x in ("old", "on two cores", "new")] == [False, True, True]
    assert publish() == written


def test_series_are_shown(publish):
    def row(group, n):
        step = Step("job", str(n), n)
        return Result(f"job: {n}", group, "cuda", "call", {OURS: n / 10}, peak_mib=n, step=step)

    written = publish([row(group, n) for group in ("sweep", "scale") for n in (1, 10)])
    assert "| job | GPU | 1: 0.100 · 10: 1.00 |" in written
    assert "| job | GPU | 1 → 10 | 0.100 → 1.00 | 10.0 | 1.0 → 10 | 10.0 |" in written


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
