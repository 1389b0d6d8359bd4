"""Runs a detector of mmdetection3d on the CPU: CONFIG, the file of inputs, the file of results.

It is a program of its own, because it replaces modules. mmcv-lite has no compiled operators, so
spconv makes the voxels, and Shapely does the rotated NMS.
"""

import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest import mock

import torch


def nms_rotated(boxes, scores, threshold):
    from shapely import affinity, box

    shapes = [
        affinity.rotate(box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), yaw, use_radians=True)
        for x, y, w, h, yaw in boxes.tolist()
    ]
    kept = []
    for i in scores.argsort(descending=True).tolist():
        near = (shapes[j] for j in kept if shapes[j].intersects(shapes[i]))
        if all((x & shapes[i]).area <= threshold * (x | shapes[i]).area for x in near):
            kept.append(i)
    return None, torch.tensor(kept, dtype=torch.long)


def main(config_name, inputs, results):
    sys.modules["mmcv._ext"] = mock.MagicMock(__spec__=ModuleSpec("mmcv._ext", None))
    import mmcv.ops

    mmcv.ops.nms_rotated = nms_rotated
    import mmdet3d.models
    from mmdet3d.registry import MODELS
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
    from mmengine import Config, init_default_scope
    from spconv.pytorch.utils import PointToVoxel

    init_default_scope("mmdet3d")
    config = Config.fromfile(Path(mmdet3d.__file__).parent / ".mim/configs" / config_name).model
    model = MODELS.build(config).eval()
    state, points = torch.load(inputs)
    model.load_state_dict(state)

    grid = config.data_preprocessor.voxel_layer
    limits = grid.max_voxels[1], grid.max_num_points
    voxelize = PointToVoxel(grid.voxel_size, grid.point_cloud_range, points.size(1), *limits)
    voxels, cells, counts = voxelize(points)
    batch = {
        "voxels": voxels,
        "num_points": counts,
        "coors": torch.nn.functional.pad(cells, (1, 0)),
    }
    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    maps = []
    head = model.pts_bbox_head if hasattr(model, "pts_bbox_head") else model.bbox_head
    head.register_forward_hook(lambda _, __, output: maps.extend(level for (level,) in output))
    with torch.no_grad():
        found = model.predict({"voxels": batch, "points": [points]}, [sample])[0].pred_instances_3d
    rows = torch.cat(
        [found.bboxes_3d.tensor, found.scores_3d[:, None], found.labels_3d[:, None]], 1
    )
    torch.save((model.state_dict(), maps, rows), results)


if __name__ == "__main__":
    main(*sys.argv[1:])
