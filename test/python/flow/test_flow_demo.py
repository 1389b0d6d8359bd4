"""`sceneops demo`, from the command line to the files."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

from sceneops.cli import main
from sceneops.flow import end_point_error, read_flo, to_colour
from sceneops.flow.frames import motorcycle_pair


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _frames():
    noise = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
    Image.fromarray(noise).save("a.png")
    Image.fromarray(noise[:, :50]).save("narrow.png")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:500])
    Path("text.png").write_text("not a picture")


@pytest.mark.long
def test_the_default_pair():
    run = subprocess.run([sys.executable, "-m", "sceneops", "demo"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert re.search(r"latency.*\d ms", run.stdout)

    left, _, truth = motorcycle_pair()
    flow = read_flo("demo-output/flow.flo")
    error = end_point_error(flow, truth)
    assert f"error: {error:.2f} px (zero flow: 34.34 px)" in run.stdout
    first, _, coded = np.hsplit(np.asarray(Image.open("demo-output/flow.png")), 3)
    np.testing.assert_allclose(first / 255, left, atol=1e-6)
    np.testing.assert_array_equal(coded, to_colour(flow))
    assert error <= 4


def test_two_given_frames_with_odd_names(device, capsys):
    photo = skimage.data.camera()
    names = ["-it's $one;.png", "zwei ü.png"]
    Image.fromarray(photo[100:230, 180:350]).save(names[0])
    Image.fromarray(photo[103:233, 175:345]).convert("RGBA").save(names[1])
    assert main(["demo", "--output=-out put/new", "--device", device, "--", *names]) == 0
    flow = read_flo("-out put/new/flow.flo")
    assert flow.shape == (130, 170, 2)
    np.testing.assert_allclose(np.median(flow, axis=(0, 1)), [5, -3], atol=0.3)
    assert "end-point error" not in capsys.readouterr().out


@pytest.mark.usefixtures("_frames")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.png"], "expected two frames or none, got 1"),
        (["a.png", "narrow.png"], "a.png is 60x40 and narrow.png is 50x40"),
        (["a.png", "missing\n.png"], "missing .png: No such file"),
        (["a.png", "."], ".: Is a directory"),
        (["a.png", "text.png"], "text.png: not an image"),
        (["cut.png", "a.png"], "cut.png: cannot decode"),
        (["a.png", "a.png", "--output", "text.png"], "text.png: File exists"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(arguments, message, capsys):
    assert main(["demo", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("sceneops demo: ")
    assert message in line
    assert not Path("demo-output").exists()


@pytest.mark.usefixtures("_frames")
@pytest.mark.parametrize("frame", ["flow.png", "link.png"])
def test_an_input_is_never_overwritten(frame, capsys):
    content = Path("a.png").read_bytes()
    Path("flow.png").write_bytes(content)
    Path("link.png").symlink_to("flow.png")
    assert main(["demo", "a.png", frame, "--output", "."]) == 1
    assert "flow.png is an input" in capsys.readouterr().err
    assert Path("flow.png").read_bytes() == content


@pytest.mark.usefixtures("_frames")
def test_a_full_disk_leaves_the_earlier_model(full_disk, capsys):
    model = Path("out/pwcnet.pt")
    model.parent.mkdir()
    model.write_text("earlier")
    with full_disk(after_bytes=1_000_000):
        assert main(["demo", "a.png", "a.png", "--output", "out"]) == 1
    assert "out/pwcnet.pt: File too large" in capsys.readouterr().err
    assert list(model.parent.iterdir()) == [model]
    assert model.read_text() == "earlier"


@pytest.mark.parametrize(("built", "reason"), [(True, "no GPU"), (False, "built without")])
def test_says_why_cuda_cannot_be_used(built, reason, monkeypatch, capsys):
    monkeypatch.setattr("sceneops._library.built_with_cuda", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: not built)
    assert main(["demo", "--device", "cuda"]) == 1
    assert reason in capsys.readouterr().err
