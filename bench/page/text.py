"""Fills in the page's template."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from bench import findings
from bench.page import tables
from bench.record import Record
from bench.result import Result

# The template's places for the GPU's rows, with how the rows' names begin.
SECTIONS = {
    "correlation": "correlation",
    "pwcnet": "PWC-Net",
    "layers": "cost_volume|warp",
    "nms": "nms|batched_nms|box_iou",
    "roi_align": "roi_align",
    "voxels": "voxelize|dynamic_scatter|scatter_pillars",
    "neighbours": "chamfer|knn",
    "maps": "hash|grid linear|grid spatial",
    "reconstruction": "marching_cubes|ray_|integrate_|depth_init_|grid convolution|grid Gaussian",
}
UNMEASURED = "Not measured."


def section(name: str) -> str | None:
    return next((key for key, start in SECTIONS.items() if re.match(start, name)), None)


def page(records: Mapping[str, Record]) -> str:
    results = [result for record in records.values() for result in record.results]
    named = [result for result in results if not result.step]
    swept, scaled = ([r for r in results if r.group == group] for group in ("sweep", "scale"))

    def judged(table: str, rows: Sequence[Result]) -> str:
        return table or ("None." if rows else UNMEASURED)

    on_gpu = [result for result in named if result.device == "cuda"]
    fields = {key: _times([r for r in on_gpu if section(r.name) == key]) for key in SECTIONS}
    fields |= {
        "chart": "![Speed against the best peer](speed.svg)" if "cuda" in records else "",
        "machines": tables.machines(records),
        "verdicts": " ".join(_verdicts(*item) for item in records.items()).strip(),
        "shortfalls": judged(tables.shortfalls(results), results),
        "losses": judged(tables.losses(named, above=1), named),
        "cpu": _times([result for result in named if result.device == "cpu"]),
        "clear_loss": f"{findings.CLEAR_LOSS - 1:.0%}",
        "sweep_losses": judged(tables.losses(swept, findings.CLEAR_LOSS), swept),
        "cliff": f"{findings.CLIFF - 1:.0%}",
        "cliffs": judged(tables.cliffs(results), swept + scaled),
        "sweeps": tables.sweeps(swept) or UNMEASURED,
        "scaling": tables.scaling(scaled) or UNMEASURED,
    }
    template = Path(__file__).with_name("template.md").read_text(encoding="utf-8")
    return re.sub(r"\n{3,}", "\n\n", Template(template).substitute(fields))


def _times(results: Sequence[Result]) -> str:
    """The rows with targets, and the others below them."""
    parts = (tables.times([r for r in results if r.group == g]) for g in ("targets", "extra"))
    return "\n\n".join(filter(None, parts)) or UNMEASURED


def _verdicts(device: str, record: Record) -> str:
    verdicts = [result.verdict for result in record.group("targets")]
    met = f"The {tables.DEVICES[device]} meets {verdicts.count('met')} of {len(verdicts)} targets."
    return met if verdicts else ""
