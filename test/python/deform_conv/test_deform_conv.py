"""deform_conv2d's values and gradients, against the oracle, torchvision and torch's convolution."""

import math

import pytest
import torch
import torch.nn.functional as F
import torchvision  # noqa: F401 - It defines the peer's operator.

import sceneops
from deform_conv.cases import CASES, Case
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.running import deterministic_algorithms, with_threads
from support.tensors import DTYPES, HALF_DTYPES, LAYOUTS, dtype_name

PEER = torch.ops.torchvision.deform_conv2d
every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
every_half = pytest.mark.parametrize("dtype", HALF_DTYPES, ids=dtype_name)


@every_case
@every_dtype
def test_against_the_oracle(device, case, dtype):
    case.check(case.tensors(dtype, device))


@every_case
def test_against_torchvision(device, case):
    case.check(case.tensors(device=device), PEER)


def test_the_schema_is_torchvisions():
    ours = str(torch.ops.sceneops.deform_conv2d.default._schema)
    assert ours.replace("sceneops", "torchvision") == str(PEER.default._schema)


# cuBLAS multiplies float32 without tensor cores, so the sanitizers can follow it.
@pytest.mark.kernels
@pytest.mark.parametrize("case", [CASES[3], CASES[5], *CASES[-2:]], ids=str)
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_the_column_kernels(device, case, is_deterministic):
    with deterministic_algorithms(is_deterministic):
        case.check(case.tensors(device=device))


@pytest.mark.kernels
@every_half
@pytest.mark.parametrize(
    "case",
    [
        Case(8, 3),
        Case(72, 70, offset_groups=3, size=(5, 19), batch=3),
        Case(80, 6, groups=2, offset_groups=5, kernel=(1, 1), use_mask=False),
        Case(128, 8, kernel=(2, 3), stride=(2, 1), dilation=(1, 2)),
        # So many pixels get the tiles of 128 and 256 filters.
        Case(8, 100, kernel=(1, 2), size=(2, 2), padding=(70, 70), batch=1),
        Case(8, 260, kernel=(1, 2), size=(2, 2), padding=(45, 45), batch=1),
    ],
    ids=str,
)
def test_the_fused_kernel(device, case, dtype):
    tensors = case.tensors(dtype, device)
    if case.padding[0] > 1:  # Leads every tap back to the map.
        if device == "cpu":
            pytest.skip("only CUDA has these tiles")
        steps = torch.arange(tensors[2].size(2), device=device) - case.padding[0]
        tensors[2][:, 0::2] -= steps[:, None]
        tensors[2][:, 1::2] -= steps[:-1]
    case.check(tensors, wanted=())


@pytest.mark.parametrize("wanted", [[0], [1], [2], [3], [4], [0, 1], [1, 3]], ids=str)
def test_some_gradients_alone(device, wanted):
    CASES[5].check(CASES[5].tensors(device=device), wanted=wanted)


@every_dtype
def test_without_offsets_it_is_a_convolution(device, dtype):
    case = Case(8, 6, groups=2, stride=(2, 1), dilation=(1, 2), use_mask=False)
    tensors = case.tensors(dtype, device)
    tensors[2].zero_()
    case.check(tensors, PEER)

    def convolve(input, weight, offset, mask, bias, *options):
        return F.conv2d(input, weight, bias, case.stride, case.padding, case.dilation, case.groups)

    case.check(tensors, convolve, wanted=[0, 1, 4])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=dtype_name)
def test_layouts(device, layout, dtype):
    case = Case(8, 4)
    tensors = [LAYOUTS[layout](x) if x.dim() == 4 else x for x in case.tensors(dtype, device)]
    case.check(tensors)
    assert all(result.is_contiguous() for result in case.run(tensors))


@every_half
@pytest.mark.parametrize("wide", [[2], [3], [2, 3]], ids=str)
def test_positions_are_float32_beside_half_input(device, dtype, wide):
    case = Case(8, 2, size=(1, 2100), kernel=(1, 1), padding=(0, 0), batch=1)
    tensors = [x.float() if i in wide else x for i, x in enumerate(case.tensors(dtype, device))]
    tensors[2][:, 0] = 0
    results = case.run(tensors)
    expected = case.run([x.cpu().double() for x in tensors], PEER)
    assert [x.dtype for x in results[1:]] == [x.dtype for x in tensors[:5]]
    assert_all(assert_near, [x.to(dtype) for x in results], expected)


@every_half
def test_autocast_narrows_all_but_offset_and_mask(device, dtype):
    case = Case(8, 4)
    tensors = case.tensors(device=device)[:5]
    tensors[2] += 1 / 3
    with torch.autocast(torch.device(device).type, dtype):
        output = sceneops.deform_conv2d(*tensors, *case.options)
    narrowed = [x if i in (2, 3) else x.to(dtype) for i, x in enumerate(tensors)]
    assert_identical([output], [sceneops.deform_conv2d(*narrowed, *case.options)])


@pytest.mark.kernels
@pytest.mark.parametrize("far", [math.inf, -math.inf, 3e38, -(2.0**31), 2.0**32, 2.0**63])
def test_far_offsets_sample_zero(device, far):
    case = Case()
    tensors = case.tensors(device=device)
    is_far = torch.rand_like(tensors[2]) < 0.3
    results = [
        case.run([*tensors[:2], tensors[2].masked_fill(is_far, x), *tensors[3:]]) for x in (far, 99)
    ]
    assert_all(assert_near, *results)


@every_dtype
def test_a_nan_offset_spoils_only_its_pixel(device, dtype):
    case = Case(8, 4)
    tensors = case.tensors(dtype, device)
    tensors[2][1, 5, 2, 3] = math.nan
    output, grad_input, *_ = case.run(tensors)
    assert output[1, :, 2, 3].isnan().all()
    assert output.isnan().sum() == case.filters
    assert grad_input.isfinite().all()


@pytest.mark.parametrize(
    "case", [Case(batch=0), Case(0), Case(filters=0), Case(size=(0, 3), padding=(2, 1))], ids=str
)
def test_empty_tensors(device, case):
    tensors = case.tensors(device=device)
    output, *grads, _ = case.run(tensors)
    assert_exact(output, tensors[4][:, None, None].expand_as(tensors[5]))
    assert_identical(grads, map(torch.zeros_like, tensors[:4]))


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_chunks_that_end_inside_an_image(device, is_deterministic):
    # Two chunks share three images, each of which fits in one.
    size = (20, 25) if device == "cpu" else (80, 100)
    case = Case(64, 2, offset_groups=2, batch=3, size=size, kernel=(5, 5), padding=(2, 2))
    tensors = case.tensors(torch.float64, device)
    images = [
        case.run([x if j in (1, 4) else x[i : i + 1] for j, x in enumerate(tensors)])
        for i in range(3)
    ]
    expected = [
        sum(x) if j in (2, 5) else torch.cat(x) for j, x in enumerate(zip(*images, strict=True))
    ]
    with deterministic_algorithms(is_deterministic):
        torch.testing.assert_close(case.run(tensors), expected, rtol=1e-10, atol=1e-10)


@every_dtype
def test_deterministic_mode_repeats(device, dtype):
    case = Case(72, 8, offset_groups=2)
    tensors = case.tensors(dtype, device)
    with deterministic_algorithms():
        case.check(tensors)
        assert_identical(case.run(tensors), case.run(tensors))


def test_threads_share_the_pixels():
    case = Case(40, 4, size=(9, 11))
    with_threads(3, case.check, case.tensors())


def test_a_second_derivative_raises():
    case = Case()
    input, *rest, _ = case.tensors()
    output = sceneops.deform_conv2d(input.requires_grad_(), *rest, *case.options)
    (grad,) = torch.autograd.grad(output.sum(), input, create_graph=True)
    with pytest.raises(NotImplementedError, match="deform_conv2d: the second derivative"):
        grad.sum().backward()


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("weight", lambda x: x[:, :3], ValueError, "weight must have C / groups = 4 / 1 channels"),
        ("weight", torch.Tensor.double, TypeError, "weight must have the dtype of input"),
        ("offset", lambda x: x[..., 1:], ValueError, r"offset must .* \[2, 18, 5, 7\]"),
        ("offset", torch.Tensor.half, TypeError, "offset must have the dtype of input"),
        ("mask", lambda x: x[:1], ValueError, r"mask must .* \[2, 9, 5, 7\]"),
        ("bias", lambda x: x[1:], ValueError, r"bias must .* \[6\]"),
        ("offset_groups", lambda x: 3, ValueError, "offset_groups must divide .* channels, 4"),
        ("stride_w", lambda x: 0, ValueError, "stride_w must lie between 1"),
        ("dilation_h", lambda x: 4, ValueError, "input must be at least 9 pixels high"),
    ],
)
def test_bad_arguments_are_named(name, change, error, message):
    names = [argument.name for argument in PEER.default._schema.arguments]
    arguments = dict(zip(names, [*Case().tensors()[:5], *Case().options], strict=True))
    with pytest.raises(error, match=f"sceneops::deform_conv2d: {message}"):
        sceneops.deform_conv2d(**arguments | {name: change(arguments[name])})
