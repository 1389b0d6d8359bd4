"""The benchmark must notice a wrong layer in PWC-Net, and a mistake in its own arguments."""

import importlib
import sys

import pytest
import torch
from sceneops.models import PWCNet

from support.convolutions import QuickHalfConvolutions


@pytest.fixture(autouse=True)
def _bench_is_importable(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)


@pytest.fixture(autouse=True)
def _quick_half_convolutions():
    with QuickHalfConvolutions():
        yield


def checked_run(network, device):
    frame = torch.rand(1, 3, 64, 128, dtype=torch.float16, device=device)
    network.to(device, torch.float16).requires_grad_(False)
    family = importlib.import_module("bench.families.pwcnet")
    return family.checked_run(network, (frame, frame.roll((2, 5), (2, 3))))


def test_correct_layers_pass_and_are_timed_without_hooks(device):
    network = PWCNet()
    assert checked_run(network, device)().shape == (1, 2, 64, 128)
    assert not any(module._forward_hooks for module in network.modules())


@pytest.mark.parametrize(
    ("layer", "fault"),
    [
        pytest.param("cost_volume", lambda _, inputs, output: 0 * output, id="zero cost"),
        pytest.param("cost_volume", lambda _, inputs, output: output.flip(1), id="mirrored cost"),
        pytest.param("warp", lambda _, inputs, output: 0 * output, id="zero warp"),
        pytest.param("warp", lambda _, inputs, output: inputs[0], id="no warp"),
    ],
)
def test_a_wrong_layer_fails(layer, fault):
    network = PWCNet()
    network.get_submodule(layer).register_forward_hook(fault)
    with pytest.raises(AssertionError, match="relative error"):
        checked_run(network, "cpu")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--contenders=sceneop", "invalid choice: 'sceneop'"),
        ("--without=compile", "invalid choice: 'compile'"),
        ("--rows=(", "bad regular expression '('"),
        ("--json=no/x.json", "in an existing folder"),
        ("--markdown=.", "in an existing folder"),
    ],
)
def test_bad_arguments_are_refused_up_front(argument, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["bench", argument])
    with pytest.raises(SystemExit, match="2"):
        importlib.import_module("bench.__main__").parse_arguments()
    assert message in capsys.readouterr().err
