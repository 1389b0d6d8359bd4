"""Frame pairs with exact flow: a background and stacked cut-outs, each in affine motion."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .affine import Affine
from .sampling import Sampler
from .shapes import SHAPE_SIDE, make_shapes
from .textures import make_mosaic

# A scene's typical motion in pixels. Every octave is as likely as any other.
_SLOWEST, _FASTEST = 0.6, 128.0


class Batch(NamedTuple):
    """N rendered pairs of frames in 0..1, and the exact flow between them."""

    frames: Tensor  # (2N,3,H,W): the first frames, then the second frames.
    flow: Tensor  # (N,2,H,W), in pixels.


class SceneRenderer:
    """Renders random scenes on one device. `render` can be captured in a CUDA graph."""

    def __init__(self, device: torch.device) -> None:
        self.draw = Sampler(device)
        self.mosaic = make_mosaic(self.draw)
        self.shapes = make_shapes(self.draw)

    def render(self, count: int, height: int, width: int, cutouts: int = 8) -> Batch:
        """Renders `count` pairs of frames, each a background under `cutouts` moving shapes.

        Every point keeps its colour exactly from one frame to the next.
        """
        draw, layers = self.draw, 1 + cutouts
        xs = torch.arange(width, device=draw.device) - (width - 1) / 2
        ys = torch.arange(height, device=draw.device) - (height - 1) / 2
        centre = torch.stack(
            [draw.uniform(-side / 2, side / 2, layers, count) for side in (width, height)], dim=-1
        )

        flow_of = self._random_flow(centre)
        identity = torch.eye(2, device=draw.device)
        to_frame1 = Affine(identity + flow_of.linear, flow_of.offset).inverse()

        diameter = draw.log_uniform(0.25, 1.3, layers, count) * (height * width) ** 0.5
        to_shape = self._random_placement(centre, 2 / diameter, torch.zeros_like(centre))
        to_shape = _for_both_frames(to_shape, to_frame1)
        shape_index = torch.randint(len(self.shapes), (layers, count), device=draw.device)
        edge_width = draw.log_uniform(1.0, 2.5, layers, count)
        opacity_per_cell = diameter / (SHAPE_SIDE * edge_width)
        shapes = self.shapes[shape_index] * opacity_per_cell[..., None, None, None] + 0.5

        zoom = draw.log_uniform(0.75, 2.2, layers, count)
        mosaic_spot = draw.uniform(-1.0, 1.0, layers, count, 2)
        to_mosaic = self._random_placement(centre, 2 / (zoom * self.mosaic.size(-1)), mosaic_spot)
        to_mosaic = _for_both_frames(to_mosaic, to_frame1)
        mosaic = self.mosaic.expand(2 * count, -1, -1, -1)
        contrast, colour = (torch.cat([x, x], dim=1) for x in self._random_paint(layers, count))

        def paint(layer: int) -> Tensor:
            texture = _sample(mosaic, to_mosaic[layer].at_pixels(xs, ys), "reflection")
            return torch.addcmul(colour[layer], contrast[layer], texture)

        frames, flow = paint(0), flow_of[0].at_pixels(xs, ys)
        for layer in range(1, layers):
            shape = shapes[layer].repeat(2, 1, 1, 1)
            opacity = _sample(shape, to_shape[layer].at_pixels(xs, ys), "zeros").clamp_(0, 1)
            frames.lerp_(paint(layer), opacity)
            covered = opacity[:count, 0, :, :, None] > 0.5
            flow = torch.where(covered, flow_of[layer].at_pixels(xs, ys), flow)
        return Batch(frames.clamp_(0, 1), flow.permute(0, 3, 1, 2).contiguous())

    def _random_flow(self, centre: Tensor) -> Affine:
        """Each layer's flow as a function of position: the camera's motion plus its own."""
        draw = self.draw
        layers, count, _ = centre.shape
        speed = draw.log_uniform(_SLOWEST, _FASTEST, count, 1)
        camera_shift = draw.direction(count) * draw.uniform(0.0, 1.0, count, 1).sqrt()
        independence = draw.uniform(0.25, 1.0, count, 1)
        own_shift = draw.direction(layers, count) * draw.uniform(0.0, 1.0, layers, count, 1)
        shift = speed * (camera_shift + independence * own_shift)

        # Rotation, zoom and shear grow with the speed. The clamp keeps every map invertible.
        strain = (speed / 300).clamp(max=0.14)[..., None] * draw.uniform(0, 1, layers, count, 1, 1)
        gradient = (strain * draw.normal(1.0, layers, count, 2, 2)).clamp(-0.3, 0.3)
        # The background fills the frame, so it turns about the middle.
        pivot = torch.cat([torch.zeros_like(centre[:1]), centre[1:]])
        return Affine.about(pivot, gradient, shift)

    def _random_placement(self, centre: Tensor, scale: Tensor, image: Tensor) -> Affine:
        """Maps that take `centre` to `image`, turning and stretching by chance."""
        cos, sin = self.draw.direction(*scale.shape).unbind(-1)
        rotation = torch.stack([cos, -sin, sin, cos], dim=-1).unflatten(-1, (2, 2))
        stretch = self.draw.log_uniform(0.75, 1.25, *scale.shape, 2, 1)
        return Affine.about(centre, scale[..., None, None] * stretch * rotation, image)

    def _random_paint(self, layers: int, count: int) -> tuple[Tensor, Tensor]:
        """Each layer's contrast and base colour. One layer in five has next to no texture."""
        draw, shape = self.draw, (layers, count, 1, 1, 1)
        contrast = torch.where(
            draw.chance(0.2, *shape),
            draw.log_uniform(0.04, 0.4, *shape),
            draw.uniform(0.4, 1.2, *shape),
        )
        contrast = contrast * draw.log_uniform(0.8, 1.25, layers, count, 3, 1, 1)
        tint = draw.normal(0.15, layers, count, 3, 1, 1) * draw.uniform(0.0, 1.0, *shape)
        return contrast, (draw.uniform(0.2, 0.7, *shape) + tint).clamp(0.08, 0.9)


def _for_both_frames(from_frame1: Affine, to_frame1: Affine) -> Affine:
    """Extends (layers, N) maps of the first frames' pixels with those of the second frames'."""
    from_frame2 = from_frame1.after(to_frame1)
    return Affine(
        torch.cat([from_frame1.linear, from_frame2.linear], dim=1),
        torch.cat([from_frame1.offset, from_frame2.offset], dim=1),
    )


def _sample(pictures: Tensor, grid: Tensor, padding: str) -> Tensor:
    return F.grid_sample(pictures, grid, padding_mode=padding, align_corners=False)
