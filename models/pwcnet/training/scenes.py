"""Frame pairs with exact flow: a background and stacked cut-outs, each a moving plane."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import sceneops

from .homography import affine, apply, compose, invert
from .motion import BACKGROUND_LAYERS, random_bending, random_motion, random_speed
from .sampling import Sampler
from .shapes import SHAPE_SIDE, make_half_plane, make_shapes
from .textures import make_highlights, make_mosaic


class Batch(NamedTuple):
    """N rendered pairs of frames in 0..1, and the exact flow between them."""

    frames: Tensor  # (2N,3,H,W): the first frames, then the second frames.
    flow: Tensor  # (N,2,H,W), in pixels.
    visible: Tensor  # (N,1,H,W): 1 where the second frame shows the point too, and else 0.


class SceneRenderer:
    """Renders random scenes on one device. `render` can be captured in a CUDA graph.

    Its textures come from a square mosaic with `tiles` pictures on a side.
    """

    def __init__(self, device: torch.device, tiles: int) -> None:
        self.draw = Sampler(device)
        self.mosaic = make_mosaic(self.draw, tiles)
        self.highlights = make_highlights(self.mosaic)
        self.shapes = torch.cat([make_half_plane(self.draw), make_shapes(self.draw)])

    def render(
        self,
        count: int,
        height: int,
        width: int,
        cutouts: int = 9,
        slowest: float = 0.6,
        shiny: float = 0.5,
    ) -> Batch:
        """Renders `count` pairs of frames, each a background under `cutouts` moving shapes.

        `slowest` is the least typical motion in pixels. `shiny` is the share of scenes in which
        surfaces reflect and change in brightness. In the others, every point keeps its colour.
        """
        draw, layers, side = self.draw, BACKGROUND_LAYERS + cutouts, (height * width) ** 0.5
        xs = torch.arange(width, device=draw.device) - (width - 1) / 2
        ys = torch.arange(height, device=draw.device) - (height - 1) / 2
        centre = torch.stack(
            [draw.uniform(-size / 2, size / 2, layers, count) for size in (width, height)], dim=-1
        )
        axis = draw.direction(layers, count)
        diameter = draw.log_uniform(0.1, 1.2, layers, count) * side
        speed = random_speed(draw, count, side, slowest)
        motion = random_motion(draw, centre, axis, diameter, side, speed)
        # Bending the first frame leaves the flow exact, and needs no inverse.
        pixels = torch.stack(torch.meshgrid(xs, ys, indexing="xy"))
        bent = pixels + random_bending(draw, speed, (height, width))

        rotation = torch.stack([axis, axis.flip(-1)], dim=-2)
        rotation[..., 1, 0].neg_()
        scale = (2 / diameter)[..., None] * draw.log_uniform(0.7, 1.4, layers, count, 2)
        to_shape = affine(centre, scale[..., None] * rotation, torch.zeros_like(centre))
        to_shape = torch.cat([to_shape, compose(to_shape, invert(motion))], dim=1)
        places = apply(to_shape[..., None, None], torch.cat([bent, pixels.expand_as(bent)]))
        opacity = self._opacity(places.flatten(0, 1), diameter).unflatten(0, (layers, -1))

        # Only two layers are painted at a pixel: the top one, and the one that shows at its edge.
        rank = torch.arange(layers, dtype=torch.uint8, device=draw.device).view(-1, 1, 1, 1, 1)
        top = (rank * (opacity > 0)).amax(0)
        under = (rank * ((opacity > 0.5) & (rank < top))).amax(0).long()
        top = top.long()
        share = opacity.gather(0, top[None])[0].clamp_(0, 1)
        materials = self._random_materials(scale, side, shiny)
        frames = self._paint(under, places, materials)
        frames = frames.lerp_(self._paint(top, places, materials), share).clamp_(0, 1)

        owner1, owner2 = torch.where(share > 0.5, top, under).chunk(2)
        maps = _of_layer(motion.flatten(-2), owner1).unflatten(1, (3, 3))
        flow = apply(maps, bent) - pixels
        # Outside the frame, the warp gives 0.
        visible = (sceneops.warp(owner2 + 1.0, flow) - (owner1 + 1)).abs() < 0.01
        return Batch(frames, flow, visible.float())

    def _opacity(self, places: Tensor, diameter: Tensor) -> Tensor:
        """Samples a random outline for each layer. The result is not clamped to 0..1."""
        draw, (layers, count) = self.draw, diameter.shape
        index = torch.randint(1, len(self.shapes), (layers, count), device=draw.device)
        index[:BACKGROUND_LAYERS].zero_()
        edge_width = draw.log_uniform(1.0, 2.5, layers, count)
        opacity_per_cell = diameter / (SHAPE_SIDE * edge_width)
        shapes = self.shapes[index] * opacity_per_cell[..., None, None, None] + 0.5
        shapes[0].fill_(1)
        return _sample(torch.cat([shapes, shapes], dim=1).flatten(0, 1), places, "border")

    def _random_materials(self, scale: Tensor, side: float, shiny: float) -> Tensor:
        """Returns each layer's (layers, 2N, 13) numbers for `_paint`, in both frames."""
        draw, (layers, count, _) = self.draw, scale.shape

        def uniform(low: float, high: float, channels: int = 1) -> Tensor:
            return draw.uniform(low, high, layers, count, channels)

        def sometimes(probability: float, low: float, high: float, otherwise: float) -> Tensor:
            values = draw.log_uniform(low, high, layers, count, 1)
            return torch.where(draw.chance(probability, layers, count, 1), values, otherwise)

        per_pixel = 2 / self.mosaic.size(-1)
        # Large frames are often soft.
        zoom = draw.log_uniform(0.7, max(2.0, side / 280), layers, count, 1) * uniform(0.8, 1.25, 2)
        stretch = per_pixel / (zoom * scale)
        # Some layers have next to no texture, and some are dark or overexposed.
        exposure = sometimes(0.2, 0.12, 0.7, 1.0) * sometimes(0.1, 1.2, 2.2, 1.0)
        contrast = uniform(0.5, 1.4) * sometimes(0.15, 0.07, 0.6, 1.0) * uniform(0.9, 1.1, 3)
        # In most scenes, colour alone does not tell the layers apart.
        tint = draw.normal(0.15, layers, count, 3) * draw.uniform(0, 1, count, 1) * uniform(0, 1)
        paint = exposure * torch.cat([contrast, (uniform(0.25, 0.65) + tint).clamp(0.08, 0.9)], -1)

        # Camouflage leaves only the motion to show an outline.
        paint = torch.where(draw.chance(0.3, count, 1), paint[:1], paint)

        is_shiny = draw.chance(shiny, count, 1)
        gloss = is_shiny * sometimes(0.4, 0.08, 1.0, 0.0)
        gain = (is_shiny * sometimes(1.0, 0.01, 0.3, 0.0) * uniform(-1.5, 1.5)).exp()
        spot, reflected = uniform(-1, 1, 2), uniform(-1, 1, 2)
        slide = uniform(-1, 1, 2) * sometimes(1.0, 2, 60, 0.0) * per_pixel
        first = torch.cat([stretch, spot, reflected, paint, gloss], dim=-1)
        second = torch.cat([stretch, spot, reflected + slide, paint * gain, gloss], dim=-1)
        return torch.cat([first, second], dim=1)

    def _paint(self, layer: Tensor, places: Tensor, materials: Tensor) -> Tensor:
        """Returns the (2N, 3, H, W) colours of each pixel's `layer`."""
        parts = _of_layer(materials, layer).split([2, 2, 2, 3, 3, 1], dim=1)
        stretch, spot, reflected, contrast, colour, gloss = parts
        place = places.gather(0, layer.expand(-1, 2, -1, -1)[None])[0].mul_(stretch)
        texture = _sample(self.mosaic.expand(len(layer), -1, -1, -1), place + spot, "reflection")
        highlights = self.highlights.expand(len(layer), -1, -1, -1)
        highlights = _sample(highlights, place.add_(reflected), "reflection")
        return torch.addcmul(colour, contrast, texture).addcmul_(gloss, highlights)


def _of_layer(table: Tensor, layer: Tensor) -> Tensor:
    """Looks up (layers, N, C) values for each pixel's (N, 1, H, W) layer, giving (N, C, H, W)."""
    index = layer.flatten(2).expand(-1, table.size(2), -1)
    return table.permute(1, 2, 0).gather(2, index).unflatten(2, layer.shape[2:])


def _sample(pictures: Tensor, places: Tensor, padding: str) -> Tensor:
    grid = places.permute(0, 2, 3, 1)
    return F.grid_sample(pictures, grid, padding_mode=padding, align_corners=False)
