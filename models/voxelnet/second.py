"""SECOND (Yan, Mao and Li, 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sceneops._layers import is_plain

from ..pointpillars.boxes import detect
from ..pointpillars.layers import Backbone, Head, Neck
from ..pointpillars.options import (
    ANCHOR_VALUES,
    CLASSES,
    ROTATIONS,
    anchor_table,
    check_max_detections,
    class_names,
)
from ..pointpillars.serving import ServedAnchorDetector
from .encoders import NECK_CHANNELS, STAGES, STRIDE, MeanEncoder, SparseEncoder
from .serving import FusedEncoder, has_own_layers

KITTI_VOXEL = (0.05, 0.05, 0.1)
KITTI_RANGE = (0.0, -40.0, -3.0, 70.4, 40.0, 1.0)


class SECOND(nn.Module):
    """SECOND, which detects objects in LiDAR sweeps with sparse convolutions and anchors.

    The defaults and the state-dict keys are those of mmdetection3d's KITTI 3-class model. The model
    starts in eval mode with random weights; `load_checkpoint` loads trained ones.

    The options are those of `PointPillars`, except for these.

    Args:
        max_points: The most points that a voxel's mean is taken of.
        max_voxels: The most voxels in a cloud, or a pair of limits for training and evaluation.
        voxel_size: A voxel's size along x, y and z, in metres.
        point_range: The bounds x_min, y_min, z_min, x_max, y_max, z_max, in metres. They must span
            a multiple of 16 voxels along x and y, and at least 24 along z.

    Attributes:
        CLASSES: The class names, indexed by label.
    """

    CLASSES = CLASSES
    _output_names = "boxes", "scores", "labels", "count"
    middle_encoder: SparseEncoder
    backbone: Backbone
    neck: Neck
    bbox_head: Head

    def __init__(
        self,
        *,
        classes: Sequence[str] = CLASSES,
        anchors: Sequence[Sequence[float]] | None = None,
        rotations: Sequence[float] = ROTATIONS,
        point_columns: int = 4,
        max_points: int = 5,
        max_voxels: int | Sequence[int] = (16000, 40000),
        voxel_size: Sequence[float] = KITTI_VOXEL,
        point_range: Sequence[float] = KITTI_RANGE,
        candidates: int = 100,
        score_threshold: float = 0.1,
        nms_threshold: float = 0.01,
        max_detections: int = 50,
    ) -> None:
        super().__init__()
        self.CLASSES = class_names("SECOND", classes)
        check_max_detections("SECOND", max_detections, len(classes), candidates)
        self.anchors = anchor_table("SECOND", classes, anchors, rotations)
        self.class_count = len(classes)
        self.candidates, self.max_detections = int(candidates), int(max_detections)
        self.score_threshold, self.nms_threshold = float(score_threshold), float(nms_threshold)

        self.voxel_encoder = grid = MeanEncoder(
            "SECOND", voxel_size, point_range, max_points, max_voxels, point_columns
        )
        for name, layer in self._new_layers().items():
            self.add_module(name, layer)
        self.anchor_range = _anchor_range(grid.point_range, grid.grid_size)
        self.eval()

    def head_maps(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the network without decoding or NMS, for use in a training loss.

        Args:
            points: As for `forward`.

        Returns:
            The class logits, box deltas and direction logits, as maps at an eighth of the voxel
            grid's resolution. Each anchor of a cell has a channel for each class, 7 and 2.
        """
        canvas = self.middle_encoder(*self.voxel_encoder(points))
        return self.bbox_head(self.neck(self.backbone(canvas)))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects in one cloud or a batch. On CUDA it synchronises.

        The argument and the results are those of `PointPillars.forward`.
        """
        with torch.no_grad():
            return detect(
                self.head_maps(points),
                self.anchors,
                self.class_count,
                self.anchor_range,
                self.candidates,
                self.score_threshold,
                self.nms_threshold,
                self.max_detections,
            )

    def _new_layers(self) -> dict[str, nn.Module]:
        grid, anchors = self.voxel_encoder, len(self.anchors) // ANCHOR_VALUES
        encoder = SparseEncoder(grid.point_columns, grid.grid_size, is_residual=False)
        return {
            "middle_encoder": encoder,
            "backbone": Backbone(encoder.out_channels, STAGES),
            "neck": Neck(STAGES, NECK_CHANNELS),
            "bbox_head": Head(anchors, self.class_count, len(STAGES) * NECK_CHANNELS),
        }

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        if not has_own_layers(self):
            return self
        encoder = FusedEncoder(self.voxel_encoder, self.middle_encoder, dtype)
        return ServedAnchorDetector(self, encoder, self.anchor_range, dtype)

    @property
    def _padded_inputs(self) -> dict[str, int]:
        # A user's code that sees the points may not ignore rows of NaN.
        is_own = is_plain(self, SECOND) and is_plain(self.voxel_encoder, MeanEncoder)
        return {"points": -2} if is_own else {}


def _anchor_range(point_range: list[float], grid_size: list[int]) -> list[float]:
    """Returns the range at whose cells' centres the anchors stand.

    mmdetection3d's SECOND, unlike its PointPillars, has the outer anchors on the edges of the
    points' range. So this one is half a step wider on each side.
    """
    bounds = list(point_range)
    for axis in range(2):
        step = (point_range[3 + axis] - point_range[axis]) / (grid_size[axis] // STRIDE - 1)
        bounds[axis] -= step / 2
        bounds[3 + axis] += step / 2
    return bounds
