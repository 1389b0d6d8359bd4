"""Processes that run in the background, and leave their errors in a log."""

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path


class JobFailed(Exception):
    """A process failed, or took too long. The message is one line."""


class Job:
    """A context manager that starts a command, and on exit ends it and all that it started.

    Args:
        command: The program and its arguments.
        log: The file for its errors, and for its output unless it `talks`.
        talks: Whether `read_line` and `write_line` will be used.
    """

    def __init__(self, command: list[str], log: Path, talks: bool = False) -> None:
        self._log = log
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if talks else file,
                stderr=file,
                bufsize=0,
                start_new_session=True,  # So that its compilers can be ended with it.
            )

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends the process, unless it has ended."""
        with self._process:
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self, deadline: float) -> str:
        """Returns the log once the process has succeeded. `deadline` is a `time.monotonic`."""
        with suppress(subprocess.TimeoutExpired):
            if self._process.wait(max(deadline - time.monotonic(), 0)) == 0:
                return self._log.read_text(errors="replace")
        raise self._failure()

    def read_line(self, deadline: float) -> str:
        """Returns the next line that the process prints."""
        output = self._process.stdout
        assert output is not None
        if select.select([output], [], [], max(deadline - time.monotonic(), 0))[0]:
            if line := output.readline():
                return line.decode()
            self.wait(deadline)
        raise self._failure()

    def write_line(self) -> None:
        """Sends the process an empty line."""
        assert self._process.stdin is not None
        self._process.stdin.write(b"\n")

    def _failure(self) -> JobFailed:
        status = self._process.poll()
        self.stop()
        cause = "timed out" if status is None else f"status {status}"
        last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return JobFailed(f"{cause}: {last} (see {self._log.name})")
