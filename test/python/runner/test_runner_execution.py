"""sceneops-run executes a method as Python does after torch.jit.load."""

import pytest
import torch
from torch import Tensor, nn

import sceneops  # noqa: F401


class MixedPrecision(nn.Module):
    def __init__(self, device_type: str):
        super().__init__()
        self.device_type = device_type

    __constants__ = ("device_type",)

    def forward(self, x: Tensor):
        with torch.autocast(self.device_type, dtype=torch.bfloat16):
            return torch.mm(x, x)


class Repeatable(nn.Module):
    """A fuser would keep the intermediate values in float32, and so change a later result."""

    def __init__(self):
        super().__init__()
        self.register_buffer("first", torch.empty(0))

    def forward(self, x: Tensor):
        x = x.to(torch.bfloat16)
        y = (x * x + x) * x - x
        if self.first.numel() == 0:
            self.first = y
        assert torch.equal(y, self.first), "the rounding changed"
        return y


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Gradient(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x: Tensor) -> Tensor:
        x = x.detach().requires_grad_()
        cost = torch.ops.sceneops.cost_volume(x, x * self.scale, 1)
        by_input, by_scale = torch.autograd.grad([cost.sum()], [x, self.scale])
        assert by_input is not None
        assert by_scale is not None
        return by_input + by_scale


class Differentiating(nn.Module):
    stage: Stage

    def __init__(self):
        super().__init__()
        self.gradient = Gradient()
        self.stage = Gradient()

    def forward(self, x: Tensor):
        return self.gradient(x) if x.dim() == 4 else x

    @torch.jit.export
    def through_interface(self, x: Tensor):
        return self.stage.forward(x)

    @torch.jit.export
    def forked(self, x: Tensor):
        return torch.jit.wait(torch.jit.fork(self.gradient, x))

    @torch.jit.export
    def by_backward(self, x: Tensor):
        x = x.detach().requires_grad_()
        torch.ops.sceneops.cost_volume(x, x, 1).sum().backward()
        return x.grad

    @torch.jit.export
    def records_graph(self, x: Tensor):
        return (x * self.gradient.scale).requires_grad


def test_a_scripted_autocast_block_takes_effect(runner, device):
    x = torch.randn(16, 16)

    model = torch.jit.script(MixedPrecision(torch.device(device).type))
    (result,) = runner(model, x, "--device", device)

    expected = torch.jit.load(runner.folder / "model.pt")(x.to(device))
    assert expected.dtype == torch.bfloat16
    torch.testing.assert_close(torch.from_numpy(result), expected.float().cpu(), rtol=0, atol=0)


def test_later_calls_round_like_the_first(runner, device):
    runner(torch.jit.script(Repeatable()), torch.randn(64, 64), "--repeat", "3", "--device", device)


@pytest.mark.parametrize("method", ["forward", "through_interface", "forked", "by_backward"])
def test_a_method_may_compute_gradients(runner, method, device):
    model, x = Differentiating(), torch.randn(1, 2, 5, 6)

    (result,) = runner(torch.jit.script(model), x, "--method", method, "--device", device)

    torch.testing.assert_close(torch.from_numpy(result), getattr(model, method)(x))


def test_an_ordinary_method_records_no_graph(runner):
    model = torch.jit.script(Differentiating())
    assert runner(model, torch.ones(2), "--method", "records_graph") == [False]
