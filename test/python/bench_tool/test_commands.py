"""The benchmark of the commands reads what --profile prints."""

import json
import sys

import pytest

pytest.importorskip("av")

from bench import commands
from bench.commands import time_codecs, write_scene


def test_the_codecs_row_counts_every_frame(tmp_path):
    write_scene(tmp_path / "in.mp4", frames=4, height=36, width=64)
    row = time_codecs(tmp_path / "in.mp4", tmp_path / "out.mp4")
    assert row["frames"] == 4
    assert row["ms_per_frame"].keys() == {"decode", "encode", "wait for decode", "wait for encode"}


def test_a_failed_command_does_not_cost_the_others_figures(monkeypatch, capsys):
    def time_command(name, *_):
        if name == "flow":
            raise RuntimeError("no weights")
        return {"frames": 4}

    monkeypatch.setattr(commands, "time_command", time_command)
    monkeypatch.setattr(sys, "argv", ["commands", "--frames=4", "--size", "36", "64"])
    with pytest.raises(SystemExit, match="1"):
        commands.main()
    results = json.loads(capsys.readouterr().out)
    assert (results["flow"], results["detect"]) == ({"error": "no weights"}, {"frames": 4})
