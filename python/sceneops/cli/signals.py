"""Lets a command finish its files when it is told to stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Makes `kill` and `timeout` raise `SystemExit`, so that contexts close as after Ctrl-C."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        yield
