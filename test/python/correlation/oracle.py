"""The operators' definitions, written out slowly in float64 on the CPU.

Each function takes the operator's inputs, the gradient of its output and its options, and returns
the output and both input gradients. Only terms inside the image are ever formed, so inf and NaN
spread exactly as the definitions say.
"""

from itertools import product

import numpy as np
import torch


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def _array(tensor):
    return tensor.detach().cpu().double().contiguous().numpy()


class _Axis:
    """The geometry of a correlation along one axis."""

    def __init__(self, size, kernel, patch, stride, padding, dilation, dilation_patch):
        self.patch = patch
        self.outputs = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        # For each shift and tap: the outputs that have this term, and where they read each input.
        self.terms = []
        for index, tap in product(range(patch), range(kernel)):
            shift = (index - (patch - 1) // 2) * dilation_patch
            positions = np.arange(self.outputs) * stride - padding + tap * dilation
            inside = (positions >= max(0, -shift)) & (positions < min(size, size - shift))
            if inside.any():
                first, last = np.flatnonzero(inside)[[0, -1]]
                start, stop = positions[first], positions[last] + 1
                reads1 = slice(start, stop, stride)
                reads2 = slice(start + shift, stop + shift, stride)
                self.terms.append((index, slice(first, last + 1), reads1, reads2))


class _Correlation:
    """out[n,u,v,y,x] = the sum over channels and taps of A[n,c,Y,X] * B[n,c,Y+dy(u),X+dx(v)]."""

    def __init__(
        self, shape, kernel_size=1, patch_size=1, stride=1, padding=0, dilation=1, dilation_patch=1
    ):
        options = map(pair, (kernel_size, patch_size, stride, padding, dilation, dilation_patch))
        self.rows, self.columns = (_Axis(*axis) for axis in zip(shape[2:], *options, strict=True))
        rows, columns = self.rows, self.columns
        self.shape = (shape[0], rows.patch, columns.patch, rows.outputs, columns.outputs)

    def _terms(self):
        for (u, y, y1, y2), (v, x, x1, x2) in product(self.rows.terms, self.columns.terms):
            yield np.s_[:, u, v, y, x], np.s_[:, :, y1, x1], np.s_[:, :, y2, x2]

    @np.errstate(invalid="ignore")
    def forward(self, a, b):
        output = np.zeros(self.shape)
        for at_output, at_a, at_b in self._terms():
            output[at_output] += np.einsum("ncyx,ncyx->nyx", a[at_a], b[at_b])
        return output

    @np.errstate(invalid="ignore")
    def backward(self, a, b, grad):
        grad_a, grad_b = np.zeros_like(a), np.zeros_like(b)
        for at_output, at_a, at_b in self._terms():
            weight = grad[at_output][:, None]
            grad_a[at_a] += weight * b[at_b]
            grad_b[at_b] += weight * a[at_a]
        return grad_a, grad_b


def correlation_shape(input_shape, **options):
    return _Correlation(input_shape, **options).shape


def correlation(input1, input2, grad, **options):
    a, b = _array(input1), _array(input2)
    definition = _Correlation(a.shape, **options)
    results = definition.forward(a, b), *definition.backward(a, b, _array(grad))
    return tuple(map(torch.from_numpy, results))


def cost_volume_shape(input_shape, radius=4, **_):
    batch, _channels, height, width = input_shape
    return batch, (2 * radius + 1) ** 2, height, width


def cost_volume(input1, input2, grad, radius=4, step=1, normalize=True, negative_slope=1.0):
    a, b = _array(input1), _array(input2)
    definition = _Correlation(a.shape, patch_size=2 * radius + 1, dilation_patch=step)
    divisor = max(a.shape[1], 1) if normalize else 1
    sums = definition.forward(a, b)
    slope = np.where(sums > 0, 1, negative_slope)
    grad_sums = _array(grad).reshape(sums.shape) * slope / divisor
    results = (sums / divisor * slope).reshape(grad.shape), *definition.backward(a, b, grad_sums)
    return tuple(map(torch.from_numpy, results))


def warp_shape(input_shape, **_):
    return tuple(input_shape)


@np.errstate(invalid="ignore")
def warp(input, flow, grad, flow_scale=1.0, mask_threshold=0.9999):
    features, flow, grad = (np.moveaxis(_array(tensor), 1, -1) for tensor in (input, flow, grad))
    height, width = features.shape[1:3]
    n, y, x = np.indices(features.shape[:3])
    x, y = x + flow_scale * flow[..., 0], y + flow_scale * flow[..., 1]

    taps = []
    coverage = np.zeros(x.shape)
    for down, right in product((0, 1), (0, 1)):
        row, column = np.floor(y) + down, np.floor(x) + right
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        weight_y, weight_x = 1 - abs(y - row), 1 - abs(x - column)
        slopes = np.stack([(2 * right - 1) * weight_y, (2 * down - 1) * weight_x], -1)
        taps.append((inside, row, column, weight_y * weight_x, slopes))
        coverage[inside] += (weight_y * weight_x)[inside]

    output, grad_features, grad_flow = map(np.zeros_like, (features, features, flow))
    for inside, row, column, weight, slopes in taps:
        live = inside & (coverage >= mask_threshold)
        source = n[live], row[live].astype(int), column[live].astype(int)
        output[live] += weight[live][:, None] * features[source]
        np.add.at(grad_features, source, weight[live][:, None] * grad[live])
        grad_weight = (grad[live] * features[source]).sum(-1, keepdims=True)
        grad_flow[live] += flow_scale * slopes[live] * grad_weight
    return tuple(torch.from_numpy(a).movedim(-1, 1) for a in (output, grad_features, grad_flow))
