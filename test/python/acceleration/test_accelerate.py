"""What `accelerate` does with models that it has no rule for."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import sceneops
from support.runner import slow


@slow
def test_another_model_is_left_alone_and_imports_no_library():
    program = """if True:
        import sys, torch, sceneops
        print(sceneops.accelerate(torch.nn.TransformerEncoderLayer(8, 2)))
        print({"transformers", "torchvision"} & set(sys.modules))
    """
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stdout == "Replaced nothing\nset()\n", process.stderr


def test_what_it_cannot_change_is_refused():
    with pytest.raises(TypeError, match=r"must be an nn\.Module, but got OrderedDict"):
        sceneops.accelerate(nn.Linear(1, 1).state_dict())
    with pytest.raises(TypeError, match="must not be TorchScript"):
        sceneops.accelerate(torch.jit.script(nn.ReLU()))
