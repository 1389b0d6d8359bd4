"""PointPillars (Lang, Vora, Caesar, Zhou, Yang and Beijbom, 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sceneops import Voxelization

from .boxes import detect
from .encoders import DynamicEncoder, HardEncoder, as_batch, paint_canvas
from .layers import CANVAS_MULTIPLE, CLASSES, Backbone, Head, Neck

KITTI_PILLAR = (0.16, 0.16, 4.0)
KITTI_RANGE = (0.0, -39.68, -3.0, 69.12, 39.68, 1.0)


class PointPillars(nn.Module):
    """Detects pedestrians, cyclists and cars in LiDAR sweeps.

    The defaults and the state-dict keys are those of mmdetection3d's KITTI 3-class model. The
    weights start out random, and the model in eval mode.

    Args:
        dynamic: Whether the encoder takes every point, and so has none of the next three options.
        legacy: Whether a point's own position is taken from its pillar's centre, as
            mmdetection3d's KITTI weights expect.
        max_points: The most points that a pillar keeps.
        max_pillars: The most pillars in a cloud, or a pair for training and for evaluation.
        voxel_size: A pillar's size along x, y and z.
        point_range: The low x, y, z and then the high: one pillar tall, and a multiple of 8 pillars
            along x and y.
        candidates: The best anchors of each cloud that go to NMS.
        score_threshold: A detection's score must be above this.
        nms_threshold: The bird's-eye IoU above which a box suppresses a worse one of its class.
        max_detections: The number of rows in the outputs.
    """

    CLASSES = CLASSES

    def __init__(
        self,
        dynamic: bool = False,
        *,
        legacy: bool = True,
        max_points: int = 32,
        max_pillars: int | Sequence[int] = (16000, 40000),
        voxel_size: Sequence[float] = KITTI_PILLAR,
        point_range: Sequence[float] = KITTI_RANGE,
        candidates: int = 100,
        score_threshold: float = 0.1,
        nms_threshold: float = 0.01,
        max_detections: int = 50,
    ) -> None:
        super().__init__()
        if (
            not dynamic
            and min(max_points, int(torch.as_tensor(max_pillars, device="cpu").min())) < 1
        ):
            raise ValueError(
                "PointPillars: expected max_points and max_pillars to be positive, "
                f"got {max_points} and {max_pillars}; for no limits, pass dynamic=True"
            )
        limits = (-1, -1) if dynamic else (max_points, max_pillars)
        grid = Voxelization(voxel_size, point_range, *limits)
        self.columns, self.rows, layers = grid.grid_size.tolist()
        if layers != 1 or self.rows % CANVAS_MULTIPLE or self.columns % CANVAS_MULTIPLE:
            raise ValueError(
                f"PointPillars: expected point_range to span a multiple of {CANVAS_MULTIPLE} "
                f"pillars along x and y and one along z, got {grid.grid_size.tolist()}"
            )
        if not 1 <= max_detections <= len(CLASSES) * candidates:
            raise ValueError(
                f"PointPillars: expected max_detections from 1 to {len(CLASSES)} times candidates, "
                f"got {max_detections} and {candidates}"
            )
        self.voxel_size, self.point_range = grid.voxel_size, grid.point_cloud_range
        self.candidates, self.max_detections = int(candidates), int(max_detections)
        self.score_threshold, self.nms_threshold = float(score_threshold), float(nms_threshold)

        extent = self.voxel_size, self.point_range
        self.voxel_encoder = (
            DynamicEncoder(*extent)
            if dynamic
            else HardEncoder(*extent, grid.max_num_points, grid.max_voxels, bool(legacy))
        )
        self.backbone = Backbone()
        self.neck = Neck()
        self.bbox_head = Head()
        self.eval()

    @torch.jit.export
    def head_maps(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class, box and direction maps, of 18, 42 and 12 channels, on which a loss works."""
        clouds = as_batch(points)
        features, coors = self.voxel_encoder(clouds)
        canvas = paint_canvas(features, coors, clouds, self.rows, self.columns)
        return self.bbox_head(self.neck(self.backbone(canvas)))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects in (B, N, 4) clouds padded with NaN, or in one (N, 4) as a batch of one.

        Returns boxes (B, M, 7) as x, y, z of the bottom face, dx, dy, dz, yaw; scores (B, M);
        labels (B, M) and count (B,), where M is `max_detections`. The rows past a cloud's count
        have boxes and scores of 0 and the label -1.
        """
        return detect(
            self.head_maps(points),
            self.point_range,
            self.candidates,
            self.score_threshold,
            self.nms_threshold,
            self.max_detections,
        )
