"""`sceneops flow`, from the command line to the files."""

import errno
import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch import Tensor, nn

from sceneops import jit
from sceneops.cli import main
from sceneops.export import save_model
from sceneops.flow import UNKNOWN, read_flow, to_colour, write_flo, write_kitti
from sceneops.flow.command.estimator import Estimator
from support.video import moving_photo, write_video


class Difference(nn.Module):
    """Its "flow" is the change in the first two channels, so a test knows it exactly."""

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        return 255 * (frame2 - frame1)[:, :2]


class Ratio(nn.Module):
    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        return (frame2 / frame1)[:, :2]


class Identity(nn.Module):
    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        return frame1


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for model in (Difference(), Identity(), Ratio(), nn.ReLU()):
        jit.save(jit.script(model), folder / f"{type(model).__name__}.pt")
    return folder


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def flow(models):
    def run(arguments, model="Difference", device="cpu"):
        options = ["--model", str(models / f"{model}.pt"), "--device", device]
        return main(["flow", *options, *arguments.split()])

    return run


def write_frames(reds, folder="frames"):
    """Frames 1.png, 2.png and so on, for which u is the change in red."""
    os.makedirs(folder, exist_ok=True)
    for number, red in enumerate(reds, start=1):
        Image.new("RGB", (12, 8), (int(red), 0, 0)).save(f"{folder}/{number}.png")


def speeds(pattern):
    return [round(float(read_flow(path)[0, 0, 0])) for path in sorted(Path().glob(pattern))]


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_shipped_network_on_a_video_and_a_deep_pair(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    frames = moving_photo(5, step=(4, -2), size=(128, 64))
    write_video("in.mp4", frames, rate=30)
    assert main(["flow", "in.mp4", "-o", "v.flo", "-o", "v.mp4", "--device", device]) == 0
    for name, frame in zip(("a.png", "b.png"), frames, strict=False):
        cv2.imwrite(name, frame[..., ::-1] * np.uint16(4))
    assert main(["flow", "a.png", "b.png", "-o", "deep.flo", "--device", device]) == 0
    medians = [np.median(read_flow(path), axis=(0, 1)) for path in Path().glob("*.flo")]
    np.testing.assert_allclose(medians, [[4, -2]] * 5, atol=0.4)
    video = cv2.VideoCapture("v.mp4")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (4, 30)


def test_each_kind_of_output_for_a_pair(flow, device, capsys):
    first, second = moving_photo(2, size=(37, 21))
    Image.fromarray(first).save("b.png")
    Image.fromarray(second).save("a.png")
    outputs = "-o new/f.FLO -o f.kitti.png -o f.png -o f.jpg -o folder"
    assert flow(f"b.png a.png {outputs}", device=device) == 0
    expected = (second.astype(int) - first)[..., :2]
    np.testing.assert_allclose(read_flow("new/f.FLO"), expected, atol=1e-4)
    np.testing.assert_array_equal(read_flow("f.kitti.png"), expected)
    length = float(re.search(r"f\.png, with full colour at (\S+) px", capsys.readouterr().out)[1])
    assert length == pytest.approx(np.percentile(np.hypot(*expected.T), 99), rel=0.005)
    for name in ("f.png", "folder/flow_000000.png"):
        np.testing.assert_allclose(Image.open(name), to_colour(expected, length), atol=1)
    assert Image.open("f.jpg").format == "JPEG"


def test_a_folder_and_a_wildcard_are_in_natural_order(flow, device):
    write_frames(np.cumsum(range(12)))
    os.rename("frames/3.png", "frames/3.PNG")
    for clutter in ("._1.png", "notes.txt"):
        Path("frames", clutter).write_text("not a frame")
    assert flow("frames -o a.flo", device=device) == 0
    assert flow(" ".join(sorted(map(str, Path("frames").glob("[0-9]*")))) + " -o b%02d.flo") == 0
    assert speeds("a_0000??.flo") == speeds("b??.flo") == list(range(1, 12))
    assert flow("frames/4.png frames/2.png frames/1.png -o c.flo") == 0
    assert speeds("c_*.flo") == [-5, -1]


def test_deep_frames_keep_their_levels(flow, device):
    for name, level in (("a.png", 1000), ("b.png", 1001)):
        cv2.imwrite(name, np.full((8, 12, 3), level, np.uint16))
    assert flow("a.png b.png -o f.flo", device=device) == 0
    np.testing.assert_allclose(read_flow("f.flo"), 255 / 1023, rtol=1e-3)


def test_a_bgr_model_gets_its_order_at_any_depth(tmp_path):
    examples = tuple(torch.rand(2, 1, 3, 8, 12))
    save_model(Difference(), examples, "bgr.pt", images={"frame1": "BGR", "frame2": "BGR"})
    for level in (np.uint8(1), np.uint16(257)):
        for name, blue in (("a.png", 200), ("b.png", 205)):
            cv2.imwrite(name, np.full((8, 12, 3), (blue, 0, 0), np.uint8) * level)
        assert main(["flow", "a.png", "b.png", "-o", "f.flo", "--model", "bgr.pt"]) == 0
        assert speeds("f.flo") == [5]


@pytest.mark.parametrize("count", [4, 24])
def test_one_motion_has_one_colour_throughout(flow, device, count):
    steps = [0, 2, 8, 2] * (count // 4)
    write_frames(np.cumsum([0, *steps]))
    assert flow("frames -o out", device=device) == 0
    colours = [Image.open(path).getpixel((0, 0)) for path in sorted(Path("out").iterdir())]
    assert colours == [(255, x, x) for x in (255, 191, 0, 191)] * (count // 4)


def test_a_given_length_and_rate(flow):
    write_frames([0, 2, 4])
    assert flow("frames -o f.png -o f.mp4 --max-length 8 --fps 10") == 0
    assert Image.open("f_000001.png").getpixel((0, 0)) == (255, 191, 191)
    assert cv2.VideoCapture("f.mp4").get(cv2.CAP_PROP_FPS) == 10


def test_a_run_replaces_its_series_and_nothing_else(flow):
    write_frames([0, 1, 2, 3], "long")
    write_frames([0, 5, 10], "short")
    assert flow("long -o out/f.flo") == 0
    others = ["f_1.flo", "f_000009.flo.bak", "f_000009.png", "g_000009.flo"]
    for name in others:
        Path("out", name).touch()
    assert flow("short -o out/f.flo") == 0
    assert sorted(os.listdir("out")) == sorted([*others, "f_000000.flo", "f_000001.flo"])
    assert speeds("out/f_00000?.flo") == [5, 5]


@pytest.mark.parametrize(
    ("own", "output", "has_attributes"),
    [
        ("IMG_000000.jpg", "IMG.jpg", True),
        ("IMG_20240101.jpg", "IMG.jpg", False),
        ("frame_0001.flo", "frame_%04d.flo", False),
    ],
)
def test_a_series_never_replaces_a_users_file(
    flow, own, output, has_attributes, monkeypatch, capsys
):
    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "unsupported")

    write_frames([0, 1, 2])
    if not has_attributes:
        monkeypatch.setattr(os, "getxattr", unsupported)
        monkeypatch.setattr(os, "setxattr", unsupported)
    else:
        try:
            os.setxattr("frames", "user.test", b"1")
        except OSError:
            pytest.skip("the file system has no extended attributes")
    Path(own).write_text("mine")
    before = snapshot()
    assert flow(f"frames -o {output}") == 1
    assert f"{own} is named like a result" in capsys.readouterr().err
    assert snapshot() == before
    os.remove(own)
    assert [flow(f"frames -o {output}") for _ in range(2)] == [0, 0]


def test_an_empty_output_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["flow", "frames", "-o", ""])
    assert "got an empty one" in capsys.readouterr().err


def test_kittis_layout_is_scored_by_name(flow, capsys):
    os.mkdir("images")
    os.mkdir("truth")
    for scene, (width, red) in enumerate([(12, 10), (6, 40)]):
        Image.new("RGB", (width, 8)).save(f"images/{scene}_10.png")
        Image.new("RGB", (width, 8), (red, 0, 0)).save(f"images/{scene}_11.png")
        write_kitti(f"truth/{scene}_10.png", np.full((8, width, 2), (red + 3 * scene, 0), "f"))
    assert flow("images --truth truth") == 0
    assert re.search(r"1\.000 px.*144 known pixels of 2 pairs", capsys.readouterr().out, re.DOTALL)
    assert flow("images/1_10.png images/1_11.png --truth truth") == 0
    assert "error: 3.000 px" in capsys.readouterr().out


def test_a_true_flow_is_never_taken_for_a_frame(flow, capsys):
    write_frames([0, 1])
    write_kitti("frames/0.png", np.zeros((8, 12, 2)))
    assert flow("frames --truth frames/0.png") == 1
    assert "0.png: is one of the frames too" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["damage", "size", "interrupt"])
def test_what_came_before_a_fault_is_kept(flow, fault, capsys, monkeypatch):
    write_frames(range(8))
    if fault == "damage":
        os.truncate("frames/5.png", 45)
    elif fault == "size":
        Image.new("RGB", (8, 12)).save("frames/5.png")
    else:
        estimate = Estimator._estimate

        def interrupt(self, frame, *inputs):
            if frame.path.name == "4.png":
                raise KeyboardInterrupt
            return estimate(self, frame, *inputs)

        monkeypatch.setattr(Estimator, "_estimate", interrupt)
    status = flow("frames -o f.flo -o f.png -o f.mp4")
    assert status == (130 if fault == "interrupt" else 1)
    assert fault == "interrupt" or "frames/5.png" in capsys.readouterr().err
    assert speeds("f_*.flo") == [1, 1, 1]
    assert len(list(Path().glob("f_*.png"))) == 3
    assert cv2.VideoCapture("f.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_scores_cover_the_known_pixels_of_all_pairs(flow, device, capsys):
    write_frames([0, 10, 30, 60])
    os.mkdir("truth")
    truths = [np.full((8, 12, 2), (u, 0), np.float32) for u in (11, 25, 30)]
    truths[1][:4] = UNKNOWN
    write_flo("truth/9.flo", truths[0])
    write_kitti("truth/10.png", truths[1])
    write_flo("truth/11.flo", truths[2])
    assert flow("frames --truth truth", device=device) == 0
    assert capsys.readouterr().out.splitlines() == [
        "mean end-point error: 1.400 px",
        "outlier rate (KITTI's Fl): 20.00%",
        "over 240 known pixels of 3 pairs",
    ]
    write_flo("2.flo", truths[1])  # Only the pair that starts with 2.png.
    assert flow("frames --truth 2.flo") == 0
    assert "error: 5.000 px" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frames", "expected --output"),
        ("frames/1.png -o f.png", "one frame has no flow"),
        ("one.mp4 -o f.png", "one.mp4: has one frame"),
        ("empty -o f.png", "empty: the folder has no images"),
        ("frames missing.png -o f.png", "missing.png: No such file"),
        ("frames two.mp4 -o f.png", "two.mp4: a video must be the only input"),
        ("two.mp4 -o f.mp4 --fps 5", "keeps its own frame rate"),
        ("frames -o f.txt", "f.txt: expected a folder/, or a name ending in .flo"),
        ("frames -o f.flo -o ./f.flo", "two outputs"),
        ("frames -o frames", "would become one of the frames"),
        ("frames -o frames/%d.png", "is an input"),
        ("frames/1.png frames/2.png -o new/../frames/2.png", "is an input"),
        ("two.mp4 -o link.mp4", "link.mp4 is an input"),
        ("frames -o two.mp4/f.png", "Not a directory"),
        ("frames/1.png frames/2.png -o 1.flo --truth 1.flo", "1.flo is an input"),
        ("frames --truth 1.flo", "1.flo is 3x2, but frames/1.png is 12x8"),
        ("frames --truth two.flo", "the true flows number 1, but the pairs 2"),
        ("frames --truth frames/1.png", "a picture, not KITTI's flow"),
        ("frames -o f.flo --weights 1.flo", "holds its own weights"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(flow, arguments, message, capsys):
    write_frames([0, 1, 2])
    os.mkdir("empty")
    for name, count in (("one.mp4", 1), ("two.mp4", 2)):
        write_video(name, moving_photo(count, size=(16, 16)))
    os.symlink("two.mp4", "link.mp4")
    for name in ("1.flo", "two.flo"):
        write_flo(name, np.zeros((2, 3, 2)))
    before = snapshot()
    assert flow(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("sceneops flow: ")
    assert message in line
    assert snapshot() == before


def test_a_video_needs_one_truth_for_each_pair(flow, capsys):
    write_video("in.mp4", moving_photo(3, size=(16, 16)))
    write_flo("true.flo", np.zeros((16, 16, 2)))
    assert flow("in.mp4 --truth true.flo") == 1
    assert "the true flows number 1, but the pairs 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("ReLU", "not a flow model"),
        ("Identity", "expected a flow of shape"),
        ("Ratio", "gave NaN or infinity for frames/1.png"),
    ],
)
def test_another_kind_of_model_is_refused(flow, model, message, capsys):
    write_frames([0, 1])
    assert flow("frames -o f.png", model) == 1
    assert message in capsys.readouterr().err
    assert not Path("f.png").exists()


def test_odd_names(models):
    folder, output = os.fsdecode(b"caf\xe9 1:2"), os.fsdecode(b"50%done \xe9.flo")
    write_frames([0, 3], folder)
    assert main(["flow", folder, "-o", output, "--model", str(models / "Difference.pt")]) == 0
    assert speeds(output) == [3]


def test_the_profile_names_the_stages(flow, capsys):
    write_frames([0, 1, 2])
    assert flow("frames -o f.mp4 --profile") == 0
    total, *stages = capsys.readouterr().err.splitlines()
    assert total.startswith("2 frames in ")
    assert [x.split()[0] for x in stages[:5]] == ["decode", "upload", "model", "draw", "encode"]
