"""The attention under the names of mmcv and Deformable-DETR."""

import importlib.util
import io
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sceneops.compat import deformable_detr, mmcv
from support.runner import slow

SHAPES = [(5, 7), (3, 4), (1, 2)]
WIDTH, HEADS, POINTS = 16, 4, 2


def levels(shapes, device="cpu"):
    shapes = torch.tensor(shapes, device=device)
    return shapes, shapes.prod(1).cumsum(0) - shapes.prod(1)


def oracle(value, shapes, locations, weights):
    """Samples one head of one level at a time."""
    heads = [0] * value.size(2)
    for level, rows in enumerate(value.split(shapes.prod(1).tolist(), 1)):
        for head, image in enumerate(rows.unflatten(1, shapes[level].tolist()).unbind(3)):
            grid = 2 * locations[:, :, head, level] - 1
            samples = F.grid_sample(image.permute(0, 3, 1, 2), grid, align_corners=False)
            heads[head] += torch.einsum("bdqp,bqp->bqd", samples, weights[:, :, head, level])
    return torch.cat(heads, 2)


def operands(device):
    """A batch of three, which the originals refuse with an `im2col_step` of two."""
    sizes = (3, 49, HEADS, 4), (3, 6, HEADS, 3, POINTS, 2), (3, 6, HEADS, 3, POINTS)
    return [torch.rand(x, dtype=torch.float64, device=device, requires_grad=True) for x in sizes]


def layer_inputs(shapes=SHAPES, batch=2, queries=6, columns=2, device="cpu"):
    """In the order of `MSDeformAttn.forward`."""
    rows = sum(height * width for height, width in shapes)
    query, features = (torch.randn(batch, x, WIDTH, device=device) for x in (queries, rows))
    references = torch.rand(batch, queries, len(shapes), columns, device=device)
    is_padding = torch.rand(batch, rows, device=device) < 0.2
    return query, references, features, *levels(shapes, device), is_padding


def trained(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    return layer.eval()


def detr_layer():
    return trained(deformable_detr.MSDeformAttn(WIDTH, 3, HEADS, POINTS))


class MmcvLayer(nn.Module):
    """mmcv's layer, called as mmdetection calls it, behind `MSDeformAttn`'s arguments."""

    def __init__(self):
        super().__init__()
        options = WIDTH, HEADS, 3, POINTS
        self.layer = trained(mmcv.MultiScaleDeformableAttention(*options, batch_first=True))

    def forward(self, query, references, features, shapes, starts, is_padding):
        return self.layer(
            query=query,
            value=features,
            key_padding_mask=is_padding,
            reference_points=references,
            spatial_shapes=shapes,
            level_start_index=starts,
            valid_ratios=None,
        )


@pytest.fixture(scope="module")
def their_layer():
    """mmcv's own class. On the CPU it needs none of mmcv's compiled code."""
    file = Path(pytest.importorskip("mmcv").__file__).parent / "ops/multi_scale_deform_attn.py"
    spec = importlib.util.spec_from_file_location("mmcv.ops.multi_scale_deform_attn", file)
    module = importlib.util.module_from_spec(spec)
    with mock.patch("mmcv.utils.ext_loader.load_ext"):
        spec.loader.exec_module(module)
    return module.MultiScaleDeformableAttention


@pytest.mark.parametrize(
    "function",
    [
        deformable_detr.ms_deform_attn_forward,
        deformable_detr.MSDeformAttnFunction.apply,
        mmcv.MultiScaleDeformableAttnFunction.apply,
        lambda v, s, _, x, w, step: deformable_detr.ms_deform_attn_core_pytorch(v, s, x, w),
        lambda v, s, _, x, w, step: mmcv.multi_scale_deformable_attn_pytorch(v, s.tolist(), x, w),
    ],
)
def test_functions_and_their_gradients(function, device):
    value, locations, weights = tensors = operands(device)
    shapes, starts = levels(SHAPES, device)
    result = function(value, shapes, starts, locations, weights, 2)
    expected = oracle(value, shapes, locations, weights)
    torch.testing.assert_close(result, expected)
    grad = torch.randn_like(result)
    torch.testing.assert_close(*(torch.autograd.grad(x, tensors, grad) for x in (result, expected)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_extensions_backward(mode, device):
    value, locations, weights = tensors = operands(device)
    shapes, starts = levels(SHAPES, device)
    result = oracle(value, shapes, locations, weights)
    grad, backward = torch.randn_like(result), deformable_detr.ms_deform_attn_backward
    with mode():
        gradients = backward(value, shapes, starts, locations, weights, grad, 2)
    torch.testing.assert_close(gradients, list(torch.autograd.grad(result, tensors, grad)))


@pytest.mark.parametrize("columns", [2, 4])
def test_both_layers_give_what_transformers_layer_gives(columns, device):
    source = pytest.importorskip("transformers.models.deformable_detr.modeling_deformable_detr")
    config = mock.Mock(d_model=WIDTH, num_feature_levels=3)
    theirs = trained(source.DeformableDetrMultiscaleDeformableAttention(config, HEADS, POINTS))
    first, second = detr_layer(), MmcvLayer()
    for layer in first, second.layer:
        layer.load_state_dict(theirs.state_dict())
    arguments = layer_inputs(columns=columns, device=device)
    query, references, features, shapes, starts, is_padding = arguments
    expected, _ = theirs.to(device)(
        query, ~is_padding, features, None, None, references, shapes, SHAPES, starts
    )
    torch.testing.assert_close(first.to(device)(*arguments), expected)
    torch.testing.assert_close(second.to(device)(*arguments), expected + query)


def test_the_first_weights():
    layer = deformable_detr.MSDeformAttn(16, n_levels=3, n_heads=8, n_points=2)
    ring = [[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1]]
    expected = [[[[x, y], [2.0 * x, 2.0 * y]]] * 3 for x, y in ring]
    torch.testing.assert_close(layer.sampling_offsets.bias.view(8, 3, 2, 2), torch.tensor(expected))
    nonzero = {name for name, parameter in layer.named_parameters() if parameter.any()}
    assert nonzero == {"sampling_offsets.bias", "value_proj.weight", "output_proj.weight"}


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "value_proj_ratio": 0.5}])
@pytest.mark.parametrize("columns", [2, 4])
def test_a_seed_gives_mmcvs_weights_dropout_and_gradients(their_layer, options, columns):
    query, references, features, shapes, starts, is_padding = layer_inputs(columns=columns)
    if not options:
        query, features = query.transpose(0, 1), features.transpose(0, 1)
    sides = []
    for cls in mmcv.MultiScaleDeformableAttention, their_layer:
        torch.manual_seed(0)
        layer = cls(WIDTH, HEADS, 3, POINTS, **options)
        first = {name: x.clone() for name, x in layer.state_dict().items()}
        trained(layer).train()
        arguments = query.cos(), is_padding, references, shapes, starts
        result = layer(query, None, features, query.sin(), *arguments, attn_mask=None)
        result.sum().backward()
        sides.append((list(first), first, result, [x.grad for x in layer.parameters()]))
    assert sides[0][0] == sides[1][0]
    torch.testing.assert_close(sides[0][1], sides[1][1], atol=0, rtol=0)
    torch.testing.assert_close(sides[0][2:], sides[1][2:], atol=1e-4, rtol=1e-4)


def test_mmcvs_defaults_are_self_attention_with_the_sequence_first():
    layer = trained(mmcv.MultiScaleDeformableAttention(WIDTH, HEADS, 3, POINTS))
    plain = detr_layer()
    plain.load_state_dict(layer.state_dict())
    query, references, _, shapes, starts, _ = layer_inputs(queries=49)
    expected = plain(query + 1, references, query, shapes, starts).transpose(0, 1)
    query = query.transpose(0, 1)
    options = {"reference_points": references, "spatial_shapes": shapes, "query_pos": torch.ones(1)}
    torch.testing.assert_close(layer(query, **options), expected + query)
    torch.testing.assert_close(layer(query, residual=2 * query, **options), expected + 2 * query)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_half_layer_keeps_positions_in_float32(autocast, device):
    """On this map, bfloat16 positions would be up to two pixels off."""
    layer = deformable_detr.MSDeformAttn(WIDTH, 1, HEADS, POINTS).to(device)
    query, references, features, *rest = layer_inputs([(2, 1000)], device=device)
    expected = layer(query, references, features, *rest)
    if not autocast:
        layer, query, features = layer.bfloat16(), query.bfloat16(), features.bfloat16()
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        result = layer(query, references, features, *rest)
    assert result.dtype == torch.bfloat16
    torch.testing.assert_close(result.float(), expected, atol=0.03, rtol=0)


def reloaded(module, save, load):
    save(module, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


def traced(layer, example):
    return reloaded(torch.jit.trace(layer, example), torch.jit.save, torch.jit.load)


def scripted(layer, _):
    return reloaded(torch.jit.script(layer), torch.jit.save, torch.jit.load)


def exported(layer, example):
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.export.export(layer, example, dynamic_shapes=(*[free] * 3, None, None, free))
    return reloaded(program, torch.export.save, torch.export.load).module()


def compiled(layer, _):
    return torch.compile(layer, fullgraph=True, backend="aot_eager")


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    ("build", "save"),
    [
        (detr_layer, traced),
        (detr_layer, scripted),
        pytest.param(detr_layer, compiled, marks=slow),
        (MmcvLayer, traced),
        pytest.param(MmcvLayer, exported, marks=slow),
    ],
)
def test_a_saved_layer_takes_other_sizes(build, save, device):
    layer = build().to(device)
    saved = save(layer, layer_inputs(device=device))
    other = layer_inputs([(9, 4), (4, 3), (2, 2)], batch=3, queries=5, device=device)
    torch.testing.assert_close(saved(*other), layer(*other))


@slow
def test_a_caller_of_apply_is_scripted_and_runs_from_cpp(runner):
    class Caller(nn.Module):
        def forward(self, value, shapes, starts, locations, weights):
            function = mmcv.MultiScaleDeformableAttnFunction
            return function.apply(value, shapes, starts, locations, weights, 64)

    value, locations, weights = (x.detach() for x in operands("cpu"))
    shapes, starts = levels(SHAPES)
    (result,) = runner(torch.jit.script(Caller()), value, shapes, starts, locations, weights)
    torch.testing.assert_close(torch.from_numpy(result), oracle(value, shapes, locations, weights))


def test_bad_arguments():
    with pytest.raises(ValueError, match="10 channels cannot be divided among 4 heads"):
        deformable_detr.MSDeformAttn(10, n_heads=4)
    with pytest.raises(ValueError, match="must be positive"):
        mmcv.MultiScaleDeformableAttention(num_heads=0)
    with pytest.raises(TypeError, match="needs reference_points and spatial_shapes"):
        mmcv.MultiScaleDeformableAttention()(torch.zeros(1, 1, 256))
    with pytest.raises(ValueError, match=r"reference_points must have .*, but got \[2, 6, 3, 3\]"):
        detr_layer()(*layer_inputs(columns=3))
    query, references, features, shapes, starts, _ = layer_inputs()
    with pytest.raises(ValueError, match="starts"):
        detr_layer()(query, references, features, shapes, starts + 1)
    with pytest.raises(ValueError, match="deformable_attention"):
        detr_layer()(query, references, features[:, 1:], shapes, starts)
