"""The benchmark of the commands reads what --profile prints."""

import pytest

pytest.importorskip("av")

from bench.commands import time_codecs, write_scene


def test_the_codecs_row_counts_every_frame(tmp_path):
    write_scene(tmp_path / "in.mp4", frames=4, height=36, width=64)
    row = time_codecs(tmp_path / "in.mp4", tmp_path / "out.mp4")
    assert row["frames"] == 4
    assert row["ms_per_frame"].keys() == {"decode", "encode", "wait for decode", "wait for encode"}
