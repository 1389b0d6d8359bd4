import json

import pytest
import torch

import sceneops


@pytest.fixture
def serve(tmp_path):
    """Scripts a model, saves it with the given record of its inputs, and opens it."""

    def serve(model, device="cpu", inputs=None, **options):
        files = {"sceneops.json": json.dumps({"format": 1, "inputs": inputs})} if inputs else {}
        torch.jit.script(model).save(tmp_path / "model.pt", _extra_files=files)
        return sceneops.Predictor(tmp_path / "model.pt", device, **options)

    return serve
