"""The modules that stand in for other libraries' layers."""

import pickle

import numpy as np
import pytest
import torch

import sceneops
from correlation import oracle, series
from correlation.cases import GENERAL_OPTIONS
from sceneops.compat import flownet2, mmcv
from support.compare import assert_all, assert_exact, assert_near
from support.running import output_and_gradients, saved_and_loaded
from support.tensors import integers

SHAPE = (2, 3, 13, 16)
MODULES = {
    "sampler_of_ints": sceneops.SpatialCorrelationSampler(3, 5, 2, 1, 1, 2),
    "sampler_of_pairs": sceneops.SpatialCorrelationSampler((3, 1), [2, 5], 2, (0, 1)),
    "mmcv": mmcv.Correlation(3, 2, (1, 2), [1, 0], 1, 2),
    "flownet2_fused": flownet2.Correlation(4, 1, 4, 1, 2, 1),
    "flownet2_windowed": flownet2.Correlation(3, 3, 4, 2, 2, 1),
}


def assert_is_correlation(layer, options, device):
    inputs = integers((2, *SHAPE), device=device)
    grad = integers(oracle.correlation_shape(SHAPE, **options), device=device)
    expected = oracle.correlation(*inputs, grad, **options)
    assert_all(assert_exact, output_and_gradients(layer, inputs, grad), expected)


def test_sampler_takes_its_options_by_position(device):
    options = GENERAL_OPTIONS.values()
    assert_is_correlation(sceneops.SpatialCorrelationSampler(*options), GENERAL_OPTIONS, device)
    assert_is_correlation(
        lambda a, b: sceneops.spatial_correlation_sample(a, b, *options), GENERAL_OPTIONS, device
    )


def test_sampler_keeps_its_options_as_attributes(device):
    sampler = sceneops.SpatialCorrelationSampler(patch_size=(1, 3))
    assert (sampler.kernel_size, sampler.patch_size, sampler.padding) == (1, (1, 3), 0)
    assert "patch_size=(1, 3)" in repr(sampler)
    assert not sampler.state_dict()
    sampler.stride = 2
    assert_is_correlation(sampler, {"patch_size": (1, 3), "stride": 2}, device)


def test_mmcv_counts_its_displacement_in_steps(device):
    assert_is_correlation(mmcv.Correlation(), {"patch_size": 3}, device)
    layer = mmcv.Correlation((3, 2), 2, (2, 1), (1, 2), (1, 2), (2, 1))
    assert_is_correlation(layer, {**GENERAL_OPTIONS, "patch_size": 5}, device)


@pytest.mark.parametrize("arguments", [(5, 3, 4, 1, 1), (4, 1, 4, 2, 1)], ids=str)
def test_flownet2_gives_a_mean_whose_sum_would_overflow_float16(arguments, device):
    features = torch.full((1, 256, 8, 8), 16.0, dtype=torch.float16, device=device)
    assert flownet2.Correlation(*arguments)(features, features)[0, 40, 2, 2] == 256


def test_flownet2_names_a_border_that_crops_everything():
    with pytest.raises(ValueError, match="pad_size - max_displacement"):
        flownet2.Correlation(0, 1, 8, 1, 1)(*integers((2, *SHAPE)))


@pytest.mark.parametrize("pair", [np.array([3, 4]), range(3, 5)], ids=["array", "range"])
def test_sampler_takes_other_sequences_as_pairs(pair):
    output = sceneops.SpatialCorrelationSampler(patch_size=pair)(*integers((2, *SHAPE)))
    assert output.shape[1:3] == (3, 4)


def test_flownet2_divides_where_the_sampler_sums(device):
    ones = torch.ones(1, 32, 9, 9, device=device)
    output = flownet2.Correlation(4, 1, 4, 1, 1, 1)(ones, ones)
    assert output.shape == (1, 81, 9, 9)
    assert output[0, 40].eq(1).all()
    assert sceneops.SpatialCorrelationSampler(patch_size=9)(ones, ones)[0, 4, 4].eq(32).all()


@pytest.mark.parametrize(
    ("arguments", "patch", "padding", "size"),
    [
        ((4, 1, 4, 1, 1), 9, 0, (13, 16)),
        ((20, 1, 20, 1, 2), 21, 0, (13, 16)),
        ((5, 1, 5, 1, 2), 5, 0, (13, 16)),
        ((0, 1, 2, 1, 1), 5, -2, (9, 12)),
        ((2, 1, 2, 2, 1), 5, 0, (7, 8)),
        ((5, 3, 4, 3, 2), 5, 1, (5, 6)),
    ],
    ids=str,
)
def test_flownet2_counts_its_displacement_in_pixels(arguments, patch, padding, size, device):
    _, kernel, _, stride, step = arguments
    inputs = integers((2, *SHAPE), device=device)
    grad = integers((2, patch, patch, *size), device=device)
    options = {"stride": stride, "padding": padding, "dilation_patch": step}
    sums, *grads = oracle.correlation(
        *inputs, grad, kernel_size=kernel, patch_size=patch, **options
    )
    expected = [tensor / (3 * kernel**2) for tensor in (sums.flatten(1, 2), *grads)]
    actual = output_and_gradients(flownet2.Correlation(*arguments), inputs, grad.flatten(1, 2))
    assert_all(assert_near, actual, expected)


@pytest.mark.parametrize(
    ("layer", "option", "value"),
    [
        (flownet2.Correlation, "corr_multiply", 0),
        (flownet2.Correlation, "kernel_size", 2),
        (flownet2.Correlation, "stride1", 0),
        (flownet2.Correlation, "stride2", 0),
        (flownet2.Correlation, "max_displacement", -1),
        (mmcv.Correlation, "max_displacement", -1),
    ],
)
def test_bad_option_is_refused_under_its_own_name(layer, option, value):
    with pytest.raises(ValueError, match=option):
        layer(**{option: value})


@pytest.mark.parametrize("way", ["script", "trace", "compile", "pickle"])
@pytest.mark.parametrize("name", MODULES)
def test_captured_module_follows_new_sizes(name, way, device):
    module, example = MODULES[name], tuple(integers((2, *SHAPE), device=device))
    capture = {
        "script": lambda: saved_and_loaded(torch.jit.script(module)),
        "trace": lambda: saved_and_loaded(torch.jit.trace(module, example)),
        "compile": lambda: torch.compile(module, fullgraph=True, backend="eager"),
        "pickle": lambda: pickle.loads(pickle.dumps(module)),
    }
    inputs = integers((2, 1, 5, 17, 11), device=device)
    assert_near(capture[way]()(*inputs), module(*inputs))


@pytest.mark.filterwarnings("ignore:'saved_variables' is deprecated")
def test_equals_spatial_correlation_sampler(device):
    original = pytest.importorskip("spatial_correlation_sampler")
    for case in list(series.all_options())[:40]:
        # On the CPU, since the original's CUDA forward has another rule for even patches.
        *inputs, grad = (tensor.float().contiguous() for tensor in case.tensors("cpu"))
        theirs = original.SpatialCorrelationSampler(**case.options)
        ours = sceneops.SpatialCorrelationSampler(**case.options)
        actual = output_and_gradients(ours, [x.to(device) for x in inputs], grad.to(device))
        assert_all(assert_exact, actual, output_and_gradients(theirs, inputs, grad))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "arguments", [(), (1, 4), (3, 2, 2, 1, 1, 2), (2, 1, (1, 2), 2, 2)], ids=str
)
def test_equals_mmcv(arguments):
    theirs = pytest.importorskip("mmcv.ops").Correlation(*arguments)
    inputs = integers((2, *SHAPE), device="cuda")
    grad = integers(theirs(*inputs).shape, device="cuda")
    actual = output_and_gradients(mmcv.Correlation(*arguments), inputs, grad)
    assert_all(assert_exact, actual, output_and_gradients(theirs, inputs, grad))
