"""SECOND and CenterPoint against mmdetection3d's own, at full size on real sweeps."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sceneops.models import SECOND, CenterPoint

from support import lidar

PEERS = "mmdet3d", "mmdet", "mmcv", "spconv", "shapely"
pytestmark = [
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, PEERS)), reason=f"needs {', '.join(PEERS)}"
    ),
    pytest.mark.usefixtures("no_tf32", "no_grad"),
]
SECOND_CONFIG = "second/second_hv_secfpn_8xb6-80e_kitti-3d-{}.py"
CENTER_CONFIG = "centerpoint/centerpoint_voxel0075_second_secfpn_{}8xb4-cyclic-20e_nus-3d.py"
CIRCLES = {"min_radius": [4, 12, 10, 1, 0.85, 0.175]}


@pytest.mark.parametrize(
    ("cls", "options", "config"),
    [
        pytest.param(SECOND, {}, SECOND_CONFIG.format("3class"), id="second"),
        pytest.param(SECOND, {"classes": ["Car"]}, SECOND_CONFIG.format("car"), id="cars"),
        pytest.param(CenterPoint, {}, CENTER_CONFIG.format(""), id="centerpoint"),
        pytest.param(CenterPoint, CIRCLES, CENTER_CONFIG.format("head-circlenms_"), id="circles"),
    ],
)
def test_the_same_weights_give_the_same_boxes(cls, options, config, data_dir, tmp_path, device):
    if cls is SECOND:
        points = lidar.kitti_sweep(data_dir, "kitti_000008")
    else:
        values = np.fromfile(data_dir / "points/nuscenes_sweep.bin", np.float32).reshape(-1, 5)
        points = torch.from_numpy(values) / torch.tensor([1, 1, 1, 255, 64])
    ours = lidar.seeded_voxel_model(cls, **options).state_dict()
    # Without metadata, mmdetection3d takes the weights to be in mmcv's layout.
    state = {k: x.permute(1, 2, 3, 4, 0) if x.dim() == 5 else x for k, x in ours.items()}
    files = tmp_path / "inputs.pt", tmp_path / "results.pt"
    torch.save((state, points), files[0])
    program = Path(__file__).with_name("run_mmdetection3d.py")
    subprocess.run([sys.executable, program, config, *files], check=True)
    their_state, expected_maps, expected = torch.load(files[1])

    model, maps = cls(**options).to(device), []
    model.load_state_dict(their_state)
    head = model.bbox_head if cls is SECOND else model.pts_bbox_head
    head.register_forward_hook(lambda _, __, output: maps.extend(output))
    boxes, scores, labels, count = (x[0].cpu() for x in model(points.to(device)))
    torch.testing.assert_close(maps, expected_maps, rtol=1e-4, atol=1e-4, check_device=False)
    rows = torch.cat([boxes, scores[:, None], labels[:, None]], 1)[:count]
    assert len(rows) == len(expected) > 5
    # Scores that differ only by rounding may swap their rows.
    torch.testing.assert_close(rows[:, -2], expected[:, -2], rtol=0, atol=1e-4)
    nearest = (rows[:, None] - expected).abs().amax(2).argmin(0)
    assert len(nearest.unique()) == len(rows)
    torch.testing.assert_close(rows[nearest], expected, rtol=1e-4, atol=1e-3)
