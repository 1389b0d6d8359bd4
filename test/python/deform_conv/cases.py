"""Calls of deform_conv2d, and their comparison with a reference in float64."""

from dataclasses import dataclass

import torch

import sceneops
from deform_conv import oracle
from support.compare import assert_all, assert_near


@dataclass(frozen=True)
class Case:
    channels: int = 4
    filters: int = 6
    groups: int = 1
    offset_groups: int = 1
    batch: int = 2
    size: tuple = (5, 7)
    kernel: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = (1, 1)
    dilation: tuple = (1, 1)
    use_mask: bool = True

    def __str__(self):
        changed = {k: v for k, v in vars(self).items() if v != getattr(Case, k)}
        return "-".join(f"{k}={v}".replace(" ", "") for k, v in changed.items()) or "default"

    @property
    def options(self):
        groups = self.groups, self.offset_groups
        return *self.stride, *self.padding, *self.dilation, *groups, self.use_mask

    def tensors(self, dtype=torch.float32, device="cpu"):
        """Input, weight, offset, mask, bias and the output's gradient.

        Offsets are eighths, so positions are exact, and many are whole or on the map's edge.
        """
        axes = zip(self.size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        size = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
        taps = self.offset_groups * self.kernel[0] * self.kernel[1]
        tensors = (
            torch.randn(self.batch, self.channels, *self.size),
            torch.randn(self.filters, self.channels // self.groups, *self.kernel),
            torch.randint(-20, 21, (self.batch, 2 * taps, *size)) / 8,
            torch.rand(self.batch, taps, *size),
            torch.randn(self.filters),
            torch.randn(self.batch, self.filters, *size),
        )
        return [tensor.to(device, dtype) for tensor in tensors]

    def run(self, tensors, function=sceneops.deform_conv2d, wanted=range(5)):
        """The output, and the gradients of the wanted tensors."""
        *inputs, grad = tensors
        wanted = [i for i in wanted if i != 3 or self.use_mask]
        leaves = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(inputs)]
        output = function(*leaves, *self.options)
        if not wanted:
            return [output]
        return [output, *torch.autograd.grad(output, [leaves[i] for i in wanted], grad)]

    def check(self, tensors, reference=oracle.deform_conv2d, wanted=range(5)):
        expected = self.run([x.cpu().double() for x in tensors], reference, wanted)
        assert_all(assert_near, self.run(tensors, wanted=wanted), expected)


CASES = [
    Case(),
    Case(use_mask=False),
    Case(1, 1, kernel=(1, 1), padding=(0, 0), size=(1, 1)),
    Case(3, 5, kernel=(2, 4), stride=(2, 3), padding=(0, 4), dilation=(3, 2), size=(7, 6)),
    Case(12, 6, groups=3, offset_groups=2),
    Case(24, 4, groups=2, offset_groups=3),
    Case(37, 37, groups=37, size=(3, 4)),
    Case(6, 12, groups=6, offset_groups=6),
    Case(77, 3, size=(4, 19)),
    Case(136, 70, offset_groups=2, size=(3, 3), batch=5),
]
