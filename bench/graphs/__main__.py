"""Times each bundled model in half precision and in both formats, beside tuned PyTorch.

All exports and compilations run first, at once. Then one thing is timed at a time, and a figure
counts only if its results were right. The exit status is 1 if anything failed. A missed target is
reported, but is not an error.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

import sceneops
from bench import page
from bench.__main__ import output_file
from bench.graphs.cases import CASES, Workload, make_workload
from bench.graphs.jobs import Job
from bench.graphs.results import KEPT, PEER, SUFFIXES, GraphRun, ModelResult
from bench.graphs.serving import MEASURES, measure
from bench.machine import H100_ALLOWANCE, Machine
from bench.page import graphs


class Benchmark:
    """One run. Its steps are `start`, `finish_compiling` and `time`, each for every case."""

    def __init__(self, options: argparse.Namespace, folder: Path, cleanup: ExitStack) -> None:
        self.options, self.folder, self.cleanup = options, folder, cleanup
        self.run = GraphRun(
            Machine.detect(with_gpu=options.device == "cuda"),
            {name: ModelResult(CASES[name].title) for name in CASES if name in options.models},
        )
        self.suffixes = [suffix for suffix in SUFFIXES if suffix[1:] in options.formats]
        self.workloads: dict[str, Workload] = {}
        # By case, and then by suffix or PEER.
        self.jobs: dict[str, dict[str, Job]] = {name: {} for name in self.run.models}
        self.started = time.monotonic()

    def start(self, name: str) -> None:
        """Makes a case's workload, and starts its exports and its peer in the background."""
        options, result = self.options, self.run.models[name]
        with self.step(name, "workload"):
            size = options.size and tuple(options.size)
            self.workloads[name] = workload = make_workload(name, size, options.device, self.folder)
            result.title = workload.title
            if workload.is_standard and options.device == "cuda":
                scale = 1 if self.run.machine.is_h200 else H100_ALLOWANCE
                result.targets = {key: ms * scale for key, ms in CASES[name].targets.items()}

            for suffix in self.suffixes:
                file = self.folder / f"{name}{suffix}"
                if not (options.reuse and file.exists()):
                    words = [workload.model, str(file), *workload.export_options()]
                    words += ["--precision", "half", "--device", options.device]
                    self.spawn(name, suffix, ["sceneops", "export", *words])
            if CASES[name].has_peer and not options.without_peer:
                torch.save(workload, saved := self.folder / f"{name}-workload.pth")
                self.spawn(name, PEER, ["bench.graphs.peer", str(saved), options.device])

    def finish_compiling(self, name: str) -> None:
        """Waits until a case's files are written and its peer is ready."""
        deadline = self.started + self.options.limit
        for key, job in self.jobs[name].items():
            with self.step(name, key):
                job.read_line(deadline) if key == PEER else job.wait(deadline)

    def time(self, name: str) -> None:
        """Takes each of a case's figures whose preparation succeeded."""
        options, result = self.options, self.run.models[name]
        if "workload" in result.errors:
            return
        if (peer := self.jobs[name].get(PEER)) and PEER not in result.errors:
            with self.step(name, PEER), peer:
                peer.write_line()
                result.figures[PEER] = float(peer.read_line(time.monotonic() + options.limit))
        settings = self.workloads[name], options.device, options.repeat, options.limit
        for suffix in (suffix for suffix in self.suffixes if suffix not in result.errors):
            for kind in options.measures:
                with self.step(name, key := f"{suffix} {kind}"):
                    result.figures[key] = measure(kind, self.folder / f"{name}{suffix}", *settings)

    def spawn(self, name: str, key: str, module_and_arguments: list[str]) -> None:
        """Starts a Python module as one of a case's jobs."""
        log = self.folder / (f"{name}-peer.log" if key == PEER else f"{name}{key}-export.log")
        job = Job([sys.executable, "-m", *module_and_arguments], log, talks=key == PEER)
        self.jobs[name][key] = self.cleanup.enter_context(job)

    @contextmanager
    def step(self, name: str, key: str) -> Iterator[None]:
        """Records a failure instead of raising it, prints the outcome, and saves the results."""
        result = self.run.models[name]
        try:
            yield
            outcome = f"{result.figures[key]:g}" if key in result.figures else "ready"
        except Exception as error:
            result.errors[key] = f"{type(error).__name__}: {error}"
            outcome = f"FAILED: {result.errors[key]}"
        print(f"{time.monotonic() - self.started:4.0f} s  {name} {key}: {outcome}", flush=True)
        # An interrupted run keeps its figures, and one without any replaces no earlier ones.
        if self.options.json and any(x.figures for x in self.run.models.values()):
            self.run.save(self.options.json)


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
    """Reads the command line, and exits if it is wrong."""
    parser = argparse.ArgumentParser(prog="scripts/bench-graphs", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda", help="default: %(default)s")
    add("--models", nargs="+", choices=CASES, default=list(CASES))
    add("--formats", nargs="+", choices=["pt", "pt2"], default=["pt", "pt2"])
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--without-peer", action="store_true", help="leave out tuned PyTorch")
    add("--size", nargs=2, type=int, metavar=("H", "W"), help="of images; multiples of 64")
    add("--repeat", type=int, default=300, metavar="N", help="timed calls (default: %(default)s)")
    add("--folder", type=Path, metavar="DIR", help="keep the exported files and the logs here")
    add("--reuse", action="store_true", help="export only the files that --folder lacks")
    add(
        "--limit",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="give up on what is still compiling by then (default: %(default)s)",
    )
    add("--json", type=output_file, metavar="FILE", help=f"default on a GPU: {KEPT}")
    options = parser.parse_args(words)

    if options.reuse and not options.folder:
        parser.error("--reuse needs --folder")
    if options.repeat < 2:
        parser.error("--repeat must be 2 or more")
    if options.size and any(side < 1 or side % 64 for side in options.size):
        parser.error("--size takes positive multiples of 64")
    if options.device == "cuda":
        if not (sceneops.built_with_cuda() and torch.cuda.is_available()):
            parser.error("--device cuda needs a GPU and a build with CUDA")
        options.json = options.json or page.ROOT / KEPT
    return options


def main(words: list[str] | None = None) -> int:
    """Runs the benchmark with these command-line arguments, and returns its exit status."""
    options = parse_arguments(words)
    with ExitStack() as cleanup:
        folder = options.folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options, folder.resolve(), cleanup)
        names = list(benchmark.run.models)
        for name in reversed(names):  # The detectors take longest to compile.
            benchmark.start(name)
        for step in (benchmark.finish_compiling, benchmark.time):
            for name in names:
                step(name)
    print(f"\n{graphs.tables(benchmark.run)}")
    return int(any(result.errors for result in benchmark.run.models.values()))


if __name__ == "__main__":
    sys.exit(main())
