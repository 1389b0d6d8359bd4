"""Times sceneops beside each installed peer and plain PyTorch, after checking every result.

The exit status is 1 if sceneops gives a wrong result or raises, or if nothing was timed. A missed
target is reported, but is not an error.
"""

import argparse
import os
import re
import sys
import time
from functools import partial
from pathlib import Path

import torch

import sceneops
from bench import allocator, families, page, report, scale, series
from bench.machine import CPU_THREADS, Machine
from bench.measure import measure
from bench.record import BadRecord
from bench.result import Result
from bench.row import DEFAULT_GROUPS, GROUPS, Row

SAVE_EVERY_S = 3


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"bad regular expression {text!r}: {error}") from None


def output_file(text: str) -> Path:
    path = Path(text)
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise argparse.ArgumentTypeError(f"expected a file in an existing folder, got {text!r}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {text!r}")
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add_names = partial(add, nargs="+", choices=families.contenders(), metavar="NAME")
    add("--device", nargs="+", choices=["cuda", "cpu"], help="default: each that is available")
    add(
        "--group",
        nargs="+",
        choices=GROUPS,
        default=DEFAULT_GROUPS,
        help="targets: the main workloads; extra: other options and worst cases; sweep: series of "
        "awkward sizes; scale: ten times the largest sizes (default: targets extra)",
    )
    add("--rows", type=pattern, default="", metavar="REGEX", help="only rows whose name matches")
    add_names("--contenders", help="time only these implementations, out of %(choices)s")
    add_names("--without", default=[], help="skip these; compiled takes up to minutes a row")
    add("--list", action="store_true", help="list the chosen rows without timing them")
    add("--json", type=output_file, metavar="FILE", help="also write the results as JSON")
    add("--markdown", type=output_file, metavar="FILE", help="also write them as Markdown tables")
    add(
        "--page",
        nargs="*",
        type=Path,
        metavar="RUN",
        help="time nothing, and write docs/benchmarks.md and docs/speed.svg from bench/results; "
        "runs saved by --json first replace the results of their devices there",
    )
    add(
        "--amend",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="like --page, but each run replaces only its own rows, and they keep the peers that "
        "it left out; it also takes runs of scripts/bench-graphs",
    )
    arguments = parser.parse_args()
    if arguments.amend and arguments.page is not None:
        parser.error("--amend writes the page, so leave out --page")

    has_cuda = sceneops.built_with_cuda() and torch.cuda.is_available()
    arguments.device = arguments.device or (["cuda", "cpu"] if has_cuda else ["cpu"])
    if "cuda" in arguments.device and not has_cuda and not arguments.list:
        parser.error("--device cuda needs a GPU and a build with CUDA")
    return arguments


def chosen_rows(arguments: argparse.Namespace) -> list[Row]:
    return [
        row
        for device in arguments.device
        for group in arguments.group
        for row in (*families.rows(device), *series.rows(device), *scale.rows(device))
        if row.group == group and arguments.rows.search(row.name)
    ]


def write_page(arguments: argparse.Namespace) -> int:
    try:
        records = page.amend(arguments.amend) if arguments.amend else page.publish(arguments.page)
    except BadRecord as error:
        sys.exit(str(error))
    for row in page.missing_rows(records):
        print(f"the page lacks a result on {row.device}: {row.name}", file=sys.stderr)
    return 0


def main() -> int:
    arguments = parse_arguments()
    if arguments.amend or arguments.page is not None:
        return write_page(arguments)
    rows = chosen_rows(arguments)
    if not rows:
        sys.exit("no row matches; --list names them")
    if arguments.list:
        for row in rows:
            print(f"{row.device:5}{row.group:8}{row.name}")
        return 0

    def is_chosen(contender: str) -> bool:
        named = arguments.contenders is None or contender in arguments.contenders
        return named and contender not in arguments.without

    if not allocator.keep_freed_memory():
        print("cannot pin the allocator: CPU times may include page faults", file=sys.stderr)
    torch.set_num_threads(CPU_THREADS)
    machine = Machine.detect(with_gpu="cuda" in arguments.device)
    print(machine, flush=True)
    results: list[Result] = []
    saved_at = time.monotonic()
    for row in rows:
        results.append(measure(row, machine, is_chosen))
        print(report.latest(results), flush=True)
        # Save during the run, so that an interrupted one keeps its results.
        if row is not rows[-1] and time.monotonic() < saved_at + SAVE_EVERY_S:
            continue
        saved_at = time.monotonic()
        if arguments.json:
            arguments.json.write_text(report.as_json(machine, results))
        if arguments.markdown:
            arguments.markdown.write_text(report.as_markdown(machine, results))
    print(f"\n{report.summary(results)}")
    if not any(result.times or result.errors for result in results):
        sys.exit("nothing was timed: no chosen contender takes part in these rows")
    return int(any(result.verdict == "FAILED" for result in results))


if __name__ == "__main__":
    sys.exit(main())
