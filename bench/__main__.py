"""Times sceneops beside each installed peer and plain PyTorch, after checking every result.

The status is 1 if a result of sceneops is wrong or cannot be had; a missed target is only reported.
"""

import argparse
import re
import sys
from pathlib import Path

import torch

import sceneops
from bench import families, report
from bench.machine import CPU_THREADS, Machine
from bench.measure import Result, measure
from bench.row import GROUPS, Row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--device", nargs="+", choices=["cuda", "cpu"], help="default: each that is available")
    add("--group", nargs="+", choices=GROUPS, default=GROUPS, help="default: all")
    add("--rows", default="", metavar="REGEX", help="only the rows whose name has a match")
    add("--contenders", nargs="+", metavar="NAME", help="only these, such as sceneops or eager")
    add("--without", nargs="+", default=[], metavar="NAME", help="not these; compiled is slow")
    add("--list", action="store_true", help="name the chosen rows and time nothing")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")
    add("--markdown", type=Path, metavar="FILE", help="also write the results as Markdown tables")
    arguments = parser.parse_args()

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
        for row in families.rows(device)
        if row.group == group and re.search(arguments.rows, row.name)
    ]


def main() -> int:
    arguments = parse_arguments()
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

    torch.set_num_threads(CPU_THREADS)
    machine = Machine.detect(with_gpu="cuda" in arguments.device)
    print(machine, flush=True)
    results: list[Result] = []
    for row in rows:
        results.append(measure(row, machine, is_chosen))
        print(report.latest(results), flush=True)
        # After every row, so that a run which is cut short keeps what it measured.
        if arguments.json:
            arguments.json.write_text(report.as_json(machine, results))
        if arguments.markdown:
            arguments.markdown.write_text(report.as_markdown(machine, results))
    print(f"\n{report.summary(results)}")
    return int(any(result.verdict == "FAILED" for result in results))


if __name__ == "__main__":
    sys.exit(main())
