"""CenterPoint (Yin, Zhou and Krähenbühl, 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sceneops._layers import is_plain

from ..pointpillars.layers import Backbone, Neck
from ..pointpillars.options import class_names
from .center_boxes import MOST_TASKS, CenterDetector, gather_values, pick, stack_heatmaps
from .center_head import CenterHead
from .encoders import NECK_CHANNELS, STAGES, STRIDE, MeanEncoder, SparseEncoder
from .serving import ServedCenterPoint, has_own_layers

NUSCENES_VOXEL = (0.075, 0.075, 0.2)
NUSCENES_RANGE = (-54.0, -54.0, -5.0, 54.0, 54.0, 3.0)
NUSCENES_TASKS = (
    ("car",),
    ("truck", "construction_vehicle"),
    ("bus", "trailer"),
    ("barrier",),
    ("motorcycle", "bicycle"),
    ("pedestrian", "traffic_cone"),
)
_CENTER_MARGINS = (-7.2, -7.2, -5.0, 7.2, 7.2, 7.0)  # With nuScenes' range, mmdetection3d's bounds.


class CenterPoint(CenterDetector):
    """CenterPoint, which detects objects and their velocities in LiDAR sweeps, without anchors.

    The defaults and the state-dict keys are those of mmdetection3d's nuScenes model with voxels of
    0.075 m. It starts in eval mode with random weights; `load_checkpoint` loads trained ones.

    Args:
        classes: The class names, in groups that are called tasks. Each task has its own head and
            its own NMS. A name alone is a task of one class.
        velocity: Whether the boxes end with a velocity.
        point_columns: The number of values in a point, of which x, y and z are the first.
        max_points: The most points that a voxel's mean is taken of.
        max_voxels: The most voxels in a cloud, or a pair of limits for training and evaluation.
        voxel_size: A voxel's size along x, y and z, in metres.
        point_range: The bounds x_min, y_min, z_min, x_max, y_max, z_max, in metres. They must span
            a multiple of 16 voxels along x and y, and at least 24 along z.
        center_range: Such bounds for a detection's centre. The default is `point_range` with 7.2 m
            more on each side, 5 m below and 7 m above.
        candidates: How many of each task's highest scores go to NMS.
        score_threshold: A detection's score must be above this.
        nms_threshold: The bird's-eye-view IoU above which a box suppresses a lower-scoring one of
            its task.
        min_radius: Selects circle NMS instead. For each task, the distance between centres up to
            which a box suppresses another. As in mmdetection3d it is squared, so in square metres.
        max_per_task: The most detections of one task, at most `candidates`.

    Attributes:
        CLASSES: The class names of all tasks, indexed by label.
    """

    CLASSES = tuple(name for task in NUSCENES_TASKS for name in task)
    _output_names = "boxes", "scores", "labels", "count"
    pts_middle_encoder: SparseEncoder
    pts_backbone: Backbone
    pts_neck: Neck
    pts_bbox_head: CenterHead

    def __init__(
        self,
        *,
        classes: Sequence[str | Sequence[str]] = NUSCENES_TASKS,
        velocity: bool = True,
        point_columns: int = 5,
        max_points: int = 10,
        max_voxels: int | Sequence[int] = (90000, 160000),
        voxel_size: Sequence[float] = NUSCENES_VOXEL,
        point_range: Sequence[float] = NUSCENES_RANGE,
        center_range: Sequence[float] | None = None,
        candidates: int = 500,
        score_threshold: float = 0.1,
        nms_threshold: float = 0.2,
        min_radius: Sequence[float] | None = None,
        max_per_task: int = 83,
    ) -> None:
        super().__init__()
        if isinstance(classes, str) or not classes:
            raise ValueError(f"CenterPoint: expected a list of one or more tasks, got {classes!r}")
        tasks = [class_names("CenterPoint", [x] if isinstance(x, str) else x) for x in classes]
        self.CLASSES = tuple(name for task in tasks for name in task)
        self.task_sizes, self.velocity = [len(task) for task in tasks], bool(velocity)
        self.pts_voxel_encoder = grid = MeanEncoder(
            "CenterPoint", voxel_size, point_range, max_points, max_voxels, point_columns
        )
        if center_range is None:
            center_range = [x + y for x, y in zip(grid.point_range, _CENTER_MARGINS, strict=True)]
        _check_selection(len(tasks), center_range, candidates, min_radius, max_per_task)
        self.point_range, self.center_range = grid.point_range, [float(x) for x in center_range]
        self.cell_size = [STRIDE * size for size in grid.voxel_size[:2]]
        self.candidates, self.max_per_task = int(candidates), int(max_per_task)
        self.score_threshold, self.nms_threshold = float(score_threshold), float(nms_threshold)
        self.min_radius = None if min_radius is None else [float(x) for x in min_radius]

        for name, layer in self._new_layers().items():
            self.add_module(name, layer)
        self.eval()

    def head_maps(self, points: Tensor) -> list[dict[str, Tensor]]:
        """Runs the network without decoding or NMS, for use in a training loss.

        Args:
            points: As for `forward`.

        Returns:
            For each task, these maps at an eighth of the voxel grid's resolution:

            - "heatmap": a logit for each of the task's classes.
            - "reg": x and y of the box's centre, in cells from the cell's low corner.
            - "height": z of the box's centre.
            - "dim": the logarithms of dx, dy and dz.
            - "rot": the sine and the cosine of the yaw.
            - "vel", with `velocity`: the velocity along x and y.
        """
        canvas = self.pts_middle_encoder(*self.pts_voxel_encoder(points))
        return self.pts_bbox_head(self.pts_neck(self.pts_backbone(canvas)))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects in one cloud or a batch. On CUDA it synchronises.

        Args:
            points: (B, N, C) rows, with shorter clouds padded with NaN. By default they hold x, y,
                z, the intensity in 0..255, and the age of the point's sweep in seconds. An (N, C)
                cloud counts as a batch of one. Keep them float32 for a half model too.

        Returns:
            `(boxes, scores, labels, count)`, without a gradient. Each cloud has M rows, which is
            `max_per_task` times the number of tasks. The first `count[b]` are detections, sorted by
            task and then by descending score. The rest hold 0, and the label -1.

            - `boxes` (B, M, 9): x, y, z of the bottom face's centre, dx, dy, dz, yaw in radians,
              and, with `velocity`, that along x and y in metres a second.
            - `scores` (B, M): from 0 to 1.
            - `labels` (B, M), int64: indices into `CLASSES`.
            - `count` (B,), int64.
        """
        with torch.no_grad():
            tasks = self.head_maps(points)
            heatmaps = stack_heatmaps(tasks, self.task_sizes)
            picks = pick(heatmaps, self.candidates)
            return self._detect(heatmaps, picks, gather_values(tasks, picks, max(self.task_sizes)))

    def _new_layers(self) -> dict[str, nn.Module]:
        grid, features = self.pts_voxel_encoder, len(STAGES) * NECK_CHANNELS
        encoder = SparseEncoder(grid.point_columns, grid.grid_size, is_residual=True)
        return {
            "pts_middle_encoder": encoder,
            "pts_backbone": Backbone(encoder.out_channels, STAGES),
            "pts_neck": Neck(STAGES, NECK_CHANNELS, transposes_first=False),
            "pts_bbox_head": CenterHead(features, self.task_sizes, self.velocity),
        }

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        return ServedCenterPoint(self, dtype) if has_own_layers(self) else self

    @property
    def _padded_inputs(self) -> dict[str, int]:
        # A user's code that sees the points may not ignore rows of NaN.
        is_own = is_plain(self, CenterPoint) and is_plain(self.pts_voxel_encoder, MeanEncoder)
        return {"points": -2} if is_own else {}


def _check_selection(
    tasks: int,
    center_range: Sequence[float],
    candidates: int,
    min_radius: Sequence[float] | None,
    max_per_task: int,
) -> None:
    if tasks > MOST_TASKS:
        raise ValueError(f"CenterPoint: expected at most {MOST_TASKS} tasks, got {tasks}")
    if len(center_range) != 6 or not all(center_range[i] < center_range[3 + i] for i in range(3)):
        raise ValueError(
            "CenterPoint: expected center_range to be the low x, y, z and then the high, "
            f"got {center_range}"
        )
    if not 1 <= max_per_task <= candidates:
        raise ValueError(
            "CenterPoint: expected max_per_task from 1 to candidates, "
            f"got {max_per_task} and {candidates}"
        )
    if min_radius is not None and (len(min_radius) != tasks or not all(x >= 0 for x in min_radius)):
        raise ValueError(
            f"CenterPoint: expected a min_radius of 0 or more for each of the {tasks} tasks, "
            f"got {min_radius}"
        )
