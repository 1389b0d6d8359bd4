"""Writes what users of this release may have stored, for `test_stored.py` to open ever after.

Run it after adding an operator or changing a format. It writes `unreleased.zip`, which a release
renames to its version. Never rewrite a release's file.

    PYTHONPATH=test/python .venv/bin/python -m library.store
"""

import io
import tempfile
import zipfile
from pathlib import Path

import torch
from torch import nn

import sceneops
from library.table import TABLE, Call, OneCall, reals, whole
from sceneops import jit
from sceneops.compat import spconv
from sceneops.export import save_model
from support.tensors import dtype_name

FOLDER = Path(__file__).parent / "stored"
# Derivatives, what only autograd calls, and operators whose results do not repeat.
LEFT_OUT = (
    "_spread_points",
    "_grid_blend",
    "_grid_interpolate",
    "hash_create",
    "grid_uniform_sample",
)


def schemas():
    everything = torch._C._jit_get_all_schemas()
    return {schema.name: schema for schema in everything if schema.name.startswith("sceneops::")}


def containers():
    """An empty one of each class, and the method that reads it."""
    return {
        "set": (sceneops.HashSet(3, 40, "cpu", torch.int64), "find"),
        "map": (sceneops.HashMap(3, {"colour": 2}, 40), "lookup"),
        "embedding": (sceneops.HashEmbedding(3, 40, 2), "forward"),
        "grid": (sceneops.SparseDenseGrid(3, 40, 2, 2), "forward"),
        "unbounded": (sceneops.UnBoundedSparseDenseGrid(3, 40, 2, 2, 0.75), "forward"),
        "bounded": (sceneops.BoundedSparseDenseGrid(3, 40, 2, 2, 3, [0] * 3, [3] * 3), "forward"),
    }


def sparse_network():
    return spconv.SparseSequential(
        spconv.SubMConv3d(4, 8, 3, indice_key="fine"),
        nn.BatchNorm1d(8),
        nn.ReLU(),
        spconv.SparseConv3d(8, 8, 3, stride=2, padding=1),
    ).eval()


def sparse_maps(network, features, sites):
    return network(spconv.SparseConvTensor(features, sites, [6] * 3, 1)).dense().flatten(1, 2)


def as_bytes(save, value):
    stream = io.BytesIO()
    save(value, stream)
    return stream.getvalue()


def as_torchscript(module):
    return without_debug_records(as_bytes(jit.save, module))


def as_saved_model(module, inputs):
    with tempfile.TemporaryDirectory() as folder:
        save_model(module, inputs, file := Path(folder, "model.pt"))
        return without_debug_records(file.read_bytes())


def without_debug_records(archive):
    """They hold the paths of the sources."""
    stream = io.BytesIO()
    source = zipfile.ZipFile(io.BytesIO(archive))
    with zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))
    return stream.getvalue()


@torch.no_grad()
def network_files():
    dense = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        nn.ConvTranspose2d(8, 5, 2, 2),
    ).eval()
    images = (torch.rand(2, 3, 12, 14),)
    yield "models/dense/model.pt", as_saved_model(dense, images)
    yield "models/dense/values.pt", as_bytes(torch.save, (images, [dense(*images)]))

    sparse, sites = sparse_network(), (torch.rand(1, 6, 6, 6) < 0.2).nonzero().int()
    voxels = torch.randn(len(sites), 4), sites
    values = as_bytes(torch.save, (voxels, [sparse_maps(sparse, *voxels)]))
    fused = spconv.FusedBackbone(sparse, 4, [6] * 3)
    yield "models/sparse/model.pt", as_saved_model(OneCloud(fused), voxels)
    yield "models/sparse/values.pt", values
    yield "backbones/sparse/values.pt", values
    yield "backbones/sparse/state_dict.pt", as_bytes(torch.save, sparse.state_dict())
    yield "backbones/sparse/pickle.pt", as_bytes(torch.save, (sparse, fused))


class OneCloud(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, features, sites):
        return self.backbone(features, sites, 1)


def files():
    yield "schemas.txt", "\n".join(sorted(map(str, schemas().values())))
    for name in TABLE:
        # Saved graphs call the private operators too.
        if name.endswith("_backward") or name in LEFT_OUT:
            continue
        module = OneCall(Call(name, rows=5))
        inputs = module.inputs()
        yield f"calls/{name}/model.pt", as_torchscript(jit.trace(module, inputs))
        yield f"calls/{name}/values.pt", as_bytes(torch.save, (inputs, module(*inputs)))
    for dtype in (torch.float32, torch.float64):  # A tree of two levels, and a padded cloud.
        index = sceneops.NeighborIndex(reals(2, 1100, 2).to(dtype), torch.tensor([1100, 40]))
        queries, folder = reals(2, 9, 2), f"indexes/{dtype_name(dtype)}"
        yield f"{folder}/values.pt", as_bytes(torch.save, (queries, index(queries, 3)))
        yield f"{folder}/pickle.pt", as_bytes(torch.save, index)
        yield f"{folder}/script.pt", as_torchscript(jit.script(index))
    for name, (container, method) in containers().items():
        keys = whole(3, 60, 3).to(container.engine.stored_keys.dtype)
        container.engine.insert_keys(keys)
        container.engine.erase(keys[:4])
        for rows in (getattr(container, name) for name in container.row_names):
            rows.data.copy_(reals(*rows.shape))
        queries = keys + 0.25 if "Grid" in type(container).__name__ else keys
        values = queries, getattr(container, method)(queries), container.engine.items()
        yield f"containers/{name}/values.pt", as_bytes(torch.save, values)
        yield f"containers/{name}/state_dict.pt", as_bytes(torch.save, container.state_dict())
        yield f"containers/{name}/pickle.pt", as_bytes(torch.save, container)
        yield f"containers/{name}/script.pt", as_torchscript(jit.script(container))


if __name__ == "__main__":
    torch.manual_seed(0)
    contents = [*files(), *network_files()]
    with zipfile.ZipFile(FOLDER / "unreleased.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents:
            archive.writestr(name, content)
