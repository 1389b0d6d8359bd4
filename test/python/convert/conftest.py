"""Fixtures for the tests of `sceneops convert`."""

import pytest

from sceneops.cli import main


@pytest.fixture
def convert(capsys, monkeypatch, tmp_path):
    """Runs the command in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(source="in.pt", target="out.pt"):
        return main(["convert", "--", source, target]), *capsys.readouterr()

    return run
