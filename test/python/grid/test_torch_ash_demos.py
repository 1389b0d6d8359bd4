"""What torch-ash's demos use beyond its classes' documented arguments."""

import copy
import pickle

import pytest

from grid.dense import holed_grid
from sceneops import DotDict
from support.compare import assert_identical


def test_a_dot_dicts_entries_are_its_attributes():
    frame = DotDict({"depth": 2, "pose": None}, scale=3)
    frame.depth *= frame.scale
    del frame.pose
    assert frame == {"depth": 6, "scale": 3}
    for twin in (copy.deepcopy(frame), pickle.loads(pickle.dumps(frame))):
        assert twin.depth == 6
    assert not hasattr(frame, "pose")
    with pytest.raises(AttributeError, match="pose"):
        del frame.pose


def test_fields_may_have_one_channel(device):
    grid = holed_grid(device, 3)
    field = grid.embeddings
    mesh = grid.marching_cubes(field, field + 9, color_fn=None, normal_fn=None)
    assert len(mesh.triangles) > 0
    expected = grid.extract_surface(field[..., 0], field[..., 0] + 9)
    assert_identical((mesh.vertices, mesh.triangles), expected)
