"""A writer clears what killed writers left, and nothing else."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sceneops import _files
from sceneops._files import open_whole, write_whole

# It runs the one file, to save the seconds that importing torch takes.
KILLED_WRITERS = """
import contextlib, os, runpy, signal, sys
open_whole = runpy.run_path(sys.argv[1])["open_whole"]
with contextlib.ExitStack() as stack:
    for name in range(20):
        stack.enter_context(open_whole(str(name))).write(b"cut off")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_write_clears_what_killed_writers_left(tmp_path):
    process = subprocess.run([sys.executable, "-c", KILLED_WRITERS, _files.__file__], cwd=tmp_path)
    assert (process.returncode, len(os.listdir(tmp_path))) == (-signal.SIGKILL, 20)
    (tmp_path / ".sceneops-0.partial").unlink()
    (tmp_path / ".mine.partial").write_text("mine")
    (tmp_path / ".sceneops-0.partial").symlink_to(".mine.partial")

    write_whole(tmp_path / "new", b"whole")

    assert set(os.listdir(tmp_path)) == {"new", ".mine.partial", ".sceneops-0.partial"}
    assert (tmp_path / ".mine.partial").read_text() == "mine"


def test_writers_leave_each_other_alone(tmp_path):
    def write(number):
        write_whole(tmp_path / str(number), b"%d" % number)

    with open_whole(tmp_path / "slow") as stream, ThreadPoolExecutor(8) as pool:
        stream.write(b"slow")
        list(pool.map(write, range(400)))

    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {str(name): str(name) for name in [*range(400), "slow"]}


def test_a_writer_never_publishes_a_file_that_took_its_own_ones_place(tmp_path):
    def write():
        with open_whole(tmp_path / "new"):
            (hidden,) = tmp_path.iterdir()
            hidden.unlink()
            hidden.write_text("another's")

    with pytest.raises(FileNotFoundError, match="removed while being written"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["another's"]
    assert not (tmp_path / "new").exists()
