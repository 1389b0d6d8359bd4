"""mmcv's sampling and grouping. Points are (B, N, 3), features (B, C, N), and indices int32."""

from collections.abc import Sequence
from itertools import compress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import _chamfer, _sampling
from sceneops._numbers import plain, takes_numbers
from sceneops.compat._arguments import are_equal
from sceneops.compat._point_groups import (
    balls,
    group,
    repeat_first,
    sample,
    three_nearest,
    with_features,
)


@takes_numbers
def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """Returns the (B, num_points) picks of `sceneops.farthest_points`, padded with 0."""
    return sample(points_xyz, num_points)


@takes_numbers
def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """`furthest_point_sample` from the (B, N, N) distances between the points."""
    picks: Tensor = torch.ops.sceneops._farthest_by_distances(points_dist, num_points)
    return picks.clamp(min=0).int()


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """Returns the (B, C, M) features of the points that (B, M) `indices` names."""
    return _sampling.gather_points(features, indices)


@torch.jit.script_if_tracing
def _cloud_of_rows(rows: Tensor, counts: Tensor, other_counts: Tensor) -> Tensor:
    if counts.dim() != 1 or counts.shape != other_counts.shape:
        raise ValueError("the two batch counts must be vectors of one length")
    total = torch.jit.annotate(int, counts.sum().item())  # int() would stop an export.
    if not are_equal(total, rows.size(0)):
        raise ValueError(f"the batch counts must add up to {rows.size(0)}, but give {total}")
    return torch.repeat_interleave(counts.long(), output_size=rows.size(0))


@torch.jit.script_if_tracing
def _unstack(rows: Tensor, counts: Tensor, other_counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns a padded batch, and each row's cloud and place in it."""
    cloud = _cloud_of_rows(rows, counts, other_counts)
    place = torch.arange(rows.size(0), device=rows.device) - (counts.cumsum(0) - counts)[cloud]
    longest = torch.jit.annotate(int, F.pad(counts, [0, 1]).max().item())
    padded = rows.new_zeros([counts.size(0), longest, rows.size(-1)])
    return padded.index_put([cloud, place], rows.detach()), cloud, place


@takes_numbers
def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """Returns the (B, M, sample_num) first points of `xyz` in a ball around each centre.

    Spare indices repeat the first, and an empty ball has zeros.

    Args:
        min_radius: Nearer points are left out, except for those at the centre itself.
        max_radius: Points at this distance or more are left out.
        sample_num: The most points to find.
        xyz: (B, N, 3) points.
        center_xyz: (B, M, 3) centres.
        xyz_batch_cnt: With both counts the clouds are stacked, as (sum of N, 3), and so is the
            result. It then ignores `min_radius`, and an empty ball starts with -1.
        center_xyz_batch_cnt: The number of centres in each cloud.
    """
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        return balls(center_xyz, xyz, max_radius, sample_num, min_radius)
    points = _unstack(xyz, xyz_batch_cnt, center_xyz_batch_cnt)[0]
    centres, cloud, place = _unstack(center_xyz, center_xyz_batch_cnt, xyz_batch_cnt)
    idx = _chamfer.ball_query(
        centres, points, max_radius, sample_num, center_xyz_batch_cnt, xyz_batch_cnt
    )[1]
    idx = repeat_first(idx[cloud, place])
    return torch.cat([idx[:, :1], idx[:, 1:].clamp(min=0)], 1)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """Returns the (B, C, M, K) features of the points that (B, M, K) `indices` names.

    With both counts, stacked (sum of N, C) features and (sum of M, K) indices into each cloud give
    (sum of M, C, K). An index that names no point of its cloud gives zeros.
    """
    if features_batch_cnt is None or indices_batch_cnt is None:
        return _sampling.gather_points(features, indices)
    cloud = _cloud_of_rows(indices, indices_batch_cnt, features_batch_cnt)[:, None]
    of_features = _cloud_of_rows(features, features_batch_cnt, indices_batch_cnt)
    counts = features_batch_cnt[cloud]
    rows = indices + torch.searchsorted(of_features, cloud)
    rows = rows.masked_fill((indices < 0) | (indices >= counts), -1)
    return _sampling.gather_points(features.t()[None], rows[None])[0].transpose(0, 1).contiguous()


@takes_numbers
def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """Returns the (B, k, M) nearest points of each centre, or of each point itself.

    With `transposed`, both are (B, 3, N). Spare indices are 0.
    """
    centres = xyz if center_xyz is None else center_xyz
    if transposed:
        xyz, centres = xyz.transpose(1, 2), centres.transpose(1, 2)
    idx = _chamfer.knn(centres.detach(), xyz.detach(), k)[1]
    return idx.clamp(min=0).int().transpose(1, 2).contiguous()


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (B, n, 3) distances, not squared, and indices of the nearest `source` points."""
    return three_nearest(target, source)


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Returns the (B, C, n) weighted sums. As in mmcv, `weight` gets no gradient."""
    return _sampling.interpolate_points(features, indices, weight.detach())


def _refill_at_random(idx: Tensor) -> tuple[Tensor, Tensor]:
    """Lists each group's distinct points, then random ones of those. Also returns their number."""
    ordered = idx.sort(dim=2)[0]
    is_repeat = torch.cat([ordered[..., :1] < 0, ordered[..., 1:] == ordered[..., :-1]], 2)
    distinct = ordered.gather(2, is_repeat.int().argsort(dim=2, stable=True))
    counts = (~is_repeat).sum(2, keepdim=True)
    ranks = torch.arange(idx.size(2), device=idx.device)
    draws = torch.randint_like(ordered, 1 << 30) % counts
    return distinct.gather(2, torch.where(ranks < counts, ranks, draws)), counts[..., 0].float()


class QueryAndGroup(nn.Module):
    """Groups the points around each centre.

    Args:
        max_radius: That of the balls. With None, a group is a centre's nearest points.
        sample_num: The size of a group.
        min_radius: As in `ball_query`.
        use_xyz: Whether the offsets from the centre come before the features.
        return_grouped_xyz: Whether the groups' (B, 3, M, K) points are a further result.
        normalize_xyz: Whether the offsets are divided by `max_radius`.
        uniform_sample: Whether a group is filled up with random members, instead of its first.
        return_unique_cnt: Whether the (B, M) numbers of distinct members are a further result.
        return_grouped_idx: Whether the (B, M, K) indices are a further result.
    """

    __constants__ = ("has_one_result",)
    max_radius: float | None

    def __init__(
        self,
        max_radius: float | None,
        sample_num: int,
        min_radius: float = 0.0,
        use_xyz: bool = True,
        return_grouped_xyz: bool = False,
        normalize_xyz: bool = False,
        uniform_sample: bool = False,
        return_unique_cnt: bool = False,
        return_grouped_idx: bool = False,
    ) -> None:
        super().__init__()
        if return_unique_cnt and not uniform_sample:
            raise ValueError("return_unique_cnt needs uniform_sample")
        if normalize_xyz and max_radius is None:
            raise ValueError("normalize_xyz needs a max_radius")
        self.max_radius = None if max_radius is None else float(max_radius)
        self.min_radius, self.sample_num = float(min_radius), plain(sample_num)
        self.use_xyz, self.normalize_xyz = bool(use_xyz), bool(normalize_xyz)
        self.uniform_sample, self.return_unique_cnt = bool(uniform_sample), bool(return_unique_cnt)
        self.return_grouped_xyz = bool(return_grouped_xyz)
        self.return_grouped_idx = bool(return_grouped_idx)
        self.has_one_result = not (return_grouped_xyz or return_unique_cnt or return_grouped_idx)

    # TorchScript infers the result's type, which depends on a constant.
    def forward(self, points_xyz: Tensor, center_xyz: Tensor, features: Tensor | None = None):  # type: ignore[no-untyped-def]
        """Returns the (B, 3 + C, M, K) groups, or a tuple of them and the further results."""
        radius = self.max_radius
        if radius is None:
            idx = knn(self.sample_num, points_xyz, center_xyz).transpose(1, 2).contiguous()
        else:
            idx = ball_query(self.min_radius, radius, self.sample_num, points_xyz, center_xyz)
        counts = idx
        if self.uniform_sample:
            idx, counts = _refill_at_random(idx)
        neighbours, offsets = group(points_xyz, center_xyz, idx)
        if self.normalize_xyz and radius is not None:
            offsets = offsets / radius
        groups = with_features(offsets, features, idx, self.use_xyz)
        if self.has_one_result:
            return groups
        else:
            wanted = self.return_grouped_xyz, self.return_unique_cnt, self.return_grouped_idx
            return groups, *compress((neighbours, counts, idx), wanted)


class PointsSampler(nn.Module):
    """Samples consecutive ranges of each cloud, each by its own method.

    Args:
        num_point: The number of picks in each range. "FS" makes twice as many.
        fps_mod_list: "D-FPS" goes by the coordinates, "F-FPS" by those and the features, and "FS"
            gives the picks of "F-FPS" and then those of "D-FPS".
        fps_sample_range_list: The end of each range, or -1 for that of the cloud.
    """

    def __init__(
        self,
        num_point: Sequence[int],
        fps_mod_list: Sequence[str] = ("D-FPS",),
        fps_sample_range_list: Sequence[int] = (-1,),
    ) -> None:
        super().__init__()
        if not len(num_point) == len(fps_mod_list) == len(fps_sample_range_list):
            raise ValueError("num_point, fps_mod_list and fps_sample_range_list need one length")
        if unknown := set(fps_mod_list) - {"D-FPS", "F-FPS", "FS"}:
            raise ValueError(f"fps_mod_list takes 'D-FPS', 'F-FPS' and 'FS', but got {unknown}")
        if -1 in list(fps_sample_range_list)[:-1]:
            raise ValueError("only the last of fps_sample_range_list may be -1")
        self.num_point, self.fps_mod_list = list(plain(num_point)), list(fps_mod_list)
        self.fps_sample_range_list = list(plain(fps_sample_range_list))

    def forward(self, points_xyz: Tensor, features: Tensor | None) -> Tensor:
        """Returns the picks of all ranges, one after another, as rows of the whole cloud."""
        picks: list[Tensor] = []
        start = 0
        for index, method in enumerate(self.fps_mod_list):
            count, end = self.num_point[index], self.fps_sample_range_list[index]
            if method != "D-FPS":
                if features is None:
                    raise ValueError(f"{method} needs features")
                joined = torch.cat([points_xyz, features.transpose(1, 2)], 2)
                picks.append(_sample_range(joined, start, end, count))
            if method != "F-FPS":
                picks.append(_sample_range(points_xyz, start, end, count))
            start = end
        return torch.cat(picks, 1)


def _sample_range(points: Tensor, start: int, end: int, count: int) -> Tensor:
    part = points[:, start:] if end == -1 else points.narrow(1, start, end - start)
    if not torch.jit.is_tracing() and part.size(1) == 0:
        raise ValueError(f"the range from {start} to {end} holds none of {points.size(1)} points")
    return furthest_point_sample(part, count) + start
