"""Shows on stderr which stage an export has reached, and how long it has taken."""

import sys
import threading
import time

_SECONDS_BETWEEN_LINES = 30  # In a log. A terminal's one line is rewritten every second.


class Progress:
    """A context that reports stages, and keeps reporting while one lasts.

    Args:
        subject: What starts each line.
        is_shown: Whether to write anything.
        is_slow: Whether a log gets a line for every stage, or only when the work has taken long.
    """

    def __init__(self, subject: str, is_shown: bool, is_slow: bool) -> None:
        self._subject, self._is_slow = subject, is_slow
        self._stream = sys.stderr if is_shown else None
        self._is_terminal = self._stream is not None and self._stream.isatty()
        self._stage = "starting"
        self._start = self._last_line = time.monotonic()
        self._lock, self._is_over = threading.Lock(), threading.Event()
        self._clock = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> "Progress":
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._clock.join()
        if self._is_terminal:
            self._write("\r\x1b[K")

    def begin(self, stage: str) -> None:
        """Reports the start of a stage, such as "compiling"."""
        self._stage = stage
        self._show(is_news=self._is_slow)

    def _tick(self) -> None:
        while not self._is_over.wait(1):
            self._show(is_news=False)

    def _show(self, is_news: bool) -> None:
        with self._lock:
            now = time.monotonic()
            line = f"{self._subject}: {self._stage} ({now - self._start:.0f} s)"
            if self._is_terminal:
                # Without wrapping, so that the next line replaces all of a long one.
                self._write(f"\r\x1b[K\x1b[?7l{line}\x1b[?7h")
            elif is_news or now - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._write(line + "\n")
                self._last_line = now

    def _write(self, text: str) -> None:
        if self._stream is not None:
            try:
                self._stream.write(text)
                self._stream.flush()
            except OSError:  # A closed pipe is no reason to lose minutes of work.
                self._stream = None
