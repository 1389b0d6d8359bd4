"""The sparse backbones, from voxel features to the dense map, beside spconv and spconv-triton."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from bench import plain, plain_sparse, plain_voxels, workloads
from bench.backbones import Backbone
from bench.families.voxel import Cloud, Setting
from bench.machine import H100_ALLOWANCE
from bench.result import REPLAYED, UNFUSED
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget
from sceneops.compat import spconv

PEERS = {"cuda": "spconv-triton", "cpu": "spconv"}
CONTENDERS = (OURS, REPLAYED, UNFUSED, *PEERS.values(), "eager")
# Of the dense map's largest value. TF32 would not pass for float32.
TOLERANCES = {torch.float16: 0.02, torch.float32: 1e-4}
# Of a gradient's norm. Rounding switches a few ReLUs, and the error goes with the root of their
# share: up to 0.2 in float16. An unrelated gradient is off by 1.4.
GRADIENT_TOLERANCES = {torch.float16: 0.4, torch.float32: 0.02}
# Of the dense map's gradient. It keeps the other gradients within float16's range.
GRADIENT_SCALE = 2**-6


@dataclass(frozen=True)
class Case:
    """A backbone and its input."""

    cloud: Cloud
    setting: Setting
    is_residual: bool
    # For inference in float16 on an H200.
    target_ms: float


# spconv-triton tunes a layer on the first input that it sees, and keeps that for every backbone.
# So the larger comes first, where its kernels are more of its time.
CASES = {
    "CenterPoint": Case(workloads.lidar_sweeps, workloads.NUSCENES_VOXELS, True, 1.5),
    "SECOND": Case(workloads.kitti_sweep, workloads.KITTI_VOXELS, False, 0.5),
}


class Problem:
    """A case's voxels and weights on a device, with the runs that any package can make of them."""

    def __init__(self, case: Case, device: str) -> None:
        size, bounds, *limits = case.setting
        points, cells, counts = plain_voxels.voxelize(case.cloud(), (size, bounds), *limits)
        self.features = (points.sum(dim=1) / counts[:, None]).to(device)
        self.sites = torch.nn.functional.pad(cells, (1, 0)).int().to(device)
        x, y, z = (round((bounds[3 + axis] - bounds[axis]) / size[axis]) for axis in range(3))
        self.shape, self.is_residual, self.device = [z + 1, y, x], case.is_residual, device
        self.state = Backbone(spconv, self.features.size(1), self.is_residual).state_dict()

        # With their input's statistics, the batch norms keep every layer's values near 1.
        model = self._model(plain_sparse)
        level_sizes: list[int] = []
        for norm in model.norms:
            norm.momentum = 1.0
            norm.register_forward_pre_hook(lambda _, inputs: level_sizes.append(len(inputs[0])))
        with torch.no_grad():
            self.grad = GRADIENT_SCALE * torch.randn(self._dense(plain_sparse, model).shape)
        self.state = model.state_dict()
        # For a CUDA graph, which cannot rerun: what a plain call starts with, or more if needed.
        self.capacity = max(4 * len(self.sites), *level_sizes)

    def inference(self, package: ModuleType, dtype: torch.dtype) -> Run:
        """The package's layers in eval mode, one by one."""
        model = self._model(package).to(dtype).eval().requires_grad_(False)
        if package.__name__ == "spconv.pytorch":
            model.convs.train()  # On the CPU it refuses a bias in eval mode.
        return partial(self._dense, package, model, self.features.to(dtype))

    def fused(self, dtype: torch.dtype, capacity: int | None = None) -> Run:
        """Our one operator for the whole backbone."""
        model, channels = self._model(spconv).eval(), self.features.size(1)
        fused = spconv.FusedBackbone(model, channels, self.shape, dtype=dtype, capacity=capacity)
        return partial(fused, self.features.to(dtype), self.sites, 1)

    def training(self, package: ModuleType, dtype: torch.dtype) -> Run:
        """A step under autocast to `dtype`. It returns the map, and each parameter's gradient."""
        model, grad = self._model(package), self.grad.to(self.device, dtype)
        # Before a batch norm, a bias's gradient is only rounding. It is computed, but not returned.
        biases = [conv.bias for conv in model.convs if conv.bias is not None]
        parameters = [*(conv.weight for conv in model.convs), *model.norms.parameters()]

        def step() -> list[Tensor]:
            with torch.autocast(self.device, dtype, enabled=dtype != torch.float32):
                dense = self._dense(package, model)
            grads = torch.autograd.grad(dense, [*parameters, *biases], grad)
            return [dense.detach(), *grads[: len(parameters)]]

        return step

    def _model(self, package: ModuleType) -> Any:
        model = Backbone(package, self.features.size(1), self.is_residual)
        model.load_state_dict(self.state)
        return model.to(self.device)

    def _dense(self, package: ModuleType, model: Any, features: Tensor | None = None) -> Tensor:
        features = self.features if features is None else features
        x = package.SparseConvTensor(features, self.sites, self.shape, 1)
        return model(x).dense().flatten(1, 2)


def _replayed(run: Run) -> Run:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()

    # The graph reads the weights, which `run` keeps alive.
    def replay(_owner: Run = run) -> Any:
        graph.replay()
        return result

    return replay


def _peer(make: Callable[[ModuleType], Run], check: Callable[[Any], None], device: str) -> Run:
    if device == "cuda":
        return make(importlib.import_module("spconv_triton.pytorch"))
    package = importlib.import_module("spconv.pytorch")
    # Its backward pass asks for a CUDA stream, which it does not use on the CPU.
    package.ops.get_current_stream = lambda: 0
    run = make(package)
    # On several threads its results differ from call to call, so it is checked on one.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        check(run())
    finally:
        torch.set_num_threads(threads)
    return run


def check_step(actual: Sequence[Tensor], expected: Sequence[Tensor], dtype: torch.dtype) -> None:
    """Compares the results of `Problem.training`."""
    plain.assert_close(actual[0], expected[0], TOLERANCES[dtype])
    for index, (grad, true_grad) in enumerate(zip(actual[1:], expected[1:], strict=True)):
        error = float((grad - true_grad).norm() / true_grad.norm())
        if not error <= GRADIENT_TOLERANCES[dtype]:
            raise AssertionError(f"relative error {error:.2g} in gradient {index}")


def contest(case: Case, dtype: torch.dtype, is_training: bool, device: str) -> Contest:
    """Every result is compared with plain PyTorch's in float32."""
    problem = Problem(case, device)
    run_of = problem.training if is_training else problem.inference
    make = partial(run_of, dtype=dtype)
    expected = cache(lambda: run_of(plain_sparse, torch.float32)())

    def check(result: Any) -> None:
        if is_training:
            check_step(result, expected(), dtype)
        else:
            plain.assert_close(result, expected(), TOLERANCES[dtype])

    contenders: dict[str, Contender] = {OURS: partial(make, spconv)}
    if not is_training:
        contenders = {OURS: partial(problem.fused, dtype), UNFUSED: partial(make, spconv)}
    if not is_training and device == "cuda":
        contenders[REPLAYED] = lambda: _replayed(problem.fused(dtype, problem.capacity))
    contenders[PEERS[device]] = partial(_peer, make, check, device)
    contenders["eager"] = partial(make, plain_sparse)
    return Contest(contenders, check, unchecked=(PEERS["cpu"],))


def rows(device: str) -> Iterator[Row]:
    """Inference and a training step of each backbone. float16 is timed only on the GPU."""
    for dtype in (torch.float16, torch.float32) if device == "cuda" else (torch.float32,):
        is_half = dtype == torch.float16
        for name, case in CASES.items():
            for work in ("inference", "training step"):
                target: TimeTarget | RatioTarget = RatioTarget(0.5, PEERS[device])
                if is_half and work == "inference":
                    target = TimeTarget(H100_ALLOWANCE * case.target_ms, case.target_ms)
                make = partial(contest, case, dtype, work != "inference", device)
                title = f"{name} backbone{' float16' * is_half} {work}"
                yield Row(title, "targets", device, "call", make, target)
