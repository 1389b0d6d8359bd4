"""Fixtures for the tests of `sceneops convert`."""

import pytest

from sceneops.cli import main
from support.detectors import no_tf32
from support.disk import full_disk
from support.runner import runner

__all__ = ["full_disk", "no_tf32", "runner"]


@pytest.fixture
def convert(capsys, monkeypatch, tmp_path):
    """Runs the command in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(source="in.pt", target="out.pt"):
        return main(["convert", "--", source, target]), *capsys.readouterr()

    return run
