"""Serves a saved model from Triton's Python backend through a Predictor, and so with CUDA graphs.

docs/triton.md says where to put this file.
"""

import json
from pathlib import Path
from typing import Any

import triton_python_backend_utils as backend
from torch.utils.dlpack import from_dlpack, to_dlpack

import sceneops


class TritonPythonModel:
    """Triton makes one of these, in a process of its own, for each instance of the model."""

    def initialize(self, settings: dict[str, str]) -> None:
        """Opens the model.pt or model.pt2 that lies beside this file."""
        config = json.loads(settings["model_config"])
        self.inputs = [entry["name"] for entry in config["input"]]
        self.outputs = [entry["name"] for entry in config["output"]]
        is_on_gpu = settings["model_instance_kind"] == "GPU"
        device = f"cuda:{settings['model_instance_device_id']}" if is_on_gpu else "cpu"
        (file,) = Path(__file__).parent.glob("model.pt*")
        self.predictor = sceneops.Predictor(file, device, results_on_host=True)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Answers each request with a call of its own."""
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        tensors = (backend.get_input_tensor_by_name(request, name) for name in self.inputs)
        try:
            results = self.predictor.run(*(from_dlpack(x.to_dlpack()) for x in tensors))
        except (ValueError, TypeError, RuntimeError) as error:
            return backend.InferenceResponse(error=backend.TritonError(str(error)))
        # Not through NumPy, whose version 2 gives empty results in older releases of the backend.
        outputs = map(backend.Tensor.from_dlpack, self.outputs, map(to_dlpack, results))
        return backend.InferenceResponse(list(outputs))
