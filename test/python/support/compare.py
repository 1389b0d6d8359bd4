"""Comparisons of a result, on any device and in any dtype, with a more precise expectation."""

import torch


def _on_cpu_like(actual, expected):
    return actual.detach().cpu(), torch.as_tensor(expected).detach().cpu().to(actual.dtype)


def assert_exact(actual, expected):
    """`actual` is `expected` rounded once to its dtype, with inf and NaN in the same places."""
    actual, expected = _on_cpu_like(actual, expected)
    if not torch.equal(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_near(actual, expected):
    """`actual` is within a few roundings of `expected`, at the scale of its largest value."""
    actual, expected = _on_cpu_like(actual, expected)
    # Half types sum in float32, so they round about once; wider ones round at every term.
    roundings = 2 if actual.element_size() == 2 else 32
    finite = expected[expected.isfinite()]
    scale = finite.abs().max().item() if finite.numel() else 0
    tolerance = roundings * torch.finfo(actual.dtype).eps * scale
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def assert_all(compare, actuals, expecteds):
    for actual, expected in zip(actuals, expecteds, strict=True):
        compare(actual, expected)


def assert_identical(actuals, expecteds):
    """Each pair has one dtype, shape and content."""
    for actual, expected in zip(actuals, expecteds, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert_exact(actual, expected)


def assert_agree(actual, expected):
    """Integers are identical, and floats near at the precision of the narrower."""
    if not expected.is_floating_point():
        assert_identical([actual], [expected])
    elif actual.element_size() > expected.element_size():
        assert_near(expected, actual)
    else:
        assert_near(actual, expected)
