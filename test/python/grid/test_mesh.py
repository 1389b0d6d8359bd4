"""Handing a mesh to other programs."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from sceneops import Mesh


def tetrahedron(device="cpu"):
    vertices = torch.cat([torch.zeros(1, 3), torch.eye(3)]).to(device)
    triangles = torch.tensor([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]], device=device)
    return Mesh(vertices, triangles, vertices * 2 - 0.2, -vertices)


def read_ply(path):
    """Each element's records, by name."""
    header, body = path.read_bytes().split(b"end_header\n", 1)
    start, *elements = header.decode().split("element ")
    assert start == "ply\nformat binary_little_endian 1.0\n"
    types, records = {"float": "<f4", "double": "<f8", "uchar": "u1"}, {}
    for element in elements:
        (name, count), *properties = (line.split() for line in element.splitlines())
        if name == "face":
            assert properties == [["property", "list", "uchar", "int", "vertex_indices"]]
            fields = [("count", "u1"), ("rows", "<i4", 3)]
        else:
            fields = [(field, types[kind]) for _, kind, field in properties]
        records[name] = np.frombuffer(body, fields, int(count))
        body = body[records[name].nbytes :]
    assert not body
    return records


def test_ply(device, tmp_path):
    mesh = tetrahedron(device)
    mesh.save_ply(tmp_path / "a b; c.ply")
    records = read_ply(tmp_path / "a b; c.ply")
    assert " ".join(records["vertex"].dtype.names) == "x y z nx ny nz red green blue"
    assert records["vertex"][2].tolist() == (0, 1, 0, 0, -1, 0, 0, 255, 0)
    assert records["face"]["rows"].tolist() == mesh.triangles.tolist()
    assert (records["face"]["count"] == 3).all()


def test_ply_of_doubles_points_and_nothing(tmp_path):
    path, none = tmp_path / "mesh.ply", torch.zeros(0, 3).long()
    point = torch.tensor([[1e9 + 0.25, 0, 0]], dtype=torch.float64)
    Mesh(point, none, torch.tensor([[7, 8, 9]]).byte(), vertices_only=True).save_ply(path)
    assert {name: rows.tolist() for name, rows in read_ply(path).items()} == {
        "vertex": [(1e9 + 0.25, 0, 0, 7, 8, 9)]
    }
    Mesh(none.float(), none, none.float()).save_ply(path)
    assert [len(rows) for rows in read_ply(path).values()] == [0, 0]


@pytest.mark.parametrize(
    "changes", [{"colors": torch.zeros(3, 3)}, {"triangles": torch.tensor([[0, 1, 4]])}]
)
def test_a_bad_mesh_leaves_the_file(tmp_path, changes):
    path = tmp_path / "mesh.ply"
    path.write_text("old")
    with pytest.raises(ValueError, match=f"{next(iter(changes))} must"):
        replace(tetrahedron(), **changes).save_ply(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("method", ["to_open3d", "to_legacy"])
def test_open3d_is_optional(monkeypatch, method):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(ImportError, match="pip install open3d"):
        getattr(tetrahedron(), method)()


def test_open3d_takes_the_mesh_and_its_file(tmp_path):
    open3d = pytest.importorskip("open3d")
    mesh = tetrahedron()
    mesh.save_ply(tmp_path / "mesh.ply")
    read = open3d.io.read_triangle_mesh(str(tmp_path / "mesh.ply"))
    for geometry in (mesh.to_open3d().to_legacy(), mesh.to_legacy(), read):
        assert geometry.get_volume() == pytest.approx(1 / 6)
        assert geometry.has_vertex_colors()
        assert np.array_equal(geometry.vertex_normals, mesh.normals)
    cloud = replace(mesh, vertices_only=True).to_open3d()
    assert np.array_equal(cloud.point.positions.numpy(), mesh.vertices)
    assert Mesh(mesh.vertices[:0], mesh.triangles[:0]).to_open3d().is_empty()
