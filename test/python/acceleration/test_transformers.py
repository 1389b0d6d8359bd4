"""`accelerate` on the models of transformers, against the same models without it."""

import copy
import functools
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only

import sceneops
from acceleration.tiny_models import KINDS, build, inputs, predict
from acceleration.watching import watch
from support.hf import transformers
from support.runner import slow

ONE_FOR_EACH_FORM = "deformable_detr", "rt_detr_v2", "d_fine", "mask2former"
slow_on_the_cpu = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=slow), pytest.param("cuda", marks=pytest.mark.cuda)]
)


def attention_layers(model):
    return [layer for layer in model.modules() if hasattr(layer, "sampling_offsets")]


def assert_runs_ours(model, given, expected):
    result, operators = watch(predict, model, given)
    assert operators.count("deformable_attention") == len(attention_layers(model))
    assert operators.count("grid_sampler") == 0
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)


def test_no_model_with_this_attention_is_missed():
    signs = re.compile(rb"sampling_locations|DeformableAtt|deformable_att|ms_deform")
    files = Path(transformers.__file__).parent.glob("models/**/modeling_*.py")
    found = {x.parent.name: text for x in files if signs.search(text := x.read_bytes())}
    tested = {kind.replace("-", "_") for kind in KINDS}
    assert tested <= found.keys()
    # A family of a later release is covered if it samples only in the module that most share.
    for name in found.keys() - tested:
        parts = re.split(rb"\n(?=class |def )", found[name])
        samplers = [part.split(b"(")[0] for part in parts if b"grid_sample(" in part]
        assert samplers == [b"class MultiScaleDeformableAttention"], name


@pytest.mark.usefixtures("no_tf32", "no_grad")
@pytest.mark.parametrize("kind", KINDS)
def test_each_family_gives_the_same_result_from_our_operator(kind, device):
    model, given = build(kind).to(device), inputs(kind, device)
    expected, before = watch(predict, model, given)
    report = sceneops.accelerate(model)
    assert before.count("grid_sampler") > 0
    assert not report.skipped
    ours = list(report.replaced.values()).count("deformable_attention")
    assert ours == len(attention_layers(model))
    assert_runs_ours(model, given, expected)


@pytest.mark.usefixtures("no_tf32", "no_grad")
@pytest.mark.parametrize("kind", ["d_fine", "rt_detr_v2"])
def test_the_discrete_method(kind, device):
    model, given = build(kind, decoder_method="discrete").to(device), inputs(kind, device)
    expected = predict(model, given)
    sceneops.accelerate(model)
    assert_runs_ours(model, given, expected)


@pytest.mark.usefixtures("no_grad")
def test_padding_is_still_masked():
    model, given = build("deformable_detr"), inputs("deformable_detr")
    given["pixel_mask"] = torch.ones(2, 96, 96, dtype=torch.long)
    given["pixel_mask"][1, 50:] = 0
    expected = predict(model, given)
    sceneops.accelerate(model)
    assert_runs_ours(model, given, expected)


@pytest.mark.parametrize("kind", ONE_FOR_EACH_FORM)
@slow_on_the_cpu
def test_training_gives_the_same_gradients(kind, device):
    theirs, given = build(kind).to(device, torch.float64).train(), inputs(kind, device)
    given["pixel_values"] = given["pixel_values"].double()
    ours = copy.deepcopy(theirs)
    sceneops.accelerate(ours)
    for model in theirs, ours:
        torch.manual_seed(0)
        predict(model, given).square().mean().backward()
    assert attention_layers(ours)[-1].sampling_offsets.weight.grad.any()
    gradients = ({k: x.grad for k, x in model.named_parameters()} for model in (ours, theirs))
    torch.testing.assert_close(*gradients)


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ONE_FOR_EACH_FORM)
@slow_on_the_cpu
def test_half_types_are_close_to_float32(kind, autocast, device):
    """Each layer is compared on the inputs that it got, since a whole model magnifies rounding."""
    dtype = torch.float16 if device == "cuda" else torch.bfloat16
    theirs, given = build(kind).to(device), inputs(kind, device)
    ours = copy.deepcopy(theirs)
    if not autocast:
        ours.to(dtype)
        given["pixel_values"] = given["pixel_values"].to(dtype)
    sceneops.accelerate(ours)
    errors = []

    def compare(original, _, args, kwargs, result):
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.float() if x.is_floating_point() else x, (args, kwargs)
        )
        with torch.autocast(device, enabled=False):
            expected = original(*args, **kwargs)[0]
        errors.append((result[0] - expected).norm() / expected.norm())

    for layer, original in zip(attention_layers(ours), attention_layers(theirs), strict=True):
        layer.register_forward_hook(functools.partial(compare, original), with_kwargs=True)
    with torch.autocast(device, dtype, enabled=autocast):
        assert predict(ours, given).isfinite().all()
    assert max(errors) < 8 * torch.finfo(dtype).eps


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("kind", [*ONE_FOR_EACH_FORM, "grounding-dino"])
def test_no_layer_reads_a_tensor_on_the_host(kind):
    """On a GPU that would wait."""
    model, calls = build(kind), []
    sceneops.accelerate(model)
    layer = attention_layers(model)[-1]
    with layer.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        predict(model, inputs(kind))
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), calls[0])
    assert layer.to("meta")(*args, **kwargs)[0].is_meta


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("kind", ONE_FOR_EACH_FORM)
def test_only_this_models_calls_change(kind):
    model, given, seen = build(kind), inputs(kind), []
    other, source = copy.deepcopy(model), sys.modules[type(model).__module__]
    names, parts = dict(vars(source)), [*model.modules(), *model.parameters(), *model.buffers()]
    state = copy.deepcopy(model.state_dict())
    for module in attention_layers(model)[0].modules():
        module.register_forward_hook(lambda module, *_: seen.append(module))
    expected = predict(model, given)

    assert sceneops.accelerate(model).replaced
    assert str(sceneops.accelerate(model)) == "Replaced nothing"
    assert [*map(id, parts)] == [
        *map(id, (*model.modules(), *model.parameters(), *model.buffers()))
    ]
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert repr(model) == repr(other)
    assert all(vars(source)[name] is value for name, value in names.items())
    assert watch(predict, other, given)[1].count("sceneops") == 0
    assert_runs_ours(model, given, expected)
    assert seen == 2 * seen[: len(seen) // 2]


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("kind", ["deformable_detr", "d_fine"])
def test_copies_are_accelerated_and_have_their_own_weights(kind):
    model, given = build(kind), inputs(kind)
    sceneops.accelerate(model)
    torch.save(model, file := io.BytesIO())
    copies = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    expected = predict(model, given)
    attention_layers(model)[0].sampling_offsets.weight.zero_()
    for each in copies:
        assert str(sceneops.accelerate(each)) == "Replaced nothing"
        assert_runs_ours(each, given, expected)


@slow
def test_a_pickle_opens_in_a_new_process(tmp_path):
    models = {kind: build(kind) for kind in ONE_FOR_EACH_FORM}
    sceneops.accelerate(torch.nn.ModuleDict(models))
    torch.save([(x, inputs(kind)) for kind, x in models.items()], tmp_path / "models.pt")
    program = """if True:
        import torch
        for model, given in torch.load("models.pt", weights_only=False):
            with torch.profiler.profile() as profile:
                model(**given)
            assert any("deformable_attention" in event.name for event in profile.events())
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.usefixtures("no_grad")
@slow
def test_save_pretrained_writes_an_ordinary_model(tmp_path):
    model, given = build("d_fine"), inputs("d_fine")
    sceneops.accelerate(model)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path)
    assert_runs_ours(model, given, predict(loaded, given))


@pytest.mark.usefixtures("no_grad", "fresh_compiler")
@pytest.mark.parametrize("kind", ONE_FOR_EACH_FORM)
@slow
def test_a_layer_compiles_whole_and_exports(kind):
    model, calls = build(kind), []
    sceneops.accelerate(model)
    layer = attention_layers(model)[-1]
    with layer.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        predict(model, inputs(kind))
    args, kwargs, expected = calls[0]
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*args, **kwargs), expected)
    program = torch.export.export(layer, args, kwargs)
    assert "sceneops" in str(program.graph)
    torch.testing.assert_close(program.module()(*args, **kwargs), expected)


@pytest.mark.parametrize(
    ("kind", "owner", "name"),
    [
        ("deformable_detr", lambda layer: layer.attn, "forward"),
        ("deformable_detr", lambda layer: type(layer.attn), "forward"),
        ("d_fine", lambda layer: layer, "ms_deformable_attn_core"),
        ("rt_detr_v2", type, "forward"),
        ("mask2former", lambda x: sys.modules[x.__module__], "multi_scale_deformable_attention"),
    ],
)
@pytest.mark.usefixtures("no_grad")
def test_a_patch_is_kept_and_reported(kind, owner, name, monkeypatch):
    model, calls = build(kind), []
    patched = owner(attention_layers(model)[0])
    original = getattr(patched, name)

    @functools.wraps(original)
    def patch(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    monkeypatch.setattr(patched, name, patch)
    report = sceneops.accelerate(model)
    predict(model, inputs(kind))
    assert len(calls) == len(report.skipped) == len(attention_layers(model)) - len(report.replaced)
    assert f": {name} is patched" in str(report)
