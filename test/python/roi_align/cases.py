"""A call's sizes and options, random tensors for it, and the check against the oracle."""

from dataclasses import dataclass, fields

import torch

import sceneops
from roi_align import oracle
from support.compare import assert_all, assert_near
from support.running import output_and_gradients
from support.tensors import LAYOUTS


def pooled_and_spread(input, rois, grad, options, function=sceneops.roi_align):
    return output_and_gradients(lambda maps: function(maps, rois, *options), [input], grad)


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int] = (2, 5, 11, 19)
    rois: int = 6
    pooled: tuple[int, int] = (3, 4)
    ratio: int = 2
    aligned: bool = False
    scale: float = 0.5
    dtype: torch.dtype = torch.float32
    layout: str = "contiguous"

    def __str__(self):
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return ",".join(f"{name}={getattr(self, name)}" for name in changed).replace(" ", "")

    @property
    def options(self):
        return self.scale, *self.pooled, self.ratio, self.aligned

    def random_rois(self):
        """Of all sizes, some over the border. The first covers the map and a margin."""
        images, _, height, width = self.shape
        extent = torch.tensor([width, height])
        low = torch.rand(self.rois, 2) * (extent + 3) - 3
        corners = torch.cat([low, low + torch.rand(self.rois, 2) ** 2 * extent], 1)
        corners[:1] = torch.tensor([-1.3, -1.7, width + 1.4, height + 1.1])
        return torch.cat([torch.randint(images, (self.rois, 1)), corners / self.scale], 1)

    def tensors(self, device):
        """The input, the rois and the output's gradient."""
        input, grad = (
            LAYOUTS[self.layout](torch.randn(shape).to(device, self.dtype))
            for shape in (self.shape, (self.rois, self.shape[1], *self.pooled))
        )
        return input, self.random_rois().to(device, self.dtype), grad

    def run(self, input, rois, grad):
        return pooled_and_spread(input, rois, grad, self.options)

    def expected(self, input, rois, grad):
        input, grad = input.cpu().double(), grad.cpu().double()
        return pooled_and_spread(input, rois, grad, self.options, oracle.roi_align)

    def check_on(self, *tensors):
        results = self.run(*tensors)
        assert all(result.is_contiguous() and result.dtype == self.dtype for result in results)
        assert_all(assert_near, results, self.expected(*tensors))

    def check(self, device):
        self.check_on(*self.tensors(device))


# Which kernel reads the input: see is_worth_staging for each device.
IN_PLACE = Case((1, 18, 40, 50), rois=2, pooled=(2, 2))
STAGED = Case((2, 18, 11, 19), rois=27)
CHANNELS_LAST = Case((2, 20, 11, 19), layout="channels_last")
ROUTES = {"in_place": IN_PLACE, "staged": STAGED, "channels_last": CHANNELS_LAST}
