"""What every correlation block does: it chooses a method, builds once, and looks up many times.

A trace would fix the method and the sizes, so it scripts these functions.
"""

import torch
from torch import Tensor

from sceneops._lookup import correlation_pyramid, feature_lookup, feature_pyramid, pyramid_lookup

# The pyramid of scores or of features; the first map, or an empty vector if the scores are stored;
# and an empty tensor whose later axes are the size of the second map.
Block = tuple[Tensor, Tensor, Tensor]


def most_stored_bytes() -> int:
    """Returns the largest pyramid that is stored by default: 1080p in half, or 720p in float32."""
    return 3 << 30


def _is_small(first: Tensor, second: Tensor, levels: int, stereo: bool) -> bool:
    if first.dim() != 4 or second.dim() != 4:
        return True  # The operator says what is wrong.
    # That of no image has the places, and the dtype that autocast gives.
    empty = feature_pyramid(second[:0], levels, stereo)
    pixels = first.size(0) * first.size(2) * first.size(3)
    fits = pixels * empty.size(-2) * empty.element_size() <= most_stored_bytes()
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if torch.compiler.is_exporting():  # A guard would bound its dynamic sizes.
            return torch.fx.experimental.symbolic_shapes.statically_known_true(fits)
    return fits


@torch.jit.script_if_tracing
def build_block(first: Tensor, second: Tensor, levels: int, stereo: bool, method: str) -> Block:
    """Returns a `Block`. `method` is "auto", "stored" or "on_demand"."""
    if method not in ["auto", "stored", "on_demand"]:
        raise ValueError(f'method must be "auto", "stored" or "on_demand", but got {method}')
    size = second.new_empty([0] + list(second.shape)[3 if stereo else 2 :])  # noqa: RUF005
    if method == "stored" or (method == "auto" and _is_small(first, second, levels, stereo)):
        return correlation_pyramid(first, second, levels, stereo), first.new_empty([0]), size
    features = feature_pyramid(second, levels, stereo)
    if first.dim() != 4:
        raise ValueError(f"the first map must have shape (B, C, H, W), but got {list(first.shape)}")
    if features.dtype != second.dtype:  # Autocast would otherwise convert it in every lookup.
        first = first.to(features.dtype)
    # Always a copy: like the stored scores, it must outlast a write to the caller's map.
    rows = first.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format)
    return features, rows.permute(0, 3, 1, 2), size


@torch.jit.script_if_tracing
def look_up(block: Block, coords: Tensor, levels: int, radius: int) -> Tensor:
    """Returns the samples, in float32 at least."""
    table, first, size = block
    if first.dim() == 1:
        samples = pyramid_lookup(table, coords, list(size.shape[1:]), levels, radius)
    else:
        samples = feature_lookup(first, table, coords, list(size.shape[1:]), levels, radius)
    return samples.to(torch.promote_types(samples.dtype, torch.float32))
