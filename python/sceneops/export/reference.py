"""The eager model that a file is checked against: a private copy, which every run finds as new."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .calls import Call, flatten_results
from .optimize.copying import copy_for_inference
from .rounding import EagerMode, Rounding
from .state import Snapshot, find_counters, protecting
from .traits import watching_images

Results = dict[str, Tensor]

_INDEXING = ("index", "embedding", "gather", "scatter", "take", "nll_loss")
_TAGS_OF_UNKNOWN_SIZES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


def keeping_seeds(device: torch.device) -> AbstractContextManager[None]:
    """Returns a context after which the random generators are as they were."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


@contextmanager
def repeatable(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Runs without gradients or TF32, and from a seed. The caller's settings are restored."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(keeping_seeds(device))
        for generator in _generators(device):
            generator.manual_seed(seed)
        # TF32 would blow a difference in the last bit up to 1e-3.
        kinds = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
        for kind in kinds if device.type == "cuda" else ():
            stack.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
            kind.fp32_precision = "ieee"
        yield


def _generators(device: torch.device) -> list[torch.Generator]:
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


class Reference:
    """Runs a copy of `model`, first on `example`, and keeps what that shows of it.

    Attributes:
        writes_tensors: Whether a call writes to the model's tensors in place.
        assigned: The attributes that a call assigns to. Only a scripted model keeps those.
        counters: The integers among them that change in every call, and steer the model.
        is_growing: Whether one of them holds more items after every call.
    """

    def __init__(self, model: nn.Module, example: Call) -> None:
        self.model = copy_for_inference(model)  # Never called, so that it keeps the model's state.
        tensors = [*model.parameters(), *model.buffers(), *example.tensors.values()]
        self.device = next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))
        self._spare = spare = copy_for_inference(model)
        before = Snapshot(spare)
        arguments = dict(zip(example.arguments, example.copies(), strict=True))
        with (
            protecting(model),
            repeatable(self.device),
            watching_images(spare, arguments) as self.images,
        ):
            generators = _generators(self.device)
            seeds = [x.get_state() for x in generators]
            self._known = {example: flatten_results(spare(*arguments.values()))}
            self.is_random = not all(map(torch.equal, seeds, (x.get_state() for x in generators)))
        self.has_unknown_sizes = False  # Whether a size has been seen to depend on values.

        first = Snapshot(spare)
        self.writes_tensors, self.assigned = before.has_written(), before.assigned(first)
        self.has_state = self.writes_tensors or bool(self.assigned)
        self.counters: list[str] = []
        self.is_growing = False
        if self.assigned:
            with repeatable(self.device):
                used = find_counters(spare, self.assigned, lambda: spare(*example.copies()))
            second = Snapshot(spare)
            self.counters = [x for x in used if x in first.assigned(second)]
            self.is_growing = first.has_grown(second)

    def results(self, call: Call) -> Results:
        """Returns the results of a first call."""
        if call not in self._known:
            model = copy_for_inference(self.model) if self.has_state else self._spare
            with repeatable(self.device), _Rehearsal() as rehearsal:
                self._known[call] = flatten_results(model(*call.copies()))
            self.has_unknown_sizes |= rehearsal.has_unknown_sizes
        return self._known[call]

    def takes(self, call: Call, after: Sequence[Call] = ()) -> bool:
        """Returns whether the model runs on arguments that were made up, `after` other calls."""
        try:
            if after and self.has_state:
                with _Rehearsal():
                    self.series([*after, call])
            else:
                self.results(call)
        except Exception:  # Models refuse a shape with any type of error.
            return False
        return True

    def series(self, calls: Sequence[Call]) -> list[Results]:
        """Returns the results of calls that follow each other."""
        if not self.has_state and not self.is_random:
            return [self.results(call) for call in calls]
        model = copy_for_inference(self.model)
        with repeatable(self.device):
            return [flatten_results(model(*call.copies())) for call in calls]

    def rounded_series(
        self, calls: Sequence[Call], dtype: torch.dtype, trial: int
    ) -> tuple[list[Results], bool]:
        """Returns `series` under `Rounding` and with another seed, and its `has_chosen`."""
        model, arguments = copy_for_inference(self.model), [call.copies() for call in calls]
        sources: list[Any] = list(model.parameters())
        # A lower precision applies to the layers, and not to what comes before them.
        if dtype == torch.float32 or not sources:
            sources += [x for x in tree_leaves(arguments) if isinstance(x, Tensor)]
        floats = [x for x in sources if x.is_floating_point()]
        with repeatable(self.device, seed=1 + trial), _Rehearsal():
            with Rounding(floats, dtype, trial) as rounding:
                results = [tree_map_only(Tensor, _unmarked_copy, model(*x)) for x in arguments]
            return [flatten_results(x) for x in results], rounding.has_chosen


def _unmarked_copy(x: Tensor) -> Tensor:
    with torch._C._DisableTorchDispatch():
        return x.clone()


class _Rehearsal(EagerMode):
    """Watches a call on made-up arguments, and notes whether sizes depend on values.

    Such arguments may lead to an index that is out of range, which on a GPU would cost the process
    its CUDA context. So each indexing operator is first tried on the CPU, which raises instead.
    """

    has_unknown_sizes = False

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.has_unknown_sizes |= function.namespace not in ("aten", "prim", "sceneops") or any(
            tag in function.tags for tag in _TAGS_OF_UNKNOWN_SIZES
        )
        is_indexing = function.namespace == "aten" and any(
            x in function.__name__ for x in _INDEXING
        )
        if is_indexing and any(isinstance(x, Tensor) and x.is_cuda for x in tree_leaves(args)):
            copies, options = tree_map_only(
                Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs)
            )
            function(*copies, **options)
        return function(*args, **kwargs)
