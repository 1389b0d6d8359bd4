"""Damaged files convert as the intact one does, or give one line of error and change nothing.

SCENEOPS_FUZZ_CASES sets the number of files for each test. Each is seeded by its number.
"""

import io
import os
import pickletools
import random
import re
import tracemalloc
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

pytest.importorskip("torchvision")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Lite Interpreter")

SEEDS = range(int(os.environ.get("SCENEOPS_FUZZ_CASES", "100")))
EARLIER = b"an earlier output"
THEIR_CALL, OUR_CALL = b"ops.torchvision.nms(", b"ops.sceneops.nms(   "
TOKENS = b'"', b"\\", b"\n", b"ops.", THEIR_CALL, b"\x8d", b"h\x01", b"q\x01", b"."


class Suppress(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scores", torch.arange(3.0))

    def forward(self, boxes):
        return torch.ops.torchvision.nms(boxes, self.scores, 0.5), "torchvision::nms"


@pytest.fixture(scope="module")
def saved():
    """A lite-interpreter file, which has every kind of entry."""
    return torch.jit.script(Suppress())._save_to_buffer_for_lite_interpreter()


def entries(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {entry.filename: archive.read(entry) for entry in archive.infolist()}


def packed(contents):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return stream.getvalue()


def damaged(data, seed):
    rng, data = random.Random(seed), bytearray(data)
    # Most of a zip file's structure lies just after its signatures.
    headers = [match.start() for match in re.finditer(rb"PK[\1-\7]", data)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        place = rng.randrange(len(data) + 1)
        if headers and rng.random() < 0.8:
            place = rng.choice(headers) + rng.randrange(72)
        width = rng.choice([1, 1, 2, 4, 8, 16])
        old = int.from_bytes(data[place : place + width], "little")
        bit = 1 << rng.randrange(8 * width)
        number = rng.choice([0, -1, old + 1, old - 1, old ^ bit, bit, rng.getrandbits(8 * width)])
        kind = rng.randrange(10)
        if kind == 0:
            del data[place : rng.choice([place + width, None])]
        elif kind == 1:
            data[place:place] = rng.choice(TOKENS)
        else:
            data[place : place + width] = (number % 256**width).to_bytes(width, "little")
    return bytes(data)


def converted(convert, data, seed=None):
    """The entries of the output, or None after a clean refusal."""
    Path("in.pt").write_bytes(data)
    Path("out.pt").write_bytes(EARLIER)
    tracemalloc.start()
    try:
        status, output, errors = convert()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20, seed
    assert sorted(os.listdir()) == ["in.pt", "out.pt"], seed
    if status != 1:
        return entries(Path("out.pt").read_bytes())
    assert (output, Path("out.pt").read_bytes()) == ("", EARLIER), seed
    assert re.fullmatch(r"sceneops convert: in\.pt: .+\n", errors), seed
    return None


@pytest.mark.parametrize("layout", ["torch", "zip64"])
def test_a_damaged_archive(convert, saved, layout, monkeypatch):
    if layout == "zip64":
        with monkeypatch.context() as patch:
            patch.setattr(zipfile, "ZIP64_LIMIT", 1)
            saved = packed(entries(saved))
    expected = converted(convert, saved)
    assert expected
    for seed in SEEDS:
        data = damaged(saved, seed)
        if (result := converted(convert, data, seed)) is not None:
            # An entry whose checksum is zero counts as saved without one.
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                unchecked = {entry.filename: None for entry in archive.infolist() if not entry.CRC}
            assert result | unchecked == expected | unchecked, seed


def test_a_long_literal_takes_little_memory(convert, saved):
    contents = entries(saved) | {"archive/code/long.py": b'"' + b"x" * 200_000 + b'"'}
    assert converted(convert, packed(contents))


def assert_only_calls_differ(new, old, seed):
    assert new.replace(OUR_CALL, THEIR_CALL) == old, seed


def assert_only_names_differ(new, old, seed):
    for after, before in zip(pickletools.genops(new), pickletools.genops(old), strict=True):
        # As text, so that NaN equals itself.
        if repr(after[:2]) != repr(before[:2]):
            assert after[1] in ("sceneops::nms", "torchvision::nms"), seed
            assert before[1] == "torchvision::nms" or before[0].name.endswith("BINGET"), seed


@pytest.mark.parametrize(
    ("suffix", "compare"),
    [(".py", assert_only_calls_differ), ("bytecode.pkl", assert_only_names_differ)],
)
def test_damaged_code_under_a_valid_checksum(convert, saved, suffix, compare):
    intact, expected = entries(saved), converted(convert, saved)
    (name,) = (name for name in intact if name.endswith(suffix))
    for seed in SEEDS:
        code = damaged(intact[name], seed)
        if result := converted(convert, packed(intact | {name: code}), seed):
            assert result | {name: expected[name]} == expected, seed
            compare(result[name], code, seed)
