"""The sparse backbones of SECOND and CenterPoint, for any package with spconv's interface."""

from types import ModuleType
from typing import Any

from torch import nn

# Of the three strided layers between the levels.
PADDINGS = (1, 1, 1), (1, 1, 1), (0, 1, 1)


class Backbone(nn.Module):
    """OpenPCDet's `VoxelResBackBone8x` if `is_residual`, and else its `VoxelBackBone8x`."""

    def __init__(self, spconv: ModuleType, channels: int, is_residual: bool) -> None:
        super().__init__()
        self.convs, self.norms = nn.ModuleList(), nn.ModuleList()
        # Whether a layer ends a residual block, and so adds the input of the layer before it.
        self.adds: list[bool] = []

        widths = 16, 32, 64, 128 if is_residual else 64
        for level, width in enumerate(widths):
            key = f"subm{level}"
            if level == 0:
                self._add(spconv.SubMConv3d(channels, width, 3, bias=False, indice_key=key))
            else:
                window = (3, 3, 3), (2, 2, 2), PADDINGS[level - 1]
                self._add(spconv.SparseConv3d(widths[level - 1], width, *window, bias=False))
            for index in range(4 if is_residual else 2 if level else 1):
                conv = spconv.SubMConv3d(width, width, 3, bias=is_residual, indice_key=key)
                self._add(conv, adds=is_residual and index % 2 == 1)
        self._add(spconv.SparseConv3d(widths[-1], 128, (3, 1, 1), (2, 1, 1), (0, 0, 0), bias=False))

    def forward(self, x: Any) -> Any:
        """Maps a `SparseConvTensor` to another."""
        earlier = x
        for conv, norm, adds in zip(self.convs, self.norms, self.adds, strict=True):
            y = conv(x)
            features = norm(y.features) + earlier.features if adds else norm(y.features)
            earlier, x = x, y.replace_feature(features.relu_())
        return x

    def _add(self, conv: Any, adds: bool = False) -> None:
        self.convs.append(conv)
        self.norms.append(nn.BatchNorm1d(len(conv.weight), eps=1e-3, momentum=0.01))
        self.adds.append(adds)
