"""One call of an operator, and its check against the oracle."""

from dataclasses import dataclass, field

import torch

import sceneops
from correlation import oracle
from support.compare import assert_exact, assert_near
from support.tensors import LAYOUTS, dtype_name, integers

# Larger batches repeat their first items, which keeps the oracle's work small.
DISTINCT_ITEMS = 3


@dataclass(frozen=True)
class Case:
    operator: str
    shape: tuple[int, int, int, int]
    options: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    # Of the two inputs and of the output's gradient.
    layouts: tuple[str, str, str] = ("contiguous",) * 3
    needs_grad: tuple[bool, bool] = (True, True)
    # Float32 flow may stand beside half features.
    flow_dtype: torch.dtype | None = None

    def __str__(self):
        words = [self.operator, "x".join(map(str, self.shape)), dtype_name(self.dtype)]
        words += [f"{name}={value}".replace(" ", "") for name, value in self.options.items()]
        if set(self.layouts) != {"contiguous"}:
            words += self.layouts
        if not all(self.needs_grad):
            words.append(f"only_grad{self.needs_grad.index(True) + 1}")
        if self.flow_dtype:
            words.append(f"{dtype_name(self.flow_dtype)}_flow")
        return "-".join(words)

    def __call__(self, first, second):
        return getattr(sceneops, self.operator)(first, second, **self.options)

    @property
    def backward_operator(self):
        return getattr(torch.ops.sceneops, f"_{self.operator}_backward").default

    def backward_arguments(self, first, second, grad):
        """All that the backward operator takes before its `output_mask`."""
        schema = getattr(torch.ops.sceneops, self.operator).default._schema
        options = [self.options.get(arg.name, arg.default_value) for arg in schema.arguments[2:]]
        output = [self(first, second).detach()] if self.operator == "cost_volume" else []
        return grad, first, second, *output, *options

    def tensors(self, device):
        """The two inputs and a gradient for the output, with values that keep sums exact."""
        batch, channels, height, width = self.shape
        shape = min(batch, DISTINCT_ITEMS), channels, height, width
        first = integers(shape, self.dtype)
        if self.operator == "warp":
            second = integers((shape[0], 2, height, width), self.flow_dtype or self.dtype) / 8
        else:
            second = integers(shape, self.dtype)
        output_shape = getattr(oracle, f"{self.operator}_shape")(shape, **self.options)
        tensors = first, second, integers(output_shape, self.dtype)
        return [
            LAYOUTS[layout](self._whole_batch(tensor).to(device))
            for tensor, layout in zip(tensors, self.layouts, strict=True)
        ]

    def expected(self, tensors):
        """The oracle's output and gradients, each rounded to the dtype that it should have."""
        items = (tensor[:DISTINCT_ITEMS] for tensor in tensors)
        results = getattr(oracle, self.operator)(*items, **self.options)
        first, second, grad = tensors
        return [
            self._whole_batch(result.to(like.dtype))
            for result, like in zip(results, (grad, first, second), strict=True)
        ]

    def check(self, device, tensors=None):
        first, second, grad = tensors = tensors or self.tensors(device)
        expected_output, *expected_grads = self.expected(tensors)
        inputs = [
            tensor.detach().requires_grad_(needed)
            for tensor, needed in zip((first, second), self.needs_grad, strict=True)
        ]
        output = self(*inputs)
        assert (output.dtype, output.device) == (first.dtype, first.device)
        assert self.operator == "warp" or output.is_contiguous()
        self.compare(output, expected_output)

        wanted = [index for index in (0, 1) if self.needs_grad[index]]
        grads = torch.autograd.grad(output, [inputs[index] for index in wanted], grad)
        for index, actual in zip(wanted, grads, strict=True):
            self.compare(actual, expected_grads[index])

    def compare(self, actual, expected):
        """Exact wherever whole-numbered inputs leave nothing to round but the result."""
        if self.operator == "cost_volume":
            exact = not self.options.get("normalize", True)
            exact &= (4.0 * self.options.get("negative_slope", 1)).is_integer()
        else:
            exact = self.operator == "correlation"
        (assert_exact if exact else assert_near)(actual, expected)

    def _whole_batch(self, items):
        return items[torch.arange(self.shape[0]) % DISTINCT_ITEMS]


GENERAL_OPTIONS = {
    "kernel_size": (3, 2),
    "patch_size": (2, 3),
    "stride": (2, 1),
    "padding": (1, 2),
    "dilation": (1, 2),
    "dilation_patch": (2, 1),
}

# One call for each operator and kind of kernel, for the rules that hold for all of them.
TYPICAL = {
    "correlation": Case("correlation", (2, 5, 7, 12), {"patch_size": (3, 5)}),
    "windowed_correlation": Case("correlation", (2, 5, 7, 12), GENERAL_OPTIONS),
    "cost_volume": Case("cost_volume", (2, 5, 7, 12), {"radius": 2, "negative_slope": 0.1}),
    "warp": Case("warp", (2, 5, 7, 12), {"flow_scale": 1.25}),
}
