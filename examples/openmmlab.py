"""Runs six detectors of mmdetection and mmdetection3d on sceneops, with no edit to either.

Each is built from its package's own configuration, takes a training step on a generated scene, and
then detects. `scripts/check-openmmlab` installs the packages and runs this.
"""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import sceneops

# This is the whole switch. It comes before the imports of mmdet and mmdet3d.
sceneops.compat.install("mmcv", "spconv")

from mmdet.structures import DetDataSample  # noqa: E402
from mmdet3d.structures import (  # noqa: E402
    DepthInstance3DBoxes,
    Det3DDataSample,
    LiDARInstance3DBoxes,
    PointData,
)
from mmengine import Config, MMLogger  # noqa: E402
from mmengine.optim import OptimWrapper  # noqa: E402
from mmengine.registry import MODELS, init_default_scope  # noqa: E402
from mmengine.structures import InstanceData  # noqa: E402

Batch = dict[str, Any]


def photos() -> Batch:
    """Two images with a bright and a dark rectangle."""
    boxes = torch.tensor([[40.0, 60, 200, 220], [250, 100, 400, 300]])
    images = torch.randint(100, 150, (2, 3, 320, 448), dtype=torch.uint8)
    for (left, top, right, bottom), level in zip(boxes.int().tolist(), (250, 10), strict=True):
        images[..., top:bottom, left:right] = level
    facts = {"img_shape": (320, 448), "ori_shape": (320, 448), "scale_factor": (1.0, 1.0)}
    samples = [
        DetDataSample(
            metainfo=facts, gt_instances=InstanceData(bboxes=boxes, labels=torch.arange(2))
        )
        for _ in images
    ]
    return {"inputs": list(images), "data_samples": samples}


def clouds(boxes: Tensor, box_type: Any, columns: int, reach: float) -> Batch:
    """Two clouds of a floor and the points inside upright boxes, whose z is their bottom."""

    def cloud() -> Tensor:
        floor = torch.rand(12_000, 3) * torch.tensor([reach, reach, 0.05])
        floor += torch.tensor([0, -reach / 2, float(boxes[0, 2])])
        inside = torch.rand(len(boxes), 2_000, 3) - torch.tensor([0.5, 0.5, 0])
        points = torch.cat([floor, *(inside * boxes[:, None, 3:6] + boxes[:, None, :3])])
        return torch.cat([points, torch.rand(len(points), columns - 3)], 1)

    def sample() -> Any:
        truth = box_type(boxes, box_dim=boxes.size(1))
        instances = InstanceData(bboxes_3d=truth, labels_3d=torch.arange(len(boxes)))
        return Det3DDataSample(
            metainfo={"box_type_3d": box_type}, gt_instances_3d=instances, gt_pts_seg=PointData()
        )

    return {"inputs": {"points": [cloud(), cloud()]}, "data_samples": [sample(), sample()]}


STREET = torch.tensor([[8, 2, -1.7, 0.8, 0.6, 1.7, 0], [15, -4, -1.7, 1.8, 0.6, 1.7, 0]])
ROOM = torch.tensor([[1.5, 1, 0, 2, 1.5, 0.6, 0], [3, -1, 0, 1.2, 0.8, 0.8, 0]])


def kitti() -> Batch:
    return clouds(STREET, LiDARInstance3DBoxes, 4, 30)


def nuscenes() -> Batch:
    with_velocities = torch.nn.functional.pad(STREET, [0, 2])
    return clouds(with_velocities, LiDARInstance3DBoxes, 5, 30)


def sun_rgbd() -> Batch:
    return clouds(ROOM, DepthInstance3DBoxes, 4, 5)


class Detector(NamedTuple):
    package: str
    config: str
    make_batch: Callable[[], Batch]
    threshold: str | None  # Untrained scores are low, so this is set to 0.


DETECTORS = {
    "PointPillars": Detector(
        "mmdet3d",
        "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
        kitti,
        "score_thr",
    ),
    "SECOND": Detector(
        "mmdet3d", "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py", kitti, "score_thr"
    ),
    "CenterPoint": Detector(
        "mmdet3d",
        "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
        nuscenes,
        "pts.score_threshold",
    ),
    "VoteNet": Detector("mmdet3d", "votenet/votenet_8xb16_sunrgbd-3d.py", sun_rgbd, "score_thr"),
    "Faster-RCNN": Detector(
        "mmdet", "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", photos, "rcnn.score_thr"
    ),
    "Deformable-DETR": Detector(
        "mmdet", "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py", photos, None
    ),
}


def build(detector: Detector) -> Any:
    package = Path(importlib.import_module(detector.package).__path__[0])
    config = Config.fromfile(package / ".mim" / "configs" / detector.config)
    if detector.threshold:
        config.merge_from_dict({f"model.test_cfg.{detector.threshold}": 0.0})
    init_default_scope(detector.package)
    model = MODELS.build(config.model)
    if detector.package == "mmdet":
        model.backbone.init_cfg = None  # It would download ImageNet weights.
    model.init_weights()
    return model


def run(name: str, device: str) -> None:
    """Trains one step and detects, and prints the operators of sceneops that ran."""
    torch.manual_seed(0)
    detector = DETECTORS[name]
    model = build(detector).to(device)
    optimizer = OptimWrapper(torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0))
    first = next(x for part in model.children() for x in part.parameters() if x.requires_grad)
    before = first.detach().clone()
    with torch.autograd.profiler.profile() as profile:
        loss = model.train().train_step(detector.make_batch(), optimizer)["loss"].item()
        with torch.no_grad():
            result = model.eval().test_step(detector.make_batch())[0]
    if not all(x.isfinite().all() for x in model.parameters()) or torch.equal(first, before):
        raise SystemExit(f"{name}: no finite gradient reached the first layer")
    found = result.pred_instances_3d if detector.package == "mmdet3d" else result.pred_instances
    called = {x.name.removeprefix("sceneops::").lstrip("_") for x in profile.function_events}
    operators = sorted(called & {*filter(str.islower, sceneops.__all__)})
    print(f"{name} on {device}: loss {loss:.3f}, {len(found)} boxes, by {', '.join(operators)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detectors", nargs="+", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    MMLogger.get_instance("mmengine", log_level="ERROR")
    for name in options.detectors:
        run(name, options.device)


if __name__ == "__main__":
    main()
