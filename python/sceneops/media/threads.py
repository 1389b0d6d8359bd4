"""Runs the stages before and after the model on other threads, with a bounded backlog."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

from .reporting import Profile

Item = TypeVar("Item")
Result = TypeVar("Result")

CODEC_THREADS = min(len(os.sched_getaffinity(0)), 8)
"""How many files are decoded, or encoded, at once."""

_SPARE_ITEMS = 3  # Beyond one for each thread. They even out frames that take longer.


@contextmanager
def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = CODEC_THREADS
) -> Iterator[Iterator[Result]]:
    """Gives `map(function, items)`, computed a few items ahead. An error is raised in its turn."""
    pool = ThreadPoolExecutor(threads)
    futures = (pool.submit(function, item) for item in items)

    def results(backlog: deque[Future[Result]]) -> Iterator[Result]:
        while backlog:
            backlog.extend(itertools.islice(futures, 1))
            yield backlog.popleft().result()

    try:
        yield results(deque(itertools.islice(futures, threads + _SPARE_ITEMS)))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def read_ahead(items: Generator[Item, None, None]) -> Iterator[Iterator[Item]]:
    """Runs a generator a few items ahead on another thread, and closes it at the end."""

    def take_one(_: int) -> list[Item]:
        return list(itertools.islice(items, 1))

    with closing(items), map_ahead(take_one, itertools.count(), threads=1) as taken:
        yield itertools.chain.from_iterable(itertools.takewhile(bool, taken))


class Workers:
    """A context that runs jobs on other threads, and finishes them even after an error or Ctrl-C.

    With one thread the jobs run in order. A job's error is raised by a later `submit`, or at the
    end. The jobs' time is added to `stage` of the profile.
    """

    def __init__(self, profile: Profile, stage: str, threads: int = CODEC_THREADS) -> None:
        self._profile, self._stage = profile, stage
        self._pool = ThreadPoolExecutor(threads)
        self._backlog: deque[Future[None]] = deque()
        self._most_jobs = threads + _SPARE_ITEMS

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, job: Callable[..., object], *arguments: object) -> None:
        """Queues `job(*arguments)`, and waits if the backlog is full."""
        self._backlog.append(self._pool.submit(self._run, job, *arguments))
        with self._profile.stage(f"wait for {self._stage}"):
            while self._backlog and (
                len(self._backlog) > self._most_jobs or self._backlog[0].done()
            ):
                self._raise_from(self._backlog.popleft())

    def close(self) -> None:
        """Waits for every job."""
        with self._profile.stage(f"wait for {self._stage}"):
            self._pool.shutdown()
        while self._backlog:
            self._raise_from(self._backlog.popleft())

    def _run(self, job: Callable[..., object], *arguments: object) -> None:
        with self._profile.stage(self._stage):
            job(*arguments)

    def _raise_from(self, future: Future[None]) -> None:
        if error := future.exception():
            self._backlog.clear()  # Later errors would only hide the first.
            raise error
