"""Lets the TorchScript tests run, rather than skip, on a torch that has made it private."""

import torch
from torch.jit._async import fork, wait
from torch.jit._script import interface

from sceneops import _torchscript

PRIVATE_SINCE_2_16 = {name: getattr(_torchscript, name) for name in _torchscript.__all__} | {
    "fork": fork,
    "interface": interface,
    "wait": wait,
}


def restore_public_names() -> None:
    for name, function in PRIVATE_SINCE_2_16.items():
        if not hasattr(torch.jit, name):
            setattr(torch.jit, name, function)
