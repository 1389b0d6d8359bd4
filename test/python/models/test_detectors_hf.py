"""Detectors from transformers, against that library's own processors and post-processing."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from sceneops.models.detectors.hf_loading import MODEL_TYPES, load_detector
from sceneops.models.detectors.processor import Processor, resize_in_floats, resized_size

import sceneops
from sceneops import jit
from sceneops.cli import main
from sceneops.export import export_model, open_model, read_record
from support import detectors, hf
from support.hf import transformers
from support.runner import slow

DETR = "facebook/detr-resnet-50"
# No tiny processor resizes it. A GPU would move a few pixels by a level, and so the scores.
UNRESIZED = 96, 96


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))


def frame(height, width):
    return (255 * detectors.photo(height, width)).byte().permute(1, 2, 0).contiguous().numpy()


def assert_same(results, network, processor, frames):
    expected = [hf.detect(network, processor, x) for x in frames]
    detectors.assert_padded_detections(results, expected)


def assert_finds(results, expected, pixels, points):
    """Each of transformers' confident detections is there, and nothing else is as confident."""
    boxes, scores, labels, _ = (torch.as_tensor(x).cpu()[0] for x in results)
    assert (scores > 0.7).sum() == len(expected["scores"])
    errors, rows = torch.cdist(expected["boxes"], boxes, p=torch.inf).min(1)
    assert errors.max() < pixels
    assert labels[rows].equal(expected["labels"])
    assert (scores[rows] - expected["scores"]).abs().max() < points


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("precision", ["float32", pytest.param("half", marks=slow)])
def test_detr_finds_the_cat_the_person_and_the_cup_from_cpp(runner, device, precision):
    photos = pytest.importorskip("skimage.data")
    hf.skip_unless_downloaded(DETR)
    words = ["--precision", precision, "--device", device]
    assert main(["export", f"hf:{DETR}", "detr.pt", *words]) == 0

    names = read_record("detr.pt")["classes"]
    network = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    for photo, thing in (("chelsea", "cat"), ("astronaut", "person"), ("coffee", "cup")):
        pixels = getattr(photos, photo)()
        results = runner("detr.pt", pixels[None], "--device", device)
        _, scores, labels, _ = results
        assert thing in [names[label] for label in labels[scores > 0.9]]
        assert_finds(results, hf.detect(network, processor, pixels, 0.7), pixels=1, points=0.01)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_each_family_gives_transformers_detections(kind):
    network, processor = hf.save_tiny(kind, "tiny")
    model = load_detector("tiny")
    frames = np.stack([frame(333, 200), frame(333, 200)[::-1]])
    with torch.no_grad():
        assert_same(model(torch.from_numpy(frames)), network, processor, frames)
    assert model.CLASSES == hf.CLASSES


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize(
    "kind",
    [x if x == "yolos" else pytest.param(x, marks=slow) for x in MODEL_TYPES],
)
def test_a_file_takes_any_size_and_batch(kind, device, capfd):
    network, processor = hf.save_tiny(kind, "my model")
    capfd.readouterr()
    assert main(["export", "hf:my model", "a.pt", "--device", device, "--quiet"]) == 0
    assert capfd.readouterr() == ("Wrote a.pt\n", "")

    predictor = sceneops.Predictor("a.pt")  # Whatever the device that it was written on.
    for size, count in ((120, 160), 1), ((333, 200), 3), ((70, 600), 1), ((96, 96), 2):
        frames = np.stack([np.roll(frame(*size), 30 * i, 1) for i in range(count)])
        assert_same(predictor.run(frames), network, processor, frames)


@slow
@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("kind", ["deformable_detr", "rt_detr", "d_fine"])
def test_deformable_attention_is_our_operator_and_runs_from_cpp(kind, runner, device):
    network, processor = hf.save_tiny(kind, "tiny")
    export_model("hf:tiny", "a.pt", device=device)
    graph = str(jit.load("a.pt").inlined_graph)
    assert "deformable_attention" in graph
    assert "grid_sampler" not in graph
    results = runner("a.pt", frame(*UNRESIZED)[None], "--device", device)
    assert_same(map(torch.from_numpy, results), network, processor, [frame(*UNRESIZED)])


@slow
@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("kind", ["detr", "deformable_detr"])
def test_a_package_takes_its_one_size(kind, runner, device):
    network, processor = hf.save_tiny(kind, "tiny")
    export_model("hf:tiny", "a.pt2", size=UNRESIZED, device=device)
    results = runner("a.pt2", frame(*UNRESIZED)[None], "--device", device)
    assert_same(map(torch.from_numpy, results), network, processor, [frame(*UNRESIZED)])
    assert read_record("a.pt2")["classes"] == hf.CLASSES


@pytest.mark.parametrize("kind", MODEL_TYPES)
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=slow), pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_half_is_close_and_a_gpu_replays_one_graph(kind, device):
    network, processor = hf.save_tiny(kind, "tiny")
    predictor, _ = open_model("hf:tiny", device=device, precision="half", results_on_host=True)
    pixels = frame(333, 200)
    for _ in range(5):
        boxes, scores, _, _ = predictor.run(pixels[None])
    # Rounding may choose a few other queries.
    expected = hf.detect(network, processor, pixels)
    assert torch.cdist(expected["boxes"], boxes[0], p=torch.inf).min(1).values.median() < 1
    assert (expected["scores"].sort(descending=True).values - scores[0]).abs().median() < 0.01
    statistics = predictor.statistics()
    assert device == "cpu" or (statistics.graphs, statistics.plain_because) == (1, "")


@pytest.mark.parametrize("kind", ["detr", "rt_detr"])
@slow
def test_a_padded_image_gets_its_mask(kind):
    options = {"size": {"max_height": 96, "max_width": 128}, "do_pad": True}
    options["pad_size"] = {"height": 96, "width": 128}
    network, processor = hf.save_tiny(kind, "tiny", processor=options)
    predictor, _ = open_model("hf:tiny")
    for pixels in frame(300, 130), frame(60, 200):
        assert_same(predictor.run(pixels[None]), network, processor, [pixels])


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("Detr", {"shortest_edge": 800, "longest_edge": 1333}),
        ("Detr", {"shortest_edge": 800, "longest_edge": 800}),
        ("Detr", {"max_height": 480, "max_width": 641}),
        ("Yolos", {"shortest_edge": 512, "longest_edge": 1333}),
    ],
)
def test_sizes_round_as_in_transformers(name, size):
    theirs = getattr(transformers, f"{name}ImageProcessor")(size=size)
    ours, scripted = Processor(theirs), jit.script(resized_size)
    draw = random.Random(0).randint
    sizes = [(draw(200, 4000), draw(200, 4000)) for _ in range(100)]
    sizes += [(800, 1333), (800, 1334), (1334, 800), (1080, 1920), (2665, 5330), (512, 700)]
    sizes += [(400, width) for width in range(1325, 1340)] + [(x, 400) for x in range(1325, 1340)]
    for height, width in sizes:
        # With no channels there is nothing to resize.
        expected = theirs.resize(torch.zeros(0, 1, height, width), theirs.size).shape[2:]
        assert scripted(height, width, ours.rule, ours.bounds) == list(expected), (height, width)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resample": 3, "image_mean": 0.5, "image_std": 0.25},
        {"do_resize": False, "do_normalize": False},
        {"do_rescale": False, "size": {"height": 50, "width": 700}},
    ],
)
def test_pixel_values_are_those_of_transformers(options):
    theirs = transformers.DetrImageProcessor(**options)
    pixels = torch.randint(256, (1, 3, 1901, 1000), dtype=torch.uint8)
    expected = theirs(pixels, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(Processor(theirs)(pixels)[0], expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(31, 20), (130, 171), (517, 799)])
def test_a_gpus_resizing_is_within_a_level_of_the_cpus(mode, size, device):
    pixels = torch.randint(256, (2, 3, 300, 451), dtype=torch.uint8)
    expected = torch.nn.functional.interpolate(pixels, size, mode=mode, antialias=True)
    errors = (resize_in_floats(pixels.to(device), list(size), mode).cpu() - expected).abs()
    assert errors.max() <= {"bilinear": 1, "bicubic": 2}[mode]  # Bicubic weights can exceed 1.
    assert (errors > 0).float().mean() < 0.02


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config", {"model_type": "owlv2"}, "expected a model of type .*, got 'owlv2'"),
        ("config", {"num_hidden_layers": 3}, r"it has no weights that fit \S+ and \d+ more"),
        ("config", {"id2label": {"0": "cat"}}, "it has no weights that fit class_labels"),
        ("preprocessor_config", {"resample": 0}, "resized by filter 0"),
        ("preprocessor_config", {"image_processor_type": "ViTImageProcessor"}, "is a ViTImage"),
        ("preprocessor_config", None, "Can't load image processor"),
    ],
)
def test_what_cannot_be_served_exactly_is_refused_in_one_line(file, changes, message, capfd):
    hf.save_tiny("yolos", "tiny")
    path = Path("tiny", f"{file}.json")
    if changes is None:
        path.unlink()
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    capfd.readouterr()
    with pytest.raises((ValueError, OSError), match=f"^tiny: cannot be served: .*{message}.*$"):
        export_model("hf:tiny", "a.pt", progress=False)
    assert (capfd.readouterr().err, Path("a.pt").exists()) == ("", False)


def test_a_folders_own_code_is_not_run():
    hf.save_tiny("yolos", "tiny")
    Path("tiny/own.py").write_text("open('ran', 'w')")
    classes = "AutoConfig", "AutoModelForObjectDetection", "AutoImageProcessor"
    for path in Path("tiny").glob("*config.json"):
        own = {"auto_map": dict.fromkeys(classes, "own.Model")}
        path.write_text(json.dumps(json.loads(path.read_text()) | own))
    assert type(load_detector("tiny").network) is transformers.YolosForObjectDetection
    assert not Path("ran").exists()


@slow
def test_a_changed_folder_is_exported_again():
    for names in ("abcde", "vwxyz"):
        hf.save_tiny("yolos", "tiny", model={"id2label": dict(enumerate(names))})
        assert open_model("hf:tiny")[1]["classes"] == list(names)


def test_a_file_of_names_replaces_the_models_own(capsys):
    hf.save_tiny("yolos", "tiny")
    words = ["export", "hf:tiny", "a.pt", "--classes", "names.txt", "--quiet"]
    Path("names.txt").write_text("a\r\nb c\r\nd\r\né\r\nf\r\n\r\n", "utf-8-sig")
    assert main(words) == 0
    assert read_record("a.pt")["classes"] == ["a", "b c", "d", "é", "f"]
    Path("names.txt").write_text("a")
    assert main(words) == 1
    assert "expected 5 class names, one for each label from 0, got 1" in capsys.readouterr().err


def test_a_missing_folder_is_not_sought_on_the_hub(capsys):
    assert main(["export", "hf:./absent/folder", "a.pt"]) == 1
    assert capsys.readouterr().err == "sceneops export: ./absent/folder: no such folder\n"
