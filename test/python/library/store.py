"""Writes what users of this release may have stored, for `test_stored.py` to open ever after.

Run it after adding an operator or changing a format. It writes `unreleased.zip`, which a release
renames to its version. Never rewrite a release's file.

    PYTHONPATH=test/python .venv/bin/python -m library.store
"""

import io
import zipfile
from pathlib import Path

import torch

import sceneops
from library.table import TABLE, Call, OneCall, reals, whole
from sceneops import jit
from support.tensors import dtype_name

FOLDER = Path(__file__).parent / "stored"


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


def as_bytes(save, value):
    stream = io.BytesIO()
    save(value, stream)
    return stream.getvalue()


def as_torchscript(module):
    """Without the debug records, which hold the paths of the sources."""
    stream = io.BytesIO()
    source = zipfile.ZipFile(io.BytesIO(as_bytes(jit.save, module)))
    with zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))
    return stream.getvalue()


def files():
    yield "schemas.txt", "\n".join(sorted(map(str, schemas().values())))
    for name in TABLE:
        if name.startswith("_") or name in ("hash_create", "grid_uniform_sample"):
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
    contents = list(files())
    with zipfile.ZipFile(FOLDER / "unreleased.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents:
            archive.writestr(name, content)
