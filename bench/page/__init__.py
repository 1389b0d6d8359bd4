"""Writes the benchmark page and the README's chart from the results kept in bench/results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bench import families
from bench.graphs.results import KEPT, GraphRun
from bench.page import chart, text
from bench.record import BadRecord, Record, merge, update
from bench.row import OURS, Row

ROOT = Path(__file__).parents[2]
RESULTS = {"cuda": "bench/results/gpu.json", "cpu": "bench/results/cpu.json"}
PAGE, CHART = "docs/benchmarks.md", "docs/speed.svg"


def kept(root: Path = ROOT) -> dict[str, Record]:
    """The stored results, by device."""
    paths = {device: root / name for device, name in RESULTS.items()}
    return {device: Record.load(path) for device, path in paths.items() if path.exists()}


def render(records: Mapping[str, Record], root: Path = ROOT) -> dict[str, str]:
    """The text of each generated file, by its path."""
    if not records:
        raise BadRecord("bench/results holds no results; name the runs that --json saved")
    graph_run = GraphRun.load(root / KEPT) if (root / KEPT).exists() else None
    files = {PAGE: text.page(records, graph_run)}
    if "cuda" in records:
        files[CHART] = chart.svg(records["cuda"])
    return files


def publish(runs: Sequence[Path], root: Path = ROOT) -> dict[str, Record]:
    """The runs replace all kept results of their devices, so that no stale row stays behind."""
    loaded = [Record.load(path) for path in runs]
    merged = {}
    for device in RESULTS:
        if parts := [part for run in loaded if (part := run.on(device)).results]:
            merged[device] = merge(parts)
    for device, record in merged.items():
        record.save(root / RESULTS[device])
    return _write(root)


def amend(runs: Sequence[Path], root: Path = ROOT) -> dict[str, Record]:
    """Each run, of operators or of whole models, replaces only the rows that it holds."""
    records = kept(root)
    graph_run = GraphRun.load(root / KEPT) if (root / KEPT).exists() else None
    for path in runs:
        if _holds_models(path):
            models = GraphRun.load(path)
            graph_run = graph_run.updated(models) if graph_run else models
            continue
        run = Record.load(path)
        for device in RESULTS:
            if (part := run.on(device)).results:
                records[device] = update(records[device], part) if device in records else part
    for device, record in records.items():
        record.save(root / RESULTS[device])
    if graph_run:
        graph_run.save(root / KEPT)
    return _write(root)


def _holds_models(path: Path) -> bool:
    try:
        return "models" in json.loads(path.read_text())
    except (OSError, ValueError, TypeError):
        return False  # `Record.load` names the cause.


def _write(root: Path) -> dict[str, Record]:
    # Saving rounds the times, so render what was saved.
    records = kept(root)
    for name, content in render(records, root).items():
        (root / name).write_text(content, encoding="utf-8")
    return records


def missing_rows(records: Mapping[str, Record]) -> Iterator[Row]:
    """The rows of the page's tables for which the records hold no time of ours."""
    for device in RESULTS:
        results = records[device].results if device in records else []
        unmeasured = text.SHOWN - {result.name for result in results if OURS in result.times}
        yield from (row for row in families.rows(device) if row.name in unmeasured)
