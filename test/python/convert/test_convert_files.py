"""How `sceneops convert` treats the archive and the two files, whatever code they hold."""

import os
import struct
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

WEIGHTS = torch.arange(5001.0)


class Constant(nn.Module):
    def __init__(self, weights=WEIGHTS):
        super().__init__()
        self.register_buffer("odd", torch.ones(3, dtype=torch.uint8))
        self.register_buffer("weights", weights)

    def forward(self):
        return self.weights


@pytest.fixture(autouse=True)
def source(convert):
    torch.jit.script(Constant()).save("in.pt")
    return Path("in.pt")


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return [(e.filename, e.compress_type, archive.read(e)) for e in archive.infolist()]


def content_offsets(path):
    data = Path(path).read_bytes()
    with zipfile.ZipFile(path) as archive:
        headers = [entry.header_offset for entry in archive.infolist()]
    return [start + 30 + sum(struct.unpack_from("<HH", data, start + 26)) for start in headers]


def repack(path, compression):
    entries = contents(path)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("in/", b"")
        for name, _, data in entries:
            archive.writestr(name, data)


def patch_directory(path, name, offset, content):
    data = bytearray(path.read_bytes())
    start = data.rindex(name) - 46 + offset
    data[start : start + len(content)] = content
    path.write_bytes(data)


def folder():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def refusal(convert, *names):
    """The one line of a run that must fail and leave every file as it was."""
    before = folder()
    status, output, errors = convert(*names)
    assert (status, output, folder()) == (1, "", before)
    (line,) = errors.splitlines()
    return line.removeprefix("sceneops convert: ")


@pytest.mark.parametrize("layout", ["torch", "deflated", "zip64"])
def test_entries_are_kept_aligned_and_checksummed(convert, runner, source, layout, monkeypatch):
    if layout == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    if layout != "torch":
        repack(source, zipfile.ZIP_DEFLATED if layout == "deflated" else zipfile.ZIP_STORED)
    before = source.read_bytes()

    assert convert()[0] == 0

    assert source.read_bytes() == before
    assert contents("out.pt") == contents(source)
    assert {offset % 64 for offset in content_offsets("out.pt")} == {0}
    assert runner("out.pt")[0].tolist() == WEIGHTS.tolist()


def test_weights_are_streamed(convert):
    torch.jit.script(Constant(torch.ones(8 << 20))).save("in.pt")
    tracemalloc.start()
    try:
        status, _, _ = convert()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert status == 0
    assert peak < os.path.getsize("out.pt") / 4


def test_an_entry_without_a_checksum_gets_one(convert, source):
    intact = contents(source)
    patch_directory(source, b"in/data/1", 16, bytes(4))
    assert convert()[0] == 0
    assert contents("out.pt") == intact


@pytest.mark.parametrize("name", ["a b.c.pt", "модель é.pt", "-x", "a\nb", "x" * 255])
def test_odd_file_names(convert, name):
    torch.jit.script(Constant()).save(name)
    os.mkdir("new")
    assert convert(name, f"new/{name}")[0] == 0
    assert torch.jit.load(f"new/{name}")().equal(WEIGHTS)


def test_file_names_need_not_be_text(convert, source):
    names = os.fsdecode(b"\xe9.pt"), os.fsdecode(b"\xff.pt")
    source.rename(names[0])
    assert convert(*names)[0] == 0
    assert contents(names[1]) == contents(names[0])


def test_the_output_may_be_a_pipe(convert):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        piped = pool.submit(Path("pipe").read_bytes)
        assert convert("in.pt", "pipe")[0] == 0
    convert()
    assert piped.result() == Path("out.pt").read_bytes()


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_input_is_refused_as_the_output(convert, link):
    other = "./in.pt"
    if link:
        link("in.pt", other := "link.pt")
    for names in [("in.pt", other), (other, "in.pt")]:
        message = f"{names[1]}: is the input file; name another for the output"
        assert refusal(convert, *names) == message


@pytest.mark.parametrize("lacking", [1, 200, 15000])
def test_a_full_disk_leaves_the_earlier_output(convert, full_disk, lacking):
    convert()
    room = os.path.getsize("out.pt") - lacking
    Path("out.pt").write_text("earlier")
    with full_disk(room):
        assert refusal(convert) == "out.pt: File too large"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("absent.pt", "out.pt"), "absent.pt: No such file or directory"),
        (("absent.pt", "in.pt"), "absent.pt: No such file or directory"),
        ((".", "out.pt"), ".: is a folder"),
        (("pipe", "out.pt"), "pipe: is not a regular file"),
        (("in.pt", "."), ".: Is a directory"),
        (("in.pt", "in.pt/"), "in.pt/: is the input file; name another for the output"),
        (("in.pt", "a/../in.pt"), "a/../in.pt: is the input file; name another for the output"),
        (("in.pt", "absent/"), "absent/: No such file or directory"),
        (("in.pt", "absent/out.pt"), "absent/out.pt: No such file or directory"),
    ],
)
def test_unusable_paths(convert, names, message):
    os.mkfifo("pipe")
    assert refusal(convert, *names) == message


def save_program(path, graph):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("in/models/a.json", graph)


def save_legacy(path):
    torch.save(WEIGHTS, path, _use_new_zipfile_serialization=False)


def save_flatbuffer(path):
    torch.jit.save_jit_module_to_flatbuffer(torch.jit.script(Constant()), str(path))


def overwrite_a_weight(path):
    path.write_bytes(path.read_bytes().replace(WEIGHTS[500:502].numpy().tobytes(), bytes(8)))


def add_bad_bytecode(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("in/bytecode.pkl", b"\x80\x02X")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("<html>"), "is not a TorchScript archive"),
        (lambda path: path.write_text("version https://git-lfs"), "is a Git LFS pointer"),
        (lambda path: torch.save(Constant().state_dict(), path), "is a torch.save file"),
        (save_legacy, "is a pickle"),
        (lambda path: save_program(path, '{"graph": '), "is damaged: entry in/models/a.json"),
        (lambda path: save_program(path, "[" * 10**6), "is damaged: entry in/models/a.json"),
        (save_flatbuffer, "is a flatbuffer"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "is an archive, but not TorchScript"),
        (lambda path: os.truncate(path, 9000), "is cut off or damaged"),
        (lambda path: patch_directory(path, b"in/version", 33, b"\1"), "is cut off or damaged"),
        (overwrite_a_weight, "is damaged: entry in/data/1: Bad CRC-32"),
        (add_bad_bytecode, "is damaged: entry in/bytecode.pkl"),
        (lambda path: repack(path, zipfile.ZIP_BZIP2), "entry in/ is compressed in a way"),
        (lambda path: patch_directory(path, b"in/data/1", 8, b"\1"), "entry in/data/1 is enc"),
        (lambda path: patch_directory(path, b"in/data/1", 46, b"\xe9"), "has an entry whose name"),
    ],
)
def test_other_files_are_explained(convert, source, spoil, message):
    Path("out.pt").write_text("earlier")
    spoil(source)
    assert refusal(convert).startswith(f"in.pt: {message}")
