"""sceneops-run checks a model file against the checksums in it."""

import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import sceneops

WEIGHTS = torch.arange(1001.0)


class Constant(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weights", WEIGHTS)

    def forward(self):
        return self.weights


@pytest.fixture
def path(tmp_path):
    torch.jit.script(Constant()).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


def repack(path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.comment = b"a comment follows the directory"
        for name, data in entries.items():
            archive.writestr(name, data)


def overwrite_a_weight(path):
    path.write_bytes(path.read_bytes().replace(WEIGHTS[500:502].numpy().tobytes(), bytes(8)))


def set_checksum(path, name: str, checksum: int):
    data = bytearray(path.read_bytes())
    # In the directory, which comes last, the checksum lies 30 bytes before the name.
    offset = data.rindex(name.encode()) - 30
    data[offset : offset + 4] = checksum.to_bytes(4, "little")
    path.write_bytes(data)


@pytest.mark.parametrize("layout", ["torch", "zip", "zip64"])
def test_an_overwritten_tensor_is_refused(runner, path, layout, monkeypatch):
    if layout == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    if layout != "torch":
        repack(path)
    overwrite_a_weight(path)

    assert runner.refusal("model.pt") == "model.pt: is damaged: entry model/data/0: wrong CRC-32"


def test_compressed_entries_are_checked(runner, path):
    repack(path, zipfile.ZIP_DEFLATED)
    intact = path.read_bytes()
    set_checksum(path, "model/data/0", 1)
    assert runner.refusal("model.pt") == "model.pt: is damaged: entry model/data/0: wrong CRC-32"

    path.write_bytes(intact)
    np.testing.assert_array_equal(sceneops.Predictor(path).run()[0], WEIGHTS)


def test_an_entry_without_a_checksum_is_accepted(runner, path):
    set_checksum(path, "model/data/0", 0)
    np.testing.assert_array_equal(sceneops.Predictor(path).run()[0], WEIGHTS)


def test_a_damaged_directory_is_refused(runner, path):
    path.write_bytes(path.read_bytes().replace(b"PK\1\2", b"????"))
    assert runner.error("model.pt") == "model.pt: is damaged: its list of entries cannot be read"


def test_a_tensor_marked_as_a_directory_is_refused(runner, path):
    data = bytearray(path.read_bytes())
    # In the directory, the DOS attributes lie 8 bytes before the name.
    data[data.rindex(b"model/data/0") - 8] |= 0x10
    path.write_bytes(data)
    message = "model.pt: is damaged: entry model/data/0 is marked as a directory"
    assert runner.refusal("model.pt") == message


def test_a_repeated_name_is_refused(runner, path):
    with zipfile.ZipFile(path, "a") as archive, pytest.warns(UserWarning, match="Duplicate name"):
        archive.writestr("model/data/0", (-WEIGHTS).numpy().tobytes())
    message = "model.pt: is damaged: more than one entry is named model/data/0"
    assert runner.refusal("model.pt") == message
