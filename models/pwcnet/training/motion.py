"""How a scene's layers move: as tilted planes before a moving camera, and by themselves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .homography import affine, compose
from .sampling import Sampler

# The first layers are the backdrop, and two half-planes that join it as a floor or a wall does.
BACKGROUND_LAYERS = 3
# A scene's typical motion at most, as a fraction of the frame's side.
_FASTEST = 0.3
# A point comes at most this fraction of its distance closer, which enlarges it by three fifths.
_CLOSEST = 0.37


def random_speed(draw: Sampler, count: int, side: float, slowest: float) -> Tensor:
    """Returns N scenes' (N, 1) typical motions in pixels. Each octave is as likely as any other."""
    return draw.log_uniform(slowest, max(_FASTEST * side, slowest), count, 1)


def random_bending(draw: Sampler, speed: Tensor, size: tuple[int, int]) -> Tensor:
    """Returns smooth (N, 2, H, W) displacements, for the surfaces that are not flat or rigid."""
    count, (rows, columns) = len(speed), (side // 32 + 3 for side in size)
    broad = draw.normal(1.0, count, 2, rows // 3 + 1, columns // 3 + 1)
    field = F.interpolate(broad, (rows, columns), mode="bicubic", align_corners=True)
    field += draw.normal(0.2, count, 2, rows, columns)
    amplitude = (0.15 * speed).clamp(max=7.0) * draw.uniform(-0.5, 1.0, count, 1).clamp(min=0)
    field = F.interpolate(field * amplitude[..., None, None], scale_factor=4, mode="bicubic")
    return F.interpolate(field, size, mode="bilinear", align_corners=True)


def random_motion(
    draw: Sampler, centre: Tensor, axis: Tensor, diameter: Tensor, side: float, speed: Tensor
) -> Tensor:
    """Returns the (layers, N, 3, 3) homographies from the first frames to the second.

    Args:
        draw: The source of randomness.
        centre: The (layers, N, 2) position of each cut-out, or a point on a half-plane's edge.
        axis: (layers, N, 2) unit vectors. A half-plane lies on the side that its own points to.
        diameter: The (layers, N) sizes of the cut-outs.
        side: The geometric mean of the frames' height and width.
        speed: The (N, 1) result of `random_speed`.
    """
    layers, count = diameter.shape
    index = torch.arange(layers, device=draw.device)[:, None, None]
    is_cutout = index >= BACKGROUND_LAYERS
    # Some cut-outs are fast however slow the scene is.
    is_fast = is_cutout & draw.chance(0.25, layers, count, 1) & draw.chance(0.6, count, 1)
    own_speed = speed * draw.uniform(0.2, 1, count, 1) * draw.uniform(0, 1, layers, count, 1)
    own_speed = torch.where(
        is_fast, side * draw.log_uniform(0.03, 0.45, layers, count, 1), own_speed
    )
    own_speed = own_speed * (is_cutout & (is_fast | draw.chance(0.7, layers, count, 1)))

    # Inverse depth is linear on a plane. It is about 1 for the nearest things.
    far = draw.uniform(0.01, 0.5, count, 1)
    nearness = torch.where(is_cutout, draw.uniform(0.15, 1.0, layers, count, 1), far)
    run = torch.where(is_cutout, 2 * diameter[..., None], side) / (index > 0)
    slope = axis * draw.uniform(0.0, 1.0, layers, count, 1) / run
    slope = torch.where(is_cutout, slope * nearness, slope)
    plane = torch.cat([slope, nearness - (slope * centre).sum(-1, keepdim=True)], dim=-1)

    # The camera stands still, or travels sideways or towards a point in view.
    speed = speed * draw.chance(0.88, count, 1)
    sideways = draw.direction(count) * speed * draw.uniform(0.2, 1.2, count, 1)
    is_forward = draw.chance(0.5, count, 1)
    sideways = torch.where(is_forward, 0.2 * sideways, sideways)
    forward = is_forward * speed / side * draw.uniform(-1.0, 2.2, count, 1)
    looming = own_speed / side * draw.uniform(-1.5, 2.5, layers, count, 1)
    looming = looming * draw.chance(0.6, layers, count, 1)
    forward = forward.clamp(max=0.3)
    looming = looming.clamp(min=-0.4).minimum(_CLOSEST - forward * nearness) / nearness
    focus = draw.normal(0.2 * side, count, 2)
    # A looming object heads for the camera, or passes it as oncoming traffic does.
    own_focus = centre.lerp(focus, draw.uniform(0, 1, layers, count, 1))
    travel = sideways - forward * focus - looming * own_focus
    travel = torch.cat([travel, -forward - looming], dim=-1)
    parallax = torch.eye(3, device=draw.device) + travel[..., None] * plane[..., None, :]

    own = _random_affine(draw, centre, own_speed, side * 0.7)
    turn_speed = speed * draw.uniform(0, 1, count, 1) * torch.where(is_forward, 0.3, 0.8)
    turn = _random_affine(draw, torch.zeros_like(focus), turn_speed, side)
    return compose(turn, compose(own, parallax))


def _random_affine(draw: Sampler, pivot: Tensor, speed: Tensor, side: float) -> Tensor:
    """Shifts by `speed` in any direction, with rotation and shear that grow with it."""
    shape = speed.shape[:-1]
    strain = (speed / side).clamp(max=0.2)[..., None] * draw.uniform(0, 1, *shape, 1, 1)
    spin = draw.normal(0.7, *shape, 1, 1)
    gradient = (
        draw.normal(0.7, *shape, 2, 2) + F.pad(spin, (1, 0, 0, 1)) - F.pad(spin, (0, 1, 1, 0))
    )
    # The clamp keeps every map invertible.
    linear = torch.eye(2, device=draw.device) + (strain * gradient).clamp(-0.3, 0.3)
    return affine(pivot, linear, pivot + speed * draw.direction(*shape))
