"""Lets the TorchScript tests run, rather than skip, on a torch that has made it private."""

import torch
from torch.jit._async import fork, wait
from torch.jit._script import interface

from sceneops import jit

PRIVATE_SINCE_2_16 = {name: getattr(jit, name) for name in jit.__all__} | {
    "fork": fork,
    "interface": interface,
    "wait": wait,
}


def restore_public_names() -> None:
    for name, function in PRIVATE_SINCE_2_16.items():
        if not hasattr(torch.jit, name):
            setattr(torch.jit, name, function)
