"""Runs a call out of memory at its first allocation, then at its second, until it succeeds."""

import copy
import itertools
import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial

import torch
from torch.cuda import _gpu_trace
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sceneops
from chamfer.scenes import PRUNED
from library.table import TABLE, Call, frame, reals, strided
from nms.switches import CUDA_ALL_PAIRS_LIMIT, CUDA_LABELLED_ALL_PAIRS_LIMIT, CUDA_OWN_SORT_LIMIT
from support.compare import assert_agree, assert_all, assert_identical
from support.running import deterministic_algorithms


class GpuAllowance:
    """Lets torch's allocator itself refuse. Its trace cannot be turned off again in a process."""

    def __init__(self):
        torch.cuda.init()
        self.empty_pool, self.left, self.undo = torch.cuda.MemPool(), None, ExitStack()
        torch._C._activate_gpu_trace()
        _gpu_trace.register_callback_for_memory_allocation(self._count)

    def _count(self, _address=None):
        if self.left is None:
            return
        self.left -= 1
        if self.left == 0:
            # A limit alone would let the allocator reuse what it has cached.
            self.undo.enter_context(torch.cuda.use_mem_pool(self.empty_pool))
            limit = torch.cuda.set_per_process_memory_fraction
            self.undo.callback(limit, torch.cuda.get_per_process_memory_fraction())
            limit(0.0)

    @contextmanager
    def __call__(self, allowed):
        before = torch.cuda.memory_stats()
        with self.undo:
            self.left = allowed + 1
            self._count()
            try:
                yield
            except SystemError as error:
                # The trace also runs Python when a tensor is freed, and so loses an exception that
                # is unwinding past a temporary.
                assert torch.cuda.memory_stats()["num_ooms"] > before["num_ooms"]
                raise torch.OutOfMemoryError from error
            finally:
                self.left = None
        made = "allocation.all.allocated"
        assert torch.cuda.memory_stats()[made] - before[made] <= allowed


class CpuAllowance(TorchDispatchMode):
    """The CPU's allocator has no hook, so this counts the operators that return new tensors."""

    def __init__(self, allowed):
        super().__init__()
        self.left = allowed

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        returns = function._schema.returns
        if any("Tensor" in str(entry.type) and entry.alias_info is None for entry in returns):
            self.left -= 1
            if self.left < 0:
                raise torch.OutOfMemoryError(str(function))
        return function(*args, **(kwargs or {}))


@cache
def _allowance(device):
    return GpuAllowance() if device == "cuda" else CpuAllowance


def exhaust(device, fresh, run, contents, effects=lambda _: []):
    """`run` takes what `fresh` makes.

    `contents` lists what a failure must leave as it was, and `effects` what a success changes
    beside its results.
    """

    def outcome(subject, allowance):
        torch.manual_seed(0)
        with allowance:
            results = run(subject)
        return list(filter(torch.is_tensor, tree_leaves([results, effects(subject)])))

    before, expected = contents(fresh()), outcome(fresh(), nullcontext())
    for allowed in itertools.count():
        subject = fresh()
        try:
            actual = outcome(subject, _allowance(device)(allowed))
        except torch.OutOfMemoryError:
            assert_identical(contents(subject), before)
            assert_all(assert_agree, outcome(subject, nullcontext()), expected)
        else:
            assert_all(assert_agree, actual, expected)
            return


def _exhaust_call(device, name, rows, layout=torch.clone, is_deterministic=False, **replaced):
    call = Call(name, rows, device)
    call.arguments.update({key: make().to(device) for key, make in replaced.items()})
    with deterministic_algorithms(is_deterministic):
        exhaust(
            device,
            partial(call.changed, layout),
            call.outcome,
            lambda arguments: list(filter(torch.is_tensor, tree_leaves(arguments))),
        )


def operator_checks():
    """Strided inputs need copies, and large ones take the kernels' other methods."""
    checks = {}
    # That one may grow before its insert fails, which the containers' checks allow for.
    for name in TABLE.keys() - {"hash_insert_growing_"}:
        checks[f"{name}-strided"] = partial(_exhaust_call, name=name, rows=9, layout=strided)
        rows = 50 if name == "grid_depth_blocks" else CUDA_LABELLED_ALL_PAIRS_LIMIT + 1
        checks[f"{name}-large"] = partial(_exhaust_call, name=name, rows=rows)
    for name in ("_warp_backward", "_knn_backward", "_grid_blend"):
        checks[f"{name}-deterministic"] = partial(checks[f"{name}-strided"], is_deterministic=True)
    cloud, maps = partial(torch.randn, 1, PRUNED, 3), partial(reals, 2, 16, 5, 6)
    others = {
        "nms-bvh": {"rows": CUDA_ALL_PAIRS_LIMIT + 1},
        "nms-sorted_by_cub": {"rows": CUDA_OWN_SORT_LIMIT + 1},
        "chamfer-pruned": {"rows": 1, "x": cloud, "y": cloud},
        "knn-pruned": {"rows": 1, "query": cloud, "points": cloud},
        "roi_align-staged": {"rows": 9, "input": maps},
    }
    for label, options in others.items():
        checks[label] = partial(_exhaust_call, name=label.split("-")[0], **options)
    return checks


CONTAINERS = {
    "engine": lambda: sceneops.ASHEngine(3, 8, grow=True),
    "set": lambda: sceneops.HashSet(3, 8, grow=True),
    "map": lambda: sceneops.HashMap(3, [3, 3], 8, grow=True),
    "embedding": lambda: sceneops.HashEmbedding(3, 8, 2, grow=True),
    "grid": lambda: sceneops.SparseDenseGrid(3, 8, 2, 2, grow=True),
    "bounded": lambda: sceneops.BoundedSparseDenseGrid(3, 8, 2, 2, 3, grow=True),
}
# Each takes the container, and keys of which some are new and do not fit.
CHANGES = {
    "engine-assign": lambda engine, keys: engine.assign(keys),
    "engine-erase": lambda engine, keys: engine.erase(keys),
    "engine-resize": lambda engine, _: engine.resize(7),
    "engine-reserve": lambda engine, _: engine.reserve(20),
    "set-insert": lambda members, keys: members.insert(keys),
    "set-resize": lambda members, _: members.resize(7),
    "map-insert": lambda table, keys: table.insert(keys, [keys.float(), keys.float().flip(1)]),
    "map-resize": lambda table, _: table.resize(7),
    "map-reserve": lambda table, _: table.reserve(20),
    "map-clear": lambda table, _: table.clear(),
    "embedding-spatial_init_": lambda embedding, keys: embedding.spatial_init_(keys),
    "grid-spatial_init_": lambda grid, keys: grid.spatial_init_(keys.float()),
    "grid-depth_init_": lambda grid, _: grid.depth_init_(*frame(5), 0.5),
    "grid-integrate_": lambda grid, _: grid.integrate_(*frame(5), 0.5),
    "grid-gaussian_filter_": lambda grid, _: grid.gaussian_filter_(3, 1.0),
    "grid-prune_": lambda grid, keys: grid.prune_(keys),
    "grid-reserve": lambda grid, _: grid.reserve(20),
    "bounded-dense_init_": lambda grid, _: grid.dense_init_(),
}


def _rows(container):
    rows = [getattr(container, name) for name in getattr(container, "row_names", [])]
    return rows + [tensor.grad for tensor in rows if tensor.grad is not None]


def _contents(container):
    """The capacity is left out: a growth may succeed before the insert that needed it fails."""
    engine = getattr(container, "engine", container)
    engine.verify()
    keys, indices = engine.items()
    assert all(len(rows) == engine.capacity for rows in _rows(container)), "rows were left behind"
    return [keys, indices, *(rows.detach()[indices] for rows in _rows(container))]


def _exhaust_container(device, label):
    original = CONTAINERS[label.split("-")[0]]().to(device)
    keys = torch.cartesian_prod(*[torch.arange(3, dtype=torch.int32, device=device)] * 3)
    engine = getattr(original, "engine", original)
    engine.insert_keys(keys[:8])
    engine.erase(keys[2:4])
    for rows in _rows(original):
        rows.detach().copy_(reals(*rows.shape).abs())

    def fresh():
        container = copy.deepcopy(original)
        for parameter in container.parameters():
            parameter.grad = parameter.detach() + 1
        return container

    exhaust(device, fresh, lambda subject: CHANGES[label](subject, keys), _contents, _contents)


def container_checks():
    return {label: partial(_exhaust_container, label=label) for label in CHANGES}


def report(checks, device):
    """The traceback of each check that fails."""
    for label, check in checks.items():
        torch.manual_seed(0)
        try:
            check(device)
        except Exception:
            print(label, traceback.format_exc(limit=-4), sep="\n")
