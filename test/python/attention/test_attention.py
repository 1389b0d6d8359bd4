"""Deformable attention against `grid_sample` and transformers, and on bad input."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import sceneops
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.running import deterministic_algorithms, output_and_gradients, with_threads
from support.tensors import DTYPES, dtype_name


def oracle(value, shapes, locations, weights, points):
    batch, _, heads, channels = value.shape
    levels = value.split([h * w for h, w in shapes], dim=1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).split(points, dim=2)
    samples = [
        F.grid_sample(
            level.permute(0, 2, 3, 1).reshape(batch * heads, channels, *shape),
            grid,
            align_corners=False,
        )
        for level, shape, grid in zip(levels, shapes, grids, strict=True)
    ]
    samples = torch.cat(samples, dim=3).unflatten(0, (batch, heads))
    return torch.einsum("bmdqp,bqmp->bqmd", samples, weights).flatten(2)


def inputs_for(shapes, points, queries, heads, channels, batch=2):
    """Locations are odd multiples of 1/128: exact in half types, and never on a pixel's centre."""
    pixels = sum(h * w for h, w in shapes)
    size = batch, pixels if queries is None else queries, heads, sum(points)
    locations = (2 * torch.randint(-12, 76, (*size, 2)) + 1) / 128
    return torch.randn(batch, pixels, heads, channels), locations, torch.rand(size)


def check(shapes, points, inputs, device, dtypes, given_shapes=None):
    inputs = [x.to(dtype) for x, dtype in zip(inputs, dtypes, strict=True)]
    grad = torch.randn(*inputs[2].shape[:2], inputs[0][0, 0].numel()).to(dtypes[0])
    given_shapes = shapes if given_shapes is None else given_shapes
    actual = output_and_gradients(
        lambda v, x, w: sceneops.deformable_attention(v, given_shapes, x, w, points),
        [x.to(device) for x in inputs],
        grad.to(device),
    )
    assert [x.dtype for x in actual] == [dtypes[0], *dtypes]
    expected = output_and_gradients(
        lambda v, x, w: oracle(v, shapes, x, w, points), [x.double() for x in inputs], grad.double()
    )
    assert_all(assert_near, actual, expected)
    return actual


def test_two_levels_by_hand(device):
    value = torch.tensor([1.0, 2, 3, 4, 5, 6, 10, 20], device=device).view(1, 8, 1, 1)
    locations = value.new_tensor([0.5, 0.5, 0, 0, 0.5, 0.5, 1, 0.5]).view(1, 1, 1, 2, 2, 2)
    weights = value.new_tensor([0.4, 0.2, 0.3, 0.1]).view(1, 1, 1, 2, 2)
    result, grad = output_and_gradients(
        lambda v: sceneops.deformable_attention(v, [(2, 3), (1, 2)], locations, weights),
        [value],
        value.new_ones(1, 1, 1),
    )
    assert result.item() == pytest.approx(6.95)
    assert grad.flatten().tolist() == pytest.approx([0.05, 0.2, 0, 0, 0.2, 0, 0.15, 0.2])


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(32))
def test_values_and_gradients(seed, device):
    draw, dtype = random.Random(seed), DTYPES[seed % len(DTYPES)]
    shapes = [(draw.randint(1, 11), draw.randint(1, 13)) for _ in range(draw.randint(1, 4))]
    points = [draw.randint(1, 6) for _ in shapes]
    channels = [1, 5, 16, 32, 32, 48, 64, 264][seed // len(DTYPES)]
    queries = draw.choice([None, None, 1, 7, 131])
    wide = torch.promote_types(dtype, torch.float32)
    given = draw.choice([shapes, torch.tensor(shapes).int(), torch.tensor(shapes, device=device)])
    inputs = inputs_for(shapes, points, queries, draw.randint(1, 4), channels)
    check(shapes, points, inputs, device, [dtype, *draw.choices([dtype, wide], k=2)], given)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=dtype_name)
@pytest.mark.parametrize(
    ("shapes", "queries", "heads"),
    [([(70, 60), (3, 5)], 40, 2), ([(7, 9), (2, 3)], 1500, 3), ([(45, 41), (23, 21)], None, 8)],
    ids=["few queries", "many queries", "encoder"],
)
def test_larger_maps_and_more_queries(shapes, queries, heads, dtype, device):
    inputs = inputs_for(shapes, [4, 2], queries, heads, 8)
    check(shapes, [4, 2], inputs, device, [dtype, torch.float32, dtype])


@pytest.mark.kernels
def test_all_queries_look_at_one_spot(device):
    """On a GPU, seven blocks own the pixels of each head, so one gets those of both rows."""
    shapes, points = [(5, 7)], [4]
    value, locations, weights = inputs_for(shapes, points, 1280, 32, 4)
    # With these numbers, the sums are exact in any order.
    locations, weights = torch.full_like(locations, 7 / 16), (4 * weights).round()
    grad = torch.randint(-2, 3, (2, 1280, 128)).float()
    samples = locations.to(device), weights.to(device)
    _, actual = output_and_gradients(
        lambda v: sceneops.deformable_attention(v, shapes, *samples, points),
        [value.to(device)],
        grad.to(device),
    )
    _, expected = output_and_gradients(
        lambda v: oracle(v, shapes, locations, weights, points), [value], grad
    )
    assert_exact(actual, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=dtype_name)
def test_deterministic_gradients_repeat(dtype, device):
    shapes, points = [(9, 40), (3, 2)], [4, 5]
    inputs = inputs_for(shapes, points, None, 2, 8)

    def run():
        torch.manual_seed(0)
        return check(shapes, points, inputs, device, [dtype, torch.float32, torch.float32])

    run()
    with deterministic_algorithms():
        assert_identical(with_threads(1, run), with_threads(3, run))


@pytest.mark.parametrize("method", ["default", "discrete"])
def test_it_equals_transformers(method, device):
    peer = pytest.importorskip("transformers.models.d_fine.modeling_d_fine")
    shapes, points = [(6, 5), (3, 4), (1, 1)], [3, 6, 3]
    inputs = [x.to(device) for x in inputs_for(shapes, points, 9, 2, 8)]
    grad = torch.randn(2, 9, 16, device=device)
    ours = output_and_gradients(
        lambda v, w: sceneops.deformable_attention(
            v, shapes, inputs[1], w, points, discrete=method == "discrete"
        ),
        inputs[::2],
        grad,
    )
    theirs = output_and_gradients(
        lambda v, w: peer.multi_scale_deformable_attention_v2(
            v, shapes, inputs[1], w, points, method
        ),
        inputs[::2],
        grad,
    )
    assert_all(assert_near, ours, theirs)


@pytest.mark.kernels
def test_samples_that_lie_nowhere_add_nothing(device):
    value = torch.tensor([math.nan, 2, 3, 4], device=device).view(1, 4, 1, 1)
    places = [math.nan, math.inf, -math.inf, 1e30, -0.2, 1.2, 0.875]
    locations = value.new_tensor([[x, 0.5] for x in places + places]).view(1, 1, 1, 2, 7, 2)
    weights = value.new_tensor([math.inf] * 6 + [1]).repeat(2).view(1, 1, 1, 2, 7)
    result, *grads = output_and_gradients(
        lambda v, x, w: sceneops.deformable_attention(v, [(1, 4), (0, 3)], x, w),
        [value, locations, weights],
        value.new_ones(1, 1, 1),
    )
    assert_exact(result, [[[4]]])
    assert_exact(grads[0].flatten(), [0, 0, 0, 1])
    assert grads[1].count_nonzero() == grads[1][0, 0, 0, 0, 6].count_nonzero()
    assert_exact(grads[2].flatten(), [0] * 6 + [4] + [0] * 7)


@pytest.mark.parametrize("empty", ["batch", "queries", "heads", "channels", "points", "pixels"])
def test_an_empty_axis_gives_zeros(empty, device):
    sizes = {"queries": 3, "heads": 2, "channels": 4, "batch": 2}
    shapes, points = [(2, 0 if empty == "pixels" else 3)], [0 if empty == "points" else 2]
    inputs = inputs_for(shapes, points, **{k: 0 if k == empty else n for k, n in sizes.items()})
    leaves = [x.to(device).requires_grad_() for x in inputs]
    result = sceneops.deformable_attention(leaves[0], shapes, *leaves[1:], points)
    result.sum().backward()
    assert all(x.count_nonzero() == 0 for x in (result, *(x.grad for x in leaves)))


def test_levels_that_disagree_with_the_values_raise(device):
    value, locations, weights = (
        x.to(device) for x in inputs_for([(2, 3), (1, 2)], [1, 1], 3, 1, 4)
    )
    shapes, starts = (torch.tensor(x, device=device) for x in ([[2, 3], [1, 2]], [0, 6]))

    def run(value=value, shapes=shapes):
        return sceneops.deformable_attention(value, shapes, locations, weights, [1, 1], starts)

    assert_identical([run()], [run(shapes=[[2, 3], [1, 2]])])
    with pytest.raises(ValueError, match=r"have the 7 pixels of value in all, but got 8 in \[2, 3"):
        run(value[:, 1:])
    for wrong in ([(2, 3), (1, 3)], [(-2, -3), (1, 2)], shapes + 2**40):
        with pytest.raises(ValueError, match="deformable_attention: shapes must"):
            run(shapes=wrong)
    starts[1] = 5
    with pytest.raises(ValueError, match=r"starts must follow from shapes, as \[0, 6\]"):
        run()


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.parametrize("wrong", [[3, 3], [-2, -3], [2**32 + 2, 3], [2**62, 2**62]])
def test_shapes_changed_behind_torch_give_nan(wrong):
    value, locations, weights = (x.cuda() for x in inputs_for([(2, 3)], [2], None, 1, 4))
    shapes = torch.tensor([[2, 3]], device="cuda")
    sceneops.deformable_attention(value, shapes, locations, weights, [2])
    shapes.data[0] = torch.tensor(wrong)
    assert sceneops.deformable_attention(value, shapes, locations, weights, [2]).isnan().all()


class Attention(torch.nn.Module):
    def forward(self, value, shapes, locations, weights):
        return sceneops.deformable_attention(value, shapes, locations, weights, [2])


def test_a_predictor_follows_and_checks_a_tensor_of_shapes(tmp_path, device):
    value, locations, weights = inputs_for([(2, 3)], [2], 5, 2, 8)
    torch.jit.script(Attention()).save(tmp_path / "model.pt")
    predictor = sceneops.Predictor(tmp_path / "model.pt", device)
    for shapes in [[(2, 3)], [(3, 2)]] * 3:
        (result,) = predictor.run(value, torch.tensor(shapes), locations, weights)
        assert_near(result, oracle(value, shapes, locations, weights, [2]))
    assert (predictor.statistics().replays > 0) == (device == "cuda")
    with pytest.raises((ValueError, RuntimeError), match="shapes must have the 6 pixels"):
        predictor.run(value, torch.tensor([[3, 3]]), locations, weights)


def test_bad_arguments_are_named():
    value, locations, weights = inputs_for([(2, 3)], [2], 3, 2, 4)
    with pytest.raises(ValueError, match=r"locations must have shape \(2, Q, 2, 1, P, 2\)"):
        sceneops.deformable_attention(value, [(2, 3)], locations, weights)
    with pytest.raises(ValueError, match="points must have a count for each of the 1 levels"):
        sceneops.deformable_attention(value, [(2, 3)], locations, weights, [1, 1])
    with pytest.raises(TypeError, match="locations must be float64 exactly if value is"):
        sceneops.deformable_attention(value, [(2, 3)], locations.double(), weights, [2])
