import numpy as np
import pytest
import torch

COLUMNS = {"kitti_000008.bin": 4, "nuscenes_sweep.bin": 5}


@pytest.fixture(params=[*COLUMNS, "bunny_scan000.npy"])
def scan(request, data_dir):
    """A real (1, N, 3) cloud. A tenth of the nuScenes sweep repeats earlier points."""
    file = data_dir / "points" / request.param
    if file.suffix == ".npy":
        return torch.from_numpy(np.load(file))[None]
    return torch.from_numpy(np.fromfile(file, np.float32)).view(1, -1, COLUMNS[file.name])[..., :3]
