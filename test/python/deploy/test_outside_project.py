"""examples/cpp and the manual's C++, built against `cmake --install` as any project would be."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import sceneops
from deploy.commands import cmake, error_of, output_of
from sceneops.flow import read_flo
from support.checkout import CHECKOUT, FAMILIES
from support.manual import PAGES
from support.parallel import made_once

pytestmark = pytest.mark.long

MOVED_RIGHT = "median flow: 3, 0 px"
SAMPLE = re.compile(r"^```cpp\n(.*?)^```", re.DOTALL | re.MULTILINE)
SAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    if page.stem != "CONTRIBUTING"  # Its samples are parts of the library.
    for number, code in enumerate(SAMPLE.findall(page.read_text()))
}


class BlockMatcher(torch.nn.Module):
    """The one shift that best explains the whole frame."""

    def forward(self, first, second):
        costs = torch.ops.sceneops.cost_volume(first - 0.5, second - 0.5, 4)
        best = costs.mean((0, 2, 3)).argmax()
        return torch.stack([best % 9 - 4, best // 9 - 4]).float().view(1, 2, 1, 1)


class RedMatcher(torch.nn.Module):
    """The same for the red of uint8 (N, H, W, 3) frames, with each row's number added to v."""

    def __init__(self):
        super().__init__()
        self.matcher = BlockMatcher()

    def forward(self, first, second):
        reds = [frame.permute(0, 3, 1, 2)[:, :1] / 255 for frame in (first, second)]
        flow = self.matcher(reds[0], reds[1]).repeat(1, 1, first.size(1), first.size(2))
        flow[:, 1] += torch.arange(first.size(1))[:, None]
        return flow


def add_samples(source):
    with (source / "CMakeLists.txt").open("a") as project:
        for name, code in SAMPLES.items():
            (source / f"{name}.cpp").write_text(code)
            project.write(f"add_executable({name} {name}.cpp)\n")
            project.write(f"target_link_libraries({name} PRIVATE sceneops::sceneops)\n")


def build_example(folder):
    build = Path(sceneops.cmake_prefix_path).parents[1]
    if not (build / "cmake_install.cmake").is_file():
        pytest.skip("this sceneops is installed, and has no build folder")
    output_of(cmake(), "--install", build, "--prefix", folder / "first prefix")
    (folder / "first prefix").rename(folder / "moved prefix")
    shutil.copytree(CHECKOUT / "examples/cpp", folder / "source")
    add_samples(folder / "source")
    output_of(
        *(cmake(), "-S", folder / "source", "-B", folder / "build"),
        f"-DCMAKE_PREFIX_PATH={folder / 'moved prefix'}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
    )
    output_of(cmake(), "--build", folder / "build")
    torch.jit.script(BlockMatcher()).save(folder / "model.pt")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folder with the installation, the programs and a model. Parallel workers share it."""
    return made_once(tmp_path_factory, "outside project", build_example)


@pytest.fixture
def prefix(example):
    return example / "moved prefix"


def test_an_operator_is_called_through_its_header(example):
    assert output_of(example / "build/suppress") == "kept [1, 2]"


@pytest.mark.parametrize("name", SAMPLES)
def test_the_manuals_samples_print_what_they_state(example, name):
    stated = re.findall(r"// Prints: (.*)", SAMPLES[name])
    assert output_of(example / "build" / name).splitlines() == stated


@pytest.fixture
def video_flow(example):
    if not (example / "build/video-flow").exists():
        pytest.skip("OpenCV's C++ files are not installed: apt install libopencv-videoio-dev")
    return example / "build/video-flow"


def write_video(path, frames):
    """Takes RGB frames, and stores them without loss."""
    cv2 = pytest.importorskip("cv2")
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"FFV1"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()


def test_the_flow_of_a_video(video_flow, tmp_path):
    # Only the red channel moves, so that frames in OpenCV's own order would give no flow.
    frames = [np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)]
    moves = [(3, 0), (-2, 1), (0, -4)]
    for u, v in moves:
        frames.append(frames[-1].copy())
        frames[-1][..., 0] = np.roll(frames[-1][..., 0], (v, u), axis=(0, 1))
    write_video(tmp_path / "video.mkv", frames)
    torch.jit.script(RedMatcher()).save(tmp_path / "model.pt")

    output = output_of(video_flow, tmp_path / "model.pt", tmp_path / "video.mkv", tmp_path / "flow")

    assert output == f"wrote 3 flow fields to {tmp_path / 'flow'}"
    for path, (u, v) in zip(sorted((tmp_path / "flow").iterdir()), moves, strict=True):
        expected = np.full((48, 64, 2), [u, v]) + np.arange(48)[:, None, None] * [0, 1]
        np.testing.assert_array_equal(read_flo(path), expected)


def test_a_missing_video_is_an_error(example, video_flow, tmp_path):
    command = video_flow, example / "model.pt", tmp_path / "absent.mkv", tmp_path / "flow"
    assert error_of(*command).endswith(f"cannot read {tmp_path / 'absent.mkv'}")


def test_the_video_example_is_short():
    assert len((CHECKOUT / "examples/cpp/video_flow.cpp").read_text().splitlines()) < 50


def test_linking_keeps_the_operators(example):
    assert output_of(example / "build/flow-linked", example / "model.pt") == MOVED_RIGHT


def test_without_the_library_the_model_does_not_load(example):
    assert "sceneops::cost_volume" in error_of(
        example / "build/flow-unlinked", example / "model.pt"
    )


def test_dlopen(example, prefix):
    command = example / "build/flow-unlinked", example / "model.pt", prefix / "lib/libsceneops.so"
    assert output_of(*command) == MOVED_RIGHT


def test_ld_preload(example, prefix):
    # LD_PRELOAD splits at spaces, so the folder goes separately.
    environment = {"LD_PRELOAD": "libsceneops.so", "LD_LIBRARY_PATH": str(prefix / "lib")}
    command = example / "build/flow-unlinked", example / "model.pt"
    assert output_of(*command, **environment) == MOVED_RIGHT


def test_the_installed_runner_uses_the_installed_library_and_no_python(prefix):
    libraries = output_of("ldd", prefix / "bin/sceneops-run")
    assert f"{prefix}/bin/../lib/libsceneops.so" in libraries
    names = [line.split()[0] for line in libraries.splitlines()]
    assert not [name for name in names if "python" in name]
    assert "not found" not in libraries


def test_the_headers_cover_each_family_and_need_no_others(prefix):
    include = prefix / "include/sceneops"
    headers = {str(path.relative_to(include)) for path in include.rglob("*.h")}
    public = FAMILIES - {"detection"}  # Its operators are all private.
    assert {f"ops/{family}/{family}.h" for family in public} <= headers
    # One -I option finds all of ours, and the umbrella header includes every one.
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-MM", "-MG", "-I..", "sceneops.h"]
    needed = subprocess.check_output(command, cwd=include, text=True).split()
    ours = {os.path.normpath(word) for word in needed if word.startswith("ops/")}
    assert ours == headers - {"sceneops.h", "predictor.h"}


def test_the_python_package_carries_the_same_files(prefix):
    installed = [path for top in ("include", "lib/cmake") for path in (prefix / top).rglob("*.*")]
    assert len(installed) > 3
    for path in installed:
        twin = Path(sceneops.cmake_prefix_path, path.relative_to(prefix))
        assert twin.read_bytes() == path.read_bytes()
