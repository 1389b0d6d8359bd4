"""Drop-in replacements for `pointnet2_ops.pointnet2_utils` and `pointnet2_modules`.

Points are (B, N, 3), features (B, C, N), and indices int32.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sceneops._numbers import plain, takes_numbers
from sceneops._sampling import gather_points, interpolate_points
from sceneops.compat._point_groups import (
    GroupAll,
    balls,
    group,
    sample,
    three_nearest,
    with_features,
)

__all__ = [
    "GroupAll",
    "PointnetFPModule",
    "PointnetSAModule",
    "PointnetSAModuleMSG",
    "QueryAndGroup",
    "ball_query",
    "build_shared_mlp",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


@takes_numbers
def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """Returns the (B, npoint) picks of `sceneops.farthest_points`, padded with 0."""
    return sample(xyz, npoint)


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """Returns the (B, C, M) features of the points that (B, M) `idx` names."""
    return gather_points(features, idx)


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """Returns the (B, C, M, K) features of the points that (B, M, K) `idx` names."""
    return gather_points(features, idx)


@takes_numbers
def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """Returns the (B, M, nsample) first points of `xyz` within `radius` of each of `new_xyz`.

    Spare indices repeat the first, and an empty ball has zeros.
    """
    return balls(new_xyz, xyz, radius, nsample, 0.0)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (B, n, 3) distances, not squared, and indices of the nearest `known` points."""
    return three_nearest(unknown, known)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """Returns the (B, C, n) weighted sums. As in the original, `weight` gets no gradient."""
    return interpolate_points(features, idx, weight.detach())


class QueryAndGroup(nn.Module):
    """Groups the points in a ball around each centre.

    Args:
        radius: That of the balls.
        nsample: The size of a group.
        use_xyz: Whether the offsets from the centre come before the features.
    """

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = float(radius), plain(nsample), bool(use_xyz)

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        """Returns the (B, 3 + C, M, nsample) groups around the (B, M, 3) centres `new_xyz`."""
        if new_xyz is None:
            raise ValueError("QueryAndGroup needs the centres, new_xyz")
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz)
        return with_features(group(xyz, new_xyz, idx)[1], features, idx, self.use_xyz)


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    """Returns 1x1 convolutions through these channel counts, each with a batch norm and a ReLU."""
    layers = nn.Sequential()
    for inputs, outputs in zip(mlp_spec, mlp_spec[1:], strict=False):  # noqa: RUF007
        norm = [nn.BatchNorm2d(outputs)] if bn else []
        layers.extend([nn.Conv2d(inputs, outputs, 1, bias=not bn), *norm, nn.ReLU(inplace=True)])
    return layers


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several scales: samples centres, groups, and pools each group.

    Args:
        npoint: The number of centres, or None for one group of the whole cloud.
        radii: Each scale's radius.
        nsamples: Each scale's group size.
        mlps: Each scale's channel counts, from those of the features on.
        bn: Whether the layers have batch norms.
        use_xyz: Whether the layers also get the offsets from the centre.
    """

    npoint: int | None

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[Sequence[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint = plain(npoint)
        self.groupers, self.mlps = nn.ModuleList(), nn.ModuleList()
        for radius, nsample, (inputs, *outputs) in zip(radii, nsamples, mlps, strict=True):
            self.groupers.append(
                GroupAll(use_xyz) if npoint is None else QueryAndGroup(radius, nsample, use_xyz)
            )
            self.mlps.append(build_shared_mlp([inputs + 3 * use_xyz, *outputs], bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """Returns the (B, npoint, 3) centres, if there are any, and their pooled features."""
        count = self.npoint
        centres: Tensor | None = None
        if count is not None:
            picks = furthest_point_sample(xyz, count)
            centres = gather_points(xyz.transpose(1, 2), picks).transpose(1, 2).contiguous()
        pooled: list[Tensor] = []
        for grouper, mlp in zip(self.groupers, self.mlps):  # noqa: B905 - TorchScript has no strict.
            pooled.append(mlp(grouper(xyz, centres, features)).max(dim=3)[0])
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """`PointnetSAModuleMSG` with one scale."""

    def __init__(
        self,
        mlp: Sequence[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation: interpolates coarse features at finer points.

    Args:
        mlp: The channel counts, from those of the coarse and the fine features together.
        bn: Whether the layers have batch norms.
    """

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        """Returns features at `unknown`. Without `known` points, `known_feats` is (B, C, 1)."""
        if known is None:
            features = known_feats.expand(-1, -1, unknown.size(1))
        else:
            distances, idx = three_nn(unknown, known)
            nearness = 1 / (distances + 1e-8)
            features = three_interpolate(known_feats, idx, nearness / nearness.sum(2, keepdim=True))
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], 1)
        return self.mlp(features.unsqueeze(3)).squeeze(3)
