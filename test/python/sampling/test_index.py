import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import sceneops
from chamfer.scenes import SCENES, grid, scene
from sceneops import NeighborIndex
from sceneops.export import save_model
from support.compare import assert_identical, assert_near
from support.running import saved_and_loaded


def check(index, query, points, k, lengths=None, norm=2):
    assert_identical(
        index.knn(query, k, norm=norm), sceneops.knn(query, points, k, None, lengths, norm)
    )
    assert_identical(
        index.ball_query(query, 1.5, k), sceneops.ball_query(query, points, 1.5, k, None, lengths)
    )


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("size", [0, 1, 33, 1024, 1025, 33_000])
def test_an_index_from_either_device_has_the_bits_of_knn(device, size, dtype):
    query, points = (grid(3, n, 3, dtype=dtype).to(device) for n in (20, size))
    lengths = torch.tensor([size, 0, min(size, 35)], device=device)
    for index in (NeighborIndex(points, lengths), NeighborIndex(points.cpu(), lengths.cpu())):
        check(index.to(device), query, points, 70, lengths)
        check(index.cpu(), query.cpu(), points.cpu(), 1, lengths.cpu(), norm=1)


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("name", SCENES)
def test_hard_clouds(device, name, dims):
    query, points = (x.to(device) for x in scene(name, 200, 2000, dims))
    check(NeighborIndex(points), query, points, 9)


def test_real_scans_with_few_and_many_queries(device, scan):
    points = scan.to(device)
    for step in (100, 2):
        check(NeighborIndex(points), points[:, ::step] + 0.01, points, 4)


@pytest.mark.parametrize("shape", [(3,), (0, 3), (5, 3), (2, 4, 5, 3)])
def test_one_cloud_takes_queries_of_any_shape_and_gives_them_gradients(device, shape):
    points = torch.randn(6, 3, device=device)
    query = torch.randn(shape, device=device, requires_grad=True)
    index, rows = NeighborIndex(points), query.view(1, -1, 3)
    for actual, expected in [
        (index.knn(query, 8), sceneops.knn(rows, points[None], 8)),
        (index.ball_query(query, 2.0, 8), sceneops.ball_query(rows, points[None], 2.0, 8)),
    ]:
        assert_identical(actual, [x.view(*shape[:-1], 8) for x in expected])
        assert_near(*(torch.autograd.grad(x[0].sum(), query)[0] for x in (actual, expected)))


class Map(nn.Module):
    def __init__(self, size=500):
        super().__init__()
        self.index = NeighborIndex(torch.randn(size, 3))

    def forward(self, query):
        return self.index.knn(query, 2) + self.index.ball_query(query, 0.5, 3)


def test_casts_copies_and_later_writes_leave_it_whole():
    points, query = torch.randn(100, 3), torch.randn(9, 3)
    index = NeighborIndex(points)
    expected = index(query, 3)
    points.zero_()
    stream = io.BytesIO()
    torch.save(index, stream)
    stream.seek(0)
    for same in (copy.deepcopy(index).half(), torch.load(stream, weights_only=False)):
        assert_identical(same(query, 3), expected)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index(query, 3), range(8)):
            assert_identical(found, expected)


def test_state_of_any_size_loads_but_never_half_of_it():
    model, other, query = Map(), Map(0), torch.randn(9, 3)
    other.load_state_dict(model.state_dict())
    assert_identical(other(query), model(query))
    state = Map().state_dict()
    with pytest.raises(RuntimeError, match="loaded together"):
        other.load_state_dict({"index.bits": state["index.bits"]}, strict=False)
    with pytest.raises(RuntimeError, match="must be the one that was built"):
        other.load_state_dict(state | {"index.tree": state["index.tree"][1:]})
    with pytest.raises(RuntimeError, match="must have dtype int32"):
        other.load_state_dict({name: x.float() for name, x in state.items()})
    assert_identical(other(query), model(query))


def test_an_average_of_its_buffers_is_never_searched(device):
    model, query = Map().to(device), torch.randn(9, 3, device=device)
    average = torch.optim.swa_utils.get_ema_avg_fn()
    copied, rounded = (AveragedModel(model, avg_fn=average, use_buffers=x) for x in (False, True))
    for each in (copied, rounded) * 2:
        each.update_parameters(model)
    assert_identical(copied(query), model(query))
    with pytest.raises(ValueError, match="such as a moving average"):
        rounded(query)
    with pytest.raises(RuntimeError, match="such as a moving average"):
        model.load_state_dict(rounded.module.state_dict())
    if device == "cuda":
        rounded.module.index.tree = rounded.module.index.tree.clone()
        assert rounded(query)[0].isnan().all()


@pytest.mark.cuda
def test_a_copy_never_waits():
    index, query = NeighborIndex(torch.randn(99, 3).cuda()), torch.randn(9, 3).cuda()
    loaded = NeighborIndex(query)
    for _ in range(2):
        loaded.load_state_dict(index.state_dict())
    copies = loaded, copy.deepcopy(index), saved_and_loaded(torch.jit.script(index))
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = [each(query) for each in copies]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for each in found:
        assert_identical(each, index(query))


def test_its_buffers_may_be_written_again_before_the_backward_pass():
    index, query = NeighborIndex(torch.zeros(1, 3)), torch.ones(3, requires_grad=True)
    dist, _ = index(query)
    index.bits.copy_(index.bits.clone())  # As DistributedDataParallel does.
    assert torch.autograd.grad(dist, query)[0].tolist() == [2, 2, 2]


def test_it_is_saved_in_a_model(device, tmp_path, runner):
    model, seen, unseen = Map(), torch.randn(9, 3), torch.randn(14, 3)
    expected = model(unseen)
    sizes = ({0: torch.export.Dim.DYNAMIC},)
    for saved in (
        saved_and_loaded(torch.jit.trace(model, seen)),
        torch.export.export(model, (seen,), dynamic_shapes=sizes).module(),
    ):
        assert_identical(saved(unseen), expected)
    save_model(model, seen, tmp_path / "map.pt", precision="half", progress=False)
    results = runner("map.pt", unseen, "--device", device)
    assert_identical(map(torch.from_numpy, results), expected)


@pytest.mark.kernels
def test_a_damaged_tree_causes_no_stray_access(device):
    index = NeighborIndex(torch.randn(2000, 3, device=device))
    index.tree[7::7].random_(-(2**31), 2**31 - 1)
    query = torch.randn(50, 3, device=device, requires_grad=True)
    index.knn(query, 40)[0].sum().backward()
    assert index.ball_query(query, 1.0, 40)[1].max() < 2000


def test_errors():
    index = NeighborIndex(torch.ones(2, 40, 3))
    with pytest.raises(ValueError, match="D from 1 to 3"):
        NeighborIndex(torch.ones(5, 4))
    with pytest.raises(ValueError, match=r"query must have shape \(B, M, D\)"):
        index.knn(torch.ones(5, 3), 1)
    with pytest.raises(TypeError, match="query must not be wider"):
        index.knn(torch.ones(2, 5, 3).double(), 1)
    index.tree = index.tree[1:]
    with pytest.raises(ValueError, match="tree must be the one that was built"):
        index.knn(torch.ones(2, 5, 3), 1)
