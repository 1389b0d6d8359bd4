"""Networks as spconv's users write them. Each takes the library, so that both can build it."""

import math

import torch
from torch import nn

SHAPE = [6, 9, 8]


def cloud(count, device="cpu", shape=SHAPE, channels=3, batch_size=2):
    """Features, and distinct sites in random order."""
    cells = torch.randperm(batch_size * math.prod(shape))[:count]
    sites = torch.stack(torch.unravel_index(cells, (batch_size, *shape)), 1).int()
    return torch.randn(count, channels).to(device), sites.to(device)


def with_statistics(model):
    """New batch norms do next to nothing in eval mode."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d):
            nn.init.uniform_(layer.running_var, 0.2, 0.4)
            nn.init.normal_(layer.running_mean, std=0.1)
    return model


def block(spconv, layer):
    norm = nn.BatchNorm1d(layer.out_channels, eps=1e-3, momentum=0.01)
    return spconv.SparseSequential(layer, norm, nn.ReLU())


def backbone(spconv, channels, is_residual):
    """CenterPoint's backbone if `is_residual`, and else SECOND's."""

    class Residual(spconv.SparseModule):
        def __init__(self, width, key):
            super().__init__()
            self.first = block(spconv, spconv.SubMConv3d(width, width, 3, indice_key=key))
            self.second = spconv.SubMConv3d(width, width, 3, padding=1, indice_key=key)
            self.norm = nn.BatchNorm1d(width, eps=1e-3)

        def forward(self, x):
            y = self.second(self.first(x))
            return y.replace_feature((self.norm(y.features) + x.features).relu())

    def plain(before, width, key):
        return block(spconv, spconv.SubMConv3d(before, width, 3, bias=False, indice_key=key))

    def down(before, width, *window):
        return block(spconv, spconv.SparseConv3d(before, width, *window, bias=False))

    def level(width, key, count=2):
        if is_residual:
            return [Residual(width, key), Residual(width, key)]
        return [plain(width, width, key) for _ in range(count)]

    last = 128 if is_residual else 64
    layers = [plain(channels, 16, "1"), *level(16, "1", count=1)]
    layers += [down(16, 32, 3, 2, 1), *level(32, "2"), down(32, 64, 3, 2, 1), *level(64, "3")]
    layers += [down(64, last, 3, 2, (0, 1, 1)), *level(last, "4")]
    layers += [down(last, 128, (3, 1, 1), (2, 1, 1))]
    return with_statistics(spconv.SparseSequential(*layers))


class UNet(nn.Module):
    """Every kind of layer, with a key that is shared across the way down and up."""

    def __init__(self, spconv):
        super().__init__()
        self.tensor = spconv.SparseConvTensor
        self.first = block(spconv, spconv.SubMConv3d(3, 4, 3, indice_key="fine"))
        self.middle = spconv.SparseSequential(
            block(spconv, spconv.SparseConv3d(4, 6, 3, 2, 1, indice_key="down")),
            spconv.SubMConv3d(6, 5, 1),
            spconv.SparseInverseConv3d(5, 4, 3, indice_key="down"),
            spconv.SubMConv3d(4, 4, 3, indice_key="fine"),
        )
        self.last = spconv.SparseSequential(nn.ReLU(), spconv.SparseMaxPool3d(2), spconv.ToDense())
        with_statistics(self)

    def forward(self, features, sites):
        x = self.first(self.tensor(features, sites, SHAPE, 2))
        x = x + self.middle(x)
        return x.features, self.last(x)
