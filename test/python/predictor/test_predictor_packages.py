"""A Predictor makes a package from torch alone safe, although that package checks nothing."""

import re

import pytest
import torch
from torch import nn

import sceneops
from support.runner import QUICK_COMPILATION, slow

pytestmark = [slow, pytest.mark.filterwarnings("ignore:.*LeafSpec")]


class Blend(nn.Module):
    def forward(self, image, parts, gain, *, bias):
        return image * gain + parts["first"] - 2 * parts["second"] + bias


class Nearest(nn.Module):
    def forward(self, x, lengths):
        return torch.ops.sceneops.chamfer(x, x, lengths)[0]


class Positive(nn.Module):
    def forward(self, x):
        return (x > 0).nonzero()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        # Inductor alone would fold a buffer of one element into a constant.
        self.register_buffer("calls", torch.arange(2.0))

    def forward(self, x):
        return x * self.calls.add_(1)[0]


@pytest.fixture
def serve(tmp_path, device):
    def serve(model, *arguments, **options):
        program = torch.export.export(model.to(device), *arguments, **options)
        path = str(tmp_path / "model.pt2")
        torch._inductor.aoti_compile_and_package(
            program, package_path=path, inductor_configs=dict(QUICK_COMPILATION)
        )
        return sceneops.Predictor(path, device)

    return serve


def test_inputs_are_ordered_laid_out_and_checked(serve, device, capfd):
    image, first, second, bias = torch.randint(9, (4, 2, 3, 4, 5), device=device).float()
    nhwc = image.contiguous(memory_format=torch.channels_last)
    parts = {"first": first.clone(), "second": second.clone()}
    predictor = serve(Blend(), (nhwc, parts, 2.0), {"bias": bias.clone()})
    capfd.readouterr()

    for _ in range(5):
        (result,) = predictor.run(image, {"second": second, "first": first}, bias.cpu())
        assert torch.equal(result, Blend()(image, parts, 2.0, bias=bias))
    assert predictor.statistics().replays == (0 if device == "cpu" else 2)

    with pytest.raises(ValueError, match=r"'input 1': expected float32 \(2, 3, 4, 5\), got"):
        predictor.run(image[:1], parts, bias)
    with pytest.raises(ValueError, match="expected the keys first, second, got the keys third"):
        predictor.run(image, {"third": first}, bias)
    with pytest.raises(ValueError, match="leave out any number that was compiled in"):
        predictor.run(image, parts, 3.0, bias)
    assert capfd.readouterr() == ("", "")


def test_a_failed_operator_raises(serve, device, capfd):
    x, lengths = torch.rand(2, 5, 3, device=device), torch.tensor([5, 4], device=device)
    predictor = serve(Nearest(), (x, lengths))
    capfd.readouterr()
    if device == "cpu":  # On a GPU the operator clamps a length, rather than wait to check it.
        with pytest.raises(RuntimeError, match=r"forward failed: .*x_lengths"):
            predictor.run(x, lengths + 1)
    assert torch.equal(predictor.run(x, lengths)[0], Nearest()(x, lengths))
    output, errors = capfd.readouterr()
    # Newer releases of torch compile this line into the package itself.
    assert (output, re.sub(r"Error: aoti_torch_proxy_executor.*\n", "", errors)) == ("", "")


def test_a_package_that_waits_runs_plainly(serve, device, capfd):
    inputs = torch.randn(6, 9, device=device)
    predictor = serve(Positive(), (inputs[0].clone(),))
    capfd.readouterr()
    for x in inputs:
        assert torch.equal(predictor.run(x)[0], Positive()(x))
    assert capfd.readouterr() == ("", "")


def test_a_package_with_state_is_found_out(serve, device):
    predictor = serve(Counter(), (torch.ones(1, device=device),))
    assert [predictor.run(torch.ones(1))[0].item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert predictor.statistics().has_state
