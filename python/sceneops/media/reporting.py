"""The progress bar, and the report of where the time went."""

import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_STAGES = ("decode", "upload", "model", "draw", "download", "score", "encode")
_SECONDS_BETWEEN_LOGS = 5


def progress_bar(total: int | None, is_shown: bool, unit: str = "frame") -> tqdm:
    """Returns a tqdm bar on stderr, to use as a context. A log gets it only from a long run."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        total=total,
        unit=unit,
        disable=not is_shown or total == 1,
        dynamic_ncols=is_terminal,
        delay=0 if is_terminal else _SECONDS_BETWEEN_LOGS,
        mininterval=0.1 if is_terminal else _SECONDS_BETWEEN_LOGS,
    )


class Profile:
    """Adds up the seconds that all threads spend in each stage, from its creation on.

    The stage "start" is for opening the model, and does not count towards the frame rate.
    """

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Adds the time of the block to a stage, such as "decode", "model", "draw" or "encode"."""
        start = time.perf_counter()
        try:
            yield
        finally:
            with self._lock:
                self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start

    def timed(self, name: str, items: Iterable[Item]) -> Generator[Item, None, None]:
        """Yields `items`, and adds the time that it takes to get each to a stage."""
        iterator = iter(items)
        while True:
            with self.stage(name):
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item

    def report(self, frames: int) -> str:
        """Returns the frame rate so far, and a line for each stage."""
        stages = dict(self._seconds)
        start = stages.pop("start", 0)
        seconds = time.perf_counter() - self._start - start
        lines = [
            f"{frames} {'frame' if frames == 1 else 'frames'} in {seconds:.2f} s "
            f"({frames / seconds:.2f} a second), after {start:.2f} s to start"
        ]
        for name in [x for x in _STAGES if x in stages] + sorted(stages.keys() - _STAGES):
            each = 1000 * stages[name] / max(frames, 1)
            lines.append(f"  {name:<16}{stages[name]:8.2f} s{each:10.2f} ms a frame")
        return "\n".join(lines)
