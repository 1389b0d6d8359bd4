"""PointPillars (Lang, Vora, Caesar, Zhou, Yang and Beijbom, 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import Voxelization
from sceneops._layers import has_methods_of, hooks, is_as_built

from .boxes import detect
from .encoders import DynamicEncoder, HardEncoder, as_batch, paint_canvas, without_bad_points
from .layers import CANVAS_MULTIPLE, Backbone, Head, Neck
from .options import (
    ANCHOR_VALUES,
    CLASSES,
    ROTATIONS,
    anchor_table,
    check_max_detections,
    check_point_columns,
    class_names,
)
from .serving import FoldedEncoder, ServedAnchorDetector

KITTI_PILLAR = (0.16, 0.16, 4.0)
KITTI_RANGE = (0.0, -39.68, -3.0, 69.12, 39.68, 1.0)


class PointPillars(nn.Module):
    """PointPillars, which detects objects in LiDAR sweeps.

    The defaults and the state-dict keys are those of mmdetection3d's KITTI 3-class model. The model
    starts in eval mode with random weights; `load_checkpoint` loads trained ones.

    Args:
        dynamic: Whether to encode every point (dynamic voxelization). `legacy`, `max_points` and
            `max_pillars` are then ignored.
        classes: The class names. The default is Pedestrian, Cyclist and Car.
        anchors: Rows of dx, dy, dz and the z of the bottom face, in metres. By default each class
            has one, which is KITTI's for its name.
        rotations: The yaws, in radians, at which each anchor stands in each cell.
        point_columns: The number of values in a point, of which x, y and z are the first.
        legacy: Whether each point's x, y, z features are relative to its pillar's centre, as
            mmdetection3d's KITTI weights expect.
        max_points: The most points that a pillar keeps.
        max_pillars: The most pillars in a cloud, or a pair of limits for training and evaluation.
        voxel_size: A pillar's size along x, y and z, in metres.
        point_range: The bounds x_min, y_min, z_min, x_max, y_max, z_max, in metres. They must span
            one pillar along z, and a multiple of 8 pillars along x and y.
        candidates: How many of each cloud's highest-scoring anchors go to NMS.
        score_threshold: A detection's score must be above this.
        nms_threshold: The bird's-eye-view IoU above which a box suppresses a lower-scoring one of
            its class.
        max_detections: The number of output rows for each cloud, at most `candidates` for each
            class.

    Attributes:
        CLASSES: The class names, indexed by label.
    """

    CLASSES = CLASSES
    _output_names = "boxes", "scores", "labels", "count"
    __jit_unused_properties__ = ("_padded_inputs",)

    def __init__(
        self,
        dynamic: bool = False,
        *,
        classes: Sequence[str] | None = None,
        anchors: Sequence[Sequence[float]] | None = None,
        rotations: Sequence[float] = ROTATIONS,
        point_columns: int = 4,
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
        names = CLASSES
        if classes is not None:
            names = self.CLASSES = class_names("PointPillars", classes)
        check_max_detections("PointPillars", max_detections, len(names), candidates)
        check_point_columns("PointPillars", point_columns)
        self.anchors = anchor_table("PointPillars", names, anchors, rotations)
        self.class_count, self.point_columns = len(names), int(point_columns)
        self.voxel_size, self.point_range = grid.voxel_size, grid.point_cloud_range
        self.candidates, self.max_detections = int(candidates), int(max_detections)
        self.score_threshold, self.nms_threshold = float(score_threshold), float(nms_threshold)

        extent = self.voxel_size, self.point_range
        self.voxel_encoder = (
            DynamicEncoder(*extent, self.point_columns)
            if dynamic
            else HardEncoder(
                *extent, grid.max_num_points, grid.max_voxels, bool(legacy), self.point_columns
            )
        )
        self.backbone = Backbone()
        self.neck = Neck()
        self.bbox_head = self._new_head()
        self.eval()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from release 0.1.0 lacks these.
        anchors = anchor_table("PointPillars", CLASSES, None, ROTATIONS)
        kitti = {"anchors": anchors, "class_count": len(CLASSES), "point_columns": 4}
        super().__setstate__(kitti | state)

    @torch.jit.export
    def head_maps(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the network without decoding or NMS, for use in a training loss.

        On CUDA it synchronises, unless the model is in eval mode and gradients are off.

        Args:
            points: As for `forward`.

        Returns:
            The class logits, box deltas and direction logits, as maps at half the resolution of the
            pillar grid. Each anchor of a cell has a channel for each class, 7 and 2.
        """
        clouds = as_batch("PointPillars", points, self.point_columns)
        maps = self.bbox_head(self.neck(self.backbone(self._canvas(clouds))))
        return maps[0].contiguous(), maps[1].contiguous(), maps[2].contiguous()

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects in one cloud or a batch.

        In eval mode it never synchronises, so a CUDA graph can capture it. The results have no
        gradient.

        Args:
            points: (B, N, C) rows, by default of x, y, z and reflectance, with shorter clouds
                padded with NaN. An (N, C) cloud counts as a batch of one. Keep them float32 for a
                half model too.

        Returns:
            `(boxes, scores, labels, count)`, with M = `max_detections` rows for each cloud. The
            first `count[b]` rows are detections, sorted by class and then by descending score, or
            by score alone if some were cut. The rest hold 0, and the label -1.

            - `boxes` (B, M, 7): x, y, z of the bottom face's centre, dx, dy, dz, and yaw in
              radians.
            - `scores` (B, M): from 0 to 1.
            - `labels` (B, M), int64: indices into `CLASSES`.
            - `count` (B,), int64.
        """
        with torch.no_grad():
            return detect(
                self.head_maps(points),
                self.anchors,
                self.class_count,
                self.point_range,
                self.candidates,
                self.score_threshold,
                self.nms_threshold,
                self.max_detections,
            )

    def _new_head(self) -> Head:
        return Head(len(self.anchors) // ANCHOR_VALUES, self.class_count)

    def _canvas(self, clouds: Tensor) -> Tensor:
        encoder = self.voxel_encoder
        # A trace must not depend on the gradient mode, in which its own check differs.
        needs_gradient = torch.is_grad_enabled() and not torch.jit.is_tracing()
        # TorchScript compiles what follows a condition unless that alone is known to be false.
        if hasattr(encoder, "can_fold"):  # noqa: SIM102
            if encoder.can_fold:  # noqa: SIM102
                if encoder.is_evaluating() and not needs_gradient:
                    weight, bias, max_points, max_pillars, legacy = encoder.folded()
                    size, extent = encoder.voxel_size, encoder.point_range
                    return torch.ops.sceneops._encode_pillars(
                        clouds, weight, bias, size, extent, max_points, max_pillars, legacy
                    )
        features, coors = encoder(without_bad_points(clouds))
        return paint_canvas(features, coors, clouds, self.rows, self.columns)

    @property
    def _padded_inputs(self) -> dict[str, int]:
        # A user's code that sees the points may not ignore rows of NaN, as a mean would not.
        return {"points": -2} if self._has_own_steps() else {}

    def _has_own_steps(self) -> bool:
        is_own = has_methods_of(self, PointPillars, ("forward", "head_maps"))
        return is_own and not hooks(self) and getattr(self.voxel_encoder, "can_fold", False)

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        parts = (self.backbone, Backbone), (self.neck, Neck), (self.bbox_head, self._new_head)
        is_unchanged = (
            type(self) is PointPillars
            and self._has_own_steps()
            and all(is_as_built(*part) for part in parts)
            and all(x.dtype == torch.float32 for x in self.parameters())
        )
        if not is_unchanged:
            return self
        return ServedAnchorDetector(self, FoldedEncoder(self, dtype), self.point_range, dtype)
