"""The page's tables of whole models."""

from bench.graphs.results import PEER, SUFFIXES, GraphRun, ModelResult
from bench.page.tables import ELSEWHERE, LEFT, RIGHT, footnote, markdown

# The second table's measures, with their column titles.
_SERVING = {"from-host": "Host to host", "threads": "Calls a second", "no-graphs": "No CUDA graph"}


def tables(run: GraphRun | None) -> str:
    """The hardware, the time of a call beside the peer's and the targets, and the other figures."""
    if run is None:
        return "Not measured."
    others = footnote(result.machine for result in run.models.values())
    return f"{run.machine.label}.\n\n{_calls(run)}\n\n{_serving(run)}{others}"


def _title(result: ModelResult) -> str:
    return result.title + (f" {ELSEWHERE}" if result.machine else "")


def _calls(run: GraphRun) -> str:
    titles = [*(f"`{suffix}`" for suffix in SUFFIXES), "Peer", "Speedup", "Targets"]
    rows = [
        [
            _title(result),
            *(_cell(result, suffix, "call") for suffix in SUFFIXES),
            _peer(name, result),
            _speedup(name, result),
            " / ".join(_target(result, suffix) for suffix in result.targets) or "-",
        ]
        for name, result in run.models.items()
    ]
    return markdown([("Model", LEFT), *((title, RIGHT) for title in titles)], rows)


def _serving(run: GraphRun) -> str:
    rows = [
        [_title(result), f"`{suffix}`", *(_cell(result, suffix, kind) for kind in _SERVING)]
        for result in run.models.values()
        for suffix in SUFFIXES
    ]
    columns = [("Model", LEFT), ("File", LEFT), *((title, RIGHT) for title in _SERVING.values())]
    return markdown(columns, rows)


def _cell(result: ModelResult, suffix: str, kind: str) -> str:
    figure = result.figures.get(key := f"{suffix} {kind}")
    if figure is None:
        return "failed" if result.errors.keys() & {"workload", suffix, key} else "-"
    return f"{figure:,.0f}" if kind == "threads" else f"{figure:.2f}"


def _peer(name: str, result: ModelResult) -> str:
    if PEER not in result.figures:
        return "failed" if PEER in result.errors else "-"
    return f"{result.figures[PEER]:.2f}" + (", dense part alone" if name == "pointpillars" else "")


def _speedup(name: str, result: ModelResult) -> str:
    """That of the faster format. A peer that does only part of the work gives none."""
    ours = [ms for suffix in SUFFIXES if (ms := result.figures.get(f"{suffix} call"))]
    if not ours or PEER not in result.figures or name == "pointpillars":
        return "-"
    return f"{result.figures[PEER] / min(ours):.2f}x"


def _target(result: ModelResult, suffix: str) -> str:
    is_missed = result.figures.get(f"{suffix} call", 0) > result.targets[suffix]
    return f"{result.targets[suffix]:.2f}" + (" (missed)" if is_missed else "")
