"""A whole PointNet++, and the ICP example."""

import re
import runpy
import sys

import numpy as np
import pytest
import torch
from torch import nn

from sceneops.compat.pointnet2 import PointnetFPModule, PointnetSAModule, PointnetSAModuleMSG
from sceneops.export import save_model
from support.checkout import CHECKOUT
from support.runner import slow


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = PointnetSAModuleMSG(64, [0.3, 0.6], [8, 16], [[0, 8], [0, 8]])
        self.coarse = PointnetSAModule([16, 16, 24], 16, 1.0, 8)
        self.whole = PointnetSAModule([24, 8])
        self.to_coarse = PointnetFPModule([8 + 24, 16])
        self.to_fine = PointnetFPModule([16 + 16, 16])
        self.to_points = PointnetFPModule([16, 8])
        self.head = nn.Conv1d(8, 2, 1)

    def forward(self, points):
        fine, of_fine = self.fine(points, None)
        assert fine is not None
        coarse, of_coarse = self.coarse(fine, of_fine)
        assert coarse is not None
        features = self.to_coarse(coarse, None, of_coarse, self.whole(coarse, of_coarse)[1])
        features = self.to_fine(fine, coarse, of_fine, features)
        return self.head(self.to_points(points, fine, None, features))


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("suffix", [".pt", pytest.param(".pt2", marks=slow)])
def test_pointnet2_trains_is_saved_and_runs_from_cpp(device, suffix, tmp_path, runner):
    model, points = Segmenter().to(device), torch.randn(4, 300, 3, device=device)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)

    def loss():
        return nn.functional.cross_entropy(model(points), (points[..., 2] > 0).long())

    (before := loss()).backward()
    assert all(x.grad.any() for name, x in model.named_parameters() if name.endswith("0.weight"))
    optimizer.step()
    assert loss() < before

    save_model(model.eval(), points, tmp_path / f"net{suffix}", progress=False)
    for shape in [(2, 200, 3), (1, 9000, 3)]:
        cloud = torch.randn(shape)
        (logits,) = runner(f"net{suffix}", cloud, "--device", device)
        torch.testing.assert_close(torch.from_numpy(logits), model(cloud.to(device)).cpu())


def align(monkeypatch, capsys, *words):
    pytest.importorskip("PIL")
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    monkeypatch.setattr(sys, "argv", ["align_scans.py", *map(str, words)])
    runpy.run_path(str(CHECKOUT / "examples" / "align_scans.py"), run_name="__main__")
    return list(map(float, re.findall(r"(\d+\.\d+)(?:%| degrees)", capsys.readouterr().out)))


def test_icp_aligns_the_bunny_scans(data_dir, tmp_path, monkeypatch, capsys):
    scans = (data_dir / "points" / f"bunny_scan{x}.npy" for x in ("045", "000"))
    before, after, angle = align(monkeypatch, capsys, *scans, "--output", tmp_path / "icp.png")
    assert before < 20 < 85 < after
    assert angle == pytest.approx(34.3, abs=0.5)
    assert (tmp_path / "icp.png").stat().st_size > 10_000


def test_icp_finds_a_known_motion_far_from_the_origin(tmp_path, monkeypatch, capsys):
    plane = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    target = np.column_stack([plane, 0.3 * np.sin(3 * plane).prod(1) + 0.2 * plane[:, 0] ** 2])
    cos, sin = np.cos(0.2), np.sin(0.2)
    np.save(tmp_path / "source.npy", target @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] + 5e6)
    np.save(tmp_path / "target.npy", target + 5e6 + 0.1)
    monkeypatch.chdir(tmp_path)
    _, after, angle = align(monkeypatch, capsys, "source.npy", "target.npy")
    assert (after, angle) == pytest.approx((100, np.degrees(0.2)), abs=0.1)
