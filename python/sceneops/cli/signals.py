"""Lets a command finish its files when it is told to stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Makes Ctrl-C, `kill` and a closed terminal raise one exception, so that contexts close."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:  # As it is under nohup.
                    stack.callback(signal.signal, number, signal.signal(number, _stop))
        yield


def _stop(number: int, _: object) -> None:
    # A second exception would close the files while other threads still use them.
    if not isinstance(sys.exc_info()[1], (KeyboardInterrupt, SystemExit)):
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
