"""Families of random cases. Each runs its operators on the inputs that a `Draw` gives it.

A family returns the results that must have the same bits everywhere, and those that may round
otherwise. The latter's inputs are whole or positive wherever a cancellation could leave nothing but
rounding, which no tolerance at the scale of the result would cover.
"""

import math
from functools import partial
from random import Random

import torch

import sceneops
from chamfer import scenes as clouds
from correlation.oracle import correlation_shape
from grid.dense import camera
from grid.oracle import MODES, derivatives, with_embeddings
from hash.oracle import universe
from nms import samples as boxes
from nms import switches
from roi_align.cases import Case as Pooling
from support.running import deterministic_algorithms
from support.tensors import DTYPES, LAYOUTS, integers
from voxel import samples as voxels

INDEX_DTYPES = [torch.int32, torch.int64]
# The layouts that keep the values, by the least rank that they need.
LEAST_RANKS = {"strided": 1, "unaligned": 1, "transposed": 2, "cropped": 2, "channel_slice": 2}
LEAST_RANKS |= {"channels_last": 3, "channels_last_slice": 3, "unaligned_channels_last": 3}


class Draw:
    """Seeded choices, which it records. Neither the device nor the layouts affect the others."""

    def __init__(self, seed, device, varies_layouts):
        torch.default_generator.manual_seed(seed)
        self.rng, self.layout_rng, self.device = Random(seed), Random(f"layouts {seed}"), device
        self.chosen = {"seed": seed, "layouts": []}
        styles = ["contiguous", "contiguous", "channels_last", "mixed", "mixed"]
        self.style = self.layout_rng.choice(styles) if varies_layouts else "contiguous"

    def one(self, name, choices):
        self.chosen[name] = self.rng.choice(list(choices))
        return self.chosen[name]

    def flag(self, name):
        return self.one(name, [False, True])

    def dtype(self, name="dtype"):
        return self.one(name, [torch.float32, *DTYPES])

    def size(self, name, most, switches=(), least=1):
        """Of any magnitude. Half the sizes lie at or beside a switch or a power of two."""
        most = max(int(most), least)
        size = int(least * ((most + 1) / least) ** self.rng.random() ** 0.6)
        if self.rng.random() < 0.5:
            edges = [edge for edge in switches if edge <= most]
            edge = self.rng.choice([2 ** round(math.log2(size)), self.rng.choice(edges or [size])])
            size = edge + self.rng.choice([-1, 0, 0, 1])
        return self.one(name, [min(max(size, least), most)])

    def put(self, tensor):
        """The tensor on the device, in some layout."""
        tensor, layout = tensor.to(self.device, copy=True).contiguous(), "contiguous"
        if self.style == "mixed":
            fitting = [name for name, rank in LEAST_RANKS.items() if tensor.dim() >= rank]
            layout = self.layout_rng.choice([layout, *fitting])
        elif self.style == "channels_last" and tensor.dim() == 4:
            layout = self.style
        self.chosen["layouts"].append(layout)
        return LAYOUTS[layout](tensor)

    def with_gradients(self, function, *inputs, weights=integers):
        """The results, and the inputs' gradients for random weights on the results."""
        leaves = [self.put(tensor).detach().requires_grad_() for tensor in inputs]
        with deterministic_algorithms(self.one("deterministic", [False, False, True])):
            results = function(*leaves)
            results = [results] if torch.is_tensor(results) else list(results)
            outputs = [result for result in results if result.requires_grad]
            grads = [self.put(weights(output.shape).to(output.dtype)) for output in outputs]
            return results, list(torch.autograd.grad(outputs, leaves, grads))


def _feature_shape(draw, cost, budget=3e7):
    """`cost` is the number of results for a pixel."""
    pixels = budget / cost / 30
    width = draw.size("width", min(300, pixels), least=2)
    height = draw.size("height", min(130, pixels / width))
    channels = draw.size("channels", min(260, budget / (cost * width * height)))
    batch = draw.size("batch", min(40, pixels / (width * height * (1 + channels / 30))))
    return batch, channels, height, width


def _correlate(draw, shape, options):
    pair = integers((2, *shape), draw.dtype())
    results, grads = draw.with_gradients(partial(sceneops.correlation, **options), *pair)
    return results + grads, []


def patch_correlation(draw):
    side = draw.size("side", 25, [9, 9, 21])
    patch = draw.one("patch", [(side, side), (side, side), (1, 2 * side), (side, 26 - side)])
    step = draw.one("step", [1, 1, 1, 2, 2, 3, 5, (1, 2), (4, 1), 40])
    shape = _feature_shape(draw, math.prod(patch) + 8)
    return _correlate(draw, shape, {"patch_size": patch, "dilation_patch": step})


def windowed_correlation(draw):
    values = {
        "kernel_size": range(1, 5),
        "patch_size": range(1, 8),
        "stride": range(1, 5),
        "padding": range(-2, 5),
        "dilation": range(1, 4),
        "dilation_patch": range(1, 5),
    }
    while True:
        options = {
            name: (draw.rng.choice(choices), draw.rng.choice(choices))
            for name, choices in values.items()
            if draw.rng.random() < 0.7
        }
        shape = _feature_shape(draw, 100)
        if min(correlation_shape(shape, **options)) > 0:
            return _correlate(draw, shape, draw.one("options", [options]))


def cost_volume(draw):
    function = partial(
        sceneops.cost_volume,
        radius=(radius := draw.one("radius", [0, 1, 2, 3, 4, 4, 4, 6, 10])),
        step=draw.one("step", [1, 1, 2, 3]),
        normalize=draw.flag("normalize"),
        negative_slope=draw.one("slope", [1.0, 0.1, 0.25, 0.0, -0.5, 2.0]),
    )
    pair = integers((2, *_feature_shape(draw, (2 * radius + 1) ** 2 + 8)), draw.dtype())
    results, grads = draw.with_gradients(function, *pair)
    return [], results + grads


def warp(draw):
    batch, _, height, width = shape = _feature_shape(draw, 30)
    dtype = draw.dtype()
    flow = integers((batch, 2, height, width), limit=draw.one("reach", [2, 16, 200])) / 8
    flow = flow if dtype.itemsize == 2 and draw.flag("float32_flow") else flow.to(dtype)
    function = partial(
        sceneops.warp,
        flow_scale=draw.one("scale", [1.0, 0.625, 5.0, -0.5, 0.0]),
        mask_threshold=draw.one("threshold", [0.9999, 1.0, 0.5, 0.0]),
    )
    results, grads = draw.with_gradients(function, integers(shape, dtype), flow)
    return [], results + grads


def roi_align(draw, pool=sceneops.roi_align):
    pooled = draw.size("pooled_height", 20, [7, 14]), draw.size("pooled_width", 70, [7, 14])
    # A sum of more than some hundred terms, either way, would outgrow the tolerance.
    height, width = (
        draw.size(name, min(100, 16 * bins), least=math.ceil(bins / 4))
        for name, bins in zip(("height", "width"), pooled, strict=True)
    )
    images, channels, bins = draw.size("images", 5), draw.size("channels", 140), math.prod(pooled)
    most = min(4200, 1e6 / (bins * channels), 100 * images * min(height * width / bins, 4))
    case = Pooling(
        (images, channels, height, width),
        draw.size("rois", most),
        pooled,
        draw.one("ratio", [-1, 0, 1, 2, 2, 3, 9]),
        draw.flag("aligned"),
        draw.one("scale", [1.0, 0.25, 0.0625, 0.3]),
    )
    dtype, rois = draw.dtype(), case.random_rois()
    rois = draw.put((rois.round() if draw.flag("whole_corners") else rois).to(dtype))
    results, grads = draw.with_gradients(
        lambda maps: pool(maps, rois, *case.options),
        torch.rand(case.shape).to(dtype),
        weights=torch.rand,
    )
    return [], results + grads


def roi_align_max(draw):
    return roi_align(draw, sceneops.roi_align_max)


def _boxes(draw, n, is_rotated=False):
    make = boxes.rotated_clusters if is_rotated else boxes.clusters
    rows = make(n, draw.one("per_object", [1, 3, 12, 40, 300]))
    kind = draw.one("boxes", ["plain", "plain", "repeated", "scaled", "rounded", "spoilt"])
    if kind == "repeated":
        return rows[torch.randint(n // 3 + 1, (n,)) % n]
    if kind == "scaled":
        rows[:, :4] *= 1.7 ** torch.randint(-6, 5, (n, 1))
    return {"rounded": torch.round, "spoilt": clouds.spoilt}.get(kind, torch.clone)(rows)


def _scores(draw, *shape):
    makers = {
        "distinct": torch.randn,
        "tied": boxes.tied_scores,
        "equal": torch.ones,
        "spoilt": lambda *shape: clouds.spoilt(torch.randn(shape)),
    }
    return makers[draw.one("scores", makers)](*shape).to(draw.dtype("score_dtype"))


def _threshold(draw):
    return draw.one("threshold", [-0.1, 0.0, 0.001, 0.1, 0.3, 0.5, 0.5, 0.7, 0.95, 1.0])


def nms(draw):
    is_rotated, dtype = draw.flag("rotated"), draw.dtype()
    # Half types pile far boxes up, which is slow on the CPU.
    most = 9000 if is_rotated or dtype.itemsize == 2 else 100_000
    n = draw.size("n", most, switches.SIZES)
    rows = draw.put(_boxes(draw, n, is_rotated).to(dtype))
    arguments = rows, draw.put(_scores(draw, n))
    labels, threshold = draw.one("labels", [0, 0, 1, 3, 80, 2**40]), _threshold(draw)
    idxs = draw.put(torch.randint(labels, (n,))) if labels else None
    if is_rotated:
        others = rows[: draw.size("others", 2e5 / n)]
        overlaps = sceneops.box_iou_rotated(rows, others)
        paired = sceneops.box_iou_rotated(rows, rows.roll(1, 0), aligned=True)
        return [sceneops.nms_rotated(*arguments, threshold, idxs), overlaps, paired], []
    if labels:
        return [sceneops.batched_nms(*arguments, idxs, threshold)], []
    return [sceneops.nms(*arguments, threshold)], []


def nms_padded(draw):
    n = draw.size("n", 40_000, switches.SIZES)
    classes = draw.size("classes", min(90, 3e5 / n))
    batch = draw.size("batch", min(20, 3e5 / (n * classes)))
    rows = _boxes(draw, batch * n).view(batch, n, 4)
    if draw.flag("box_per_class"):
        rows = rows[:, :, None] + torch.randint(4, (batch, n, classes, 4))
    function = partial(
        sceneops.nms_padded,
        iou_threshold=_threshold(draw),
        max_output=draw.size("max_output", 1100),
        score_threshold=draw.one("score_threshold", [None, 0.05, 0.5, 0.984375]),
        class_agnostic=draw.flag("class_agnostic"),
    )
    inputs = rows.to(draw.dtype()), _scores(draw, batch, n, classes)
    # A box's gradient adds up its classes', and bfloat16 holds whole numbers only up to 256.
    results, grads = draw.with_gradients(function, *inputs, weights=partial(integers, limit=2))
    return results + grads, []


def voxelize(draw):
    grid = getattr(voxels, draw.one("grid", ["KITTI", "FINE", "COARSE", "VAST"]))
    n, columns = draw.size("n", 150_000, voxels.SIZES), draw.one("columns", [3, 4, 4, 5, 8, 11])
    batch = draw.size("batch", min(9, 150_000 / n))
    max_points = draw.size("max_points", 70)
    limits = max_points, draw.size("max_voxels", 3e5 / (max_points * batch))
    points = voxels.cloud(batch * n, grid, columns, draw.dtype())
    one = draw.with_gradients(lambda x: sceneops.voxelize(x, *grid, *limits), points)
    padded = draw.with_gradients(
        lambda x: sceneops.voxelize_padded(x, *grid, *limits), points.view(batch, n, columns)
    )
    cells = sceneops.voxelize_dynamic(draw.put(points), *grid)
    return [cells, *one[0], *one[1], *padded[0], *padded[1]], []


def scatter(draw):
    n, dtype = draw.size("n", 150_000, voxels.SIZES + voxels.RUNS), draw.dtype()
    index_dtype = draw.one("index_dtype", INDEX_DTYPES)
    bits = draw.size("bits", 8 * index_dtype.itemsize - 2)
    largest = [draw.rng.randrange(2**bits) for _ in range(draw.size("width", 6))]
    if draw.flag("few_values"):
        coors = voxels.coordinates(n, largest, index_dtype)
    else:
        coors = torch.stack([torch.randint(-1, high + 1, (n,)) for high in largest], 1)
    coors, reduce = draw.put(coors.to(index_dtype)), draw.one("reduce", voxels.REDUCTIONS)
    feats = torch.randn(n, draw.size("channels", min(300, 5e5 / n)))
    feats = (feats.round() if draw.flag("ties") else feats).to(dtype)
    grouping = sceneops.group_points(coors)

    def both(x):
        reduced = sceneops.reduce_groups(x, grouping, reduce)
        return reduced, sceneops.gather_voxels(reduced, grouping)

    at_once = draw.with_gradients(lambda x: sceneops.dynamic_scatter(x, coors, reduce), feats)
    in_steps = draw.with_gradients(both, feats)
    return [*grouping, *at_once[0], *at_once[1], *in_steps[0], *in_steps[1]], []


def pillars(draw):
    canvas = draw.size("batch", 5), draw.size("height", 70), draw.size("width", 140)
    channels = draw.size("channels", min(140, 5e5 / math.prod(canvas)))
    n = draw.size("n", min(20_000, 1e5 / channels))
    shape = (canvas[0], n) if draw.flag("padded") else (n,)
    coors = draw.put(voxels.pillars(shape, *canvas, draw.one("index_dtype", INDEX_DTYPES)))
    channels_last = draw.flag("channels_last")
    results, grads = draw.with_gradients(
        lambda x: sceneops.scatter_pillars(x, coors, *canvas, channels_last),
        torch.randn(*shape, channels).to(draw.dtype()),
    )
    return results + grads, []


def neighbours(draw):
    dims = draw.one("dims", [1, 2, 2, 3, 3, 3, 3, 4, 5, 6, 8, 9, 33])
    k = draw.size("k", 70) if draw.flag("knn") else None
    if dims <= 3 and draw.one("pruned", [False, False, False, True]):
        n, m = (draw.size(name, 30_000, [clouds.PRUNED], least=12_000) for name in "nm")
        n = n if k is None else draw.size("n", min(n, 1e5 / k), least=256)
    else:
        n = draw.size("n", min(5000, 1e5 / (k or 1)), [600])
        m = draw.size("m", min(40_000, 2e7 / (n * dims)), [600])
    batch = draw.size("batch", min(40, 2e7 / (n * m * dims), 1e5 / (n * (k or 1))))
    scene = draw.one("scene", ["whole"] * len(clouds.SCENES) + list(clouds.SCENES))
    if scene == "whole":
        x, y = clouds.grid(batch, n, dims), clouds.grid(batch, m, dims)
    else:
        x, y = (c.view(batch, -1, dims) for c in clouds.scene(scene, batch * n, batch * m, dims))
    lengths = [
        draw.put(torch.randint(size + 1, (batch,))) if draw.flag(f"lengths_of_{name}") else None
        for name, size in (("x", n), ("y", m))
    ]
    norm, dtype = draw.one("norm", [1, 2, 2]), draw.dtype()

    def search(*pair):
        if k is None:
            return sceneops.chamfer(*pair, *lengths, norm)
        return sceneops.knn(*pair, k, *lengths, norm)

    if scene != "whole":
        return list(search(draw.put(x.to(dtype)), draw.put(y.to(dtype)))), []
    weights = partial(integers, limit=2)
    return draw.with_gradients(search, x.to(dtype), y.to(dtype), weights=weights)


def hash_map(draw):
    dim, dtype = draw.size("dim", 10), draw.one("key_dtype", INDEX_DTYPES)
    capacity, width = draw.size("capacity", 40_000), draw.size("width", 9)
    table = sceneops.HashMap(dim, width, capacity, draw.device, dtype, grow=draw.flag("grow"))
    pool, results = universe(6 + draw.size("pool", 3 * capacity, least=capacity), dim, dtype), []
    for step in range(8):
        count = draw.size(f"keys{step}", 2 * capacity + 40, least=capacity // 8 + 1)
        keys = draw.put(pool[torch.randint(len(pool), (count,))])
        action = draw.one(f"action{step}", ["insert"] * 4 + ["erase"] * 3 + ["resize", "reserve"])
        if action == "insert":
            table.insert(keys, draw.put(torch.randn(count, width)), check=False)
        elif action == "erase":
            table.erase(keys)
        else:
            getattr(table, action)(table.size() + count)
        results += table.lookup(keys)
    table.engine.verify()
    failed = torch.tensor(table.engine.failed_inserts())
    return [*results, *table.entries(), *table.compact_state_dict().values(), failed], []


def _grid(draw, channels, cell_size):
    """Shuffled blocks around the origin with holes, and half the side of their box."""
    side = draw.size("side", min(12, (4e4 / channels) ** (1 / 3)))
    reach = draw.size("reach", min(8, (4e4 / channels) ** (1 / 3) / side))
    key_dtype = draw.one("key_dtype", INDEX_DTYPES)
    blocks = torch.cartesian_prod(*[torch.arange(-reach, reach, dtype=key_dtype)] * 3)
    blocks = blocks[torch.randperm(len(blocks))]
    grid = sceneops.UnBoundedSparseDenseGrid(
        3, len(blocks) + 3, channels, side, cell_size, draw.device, key_dtype
    )
    grid.engine.insert_keys(blocks)
    grid.engine.erase(blocks[: int(len(blocks) * draw.one("holes", [0, 0.1, 0.5]))])
    return grid.to(draw.dtype()), reach * side * cell_size


def interpolation(draw):
    channels, cell_size = draw.size("channels", 140), draw.one("cell_size", [1.0, 0.25, 2.0])
    grid, radius = _grid(draw, channels, cell_size)
    shape, dtype = grid.embeddings.shape, grid.embeddings.dtype
    n = draw.size("n", min(40_000, 2e5 / channels, 20 * shape[0] * shape[1]))
    # At quarters of a cell, weights and most sums are exact.
    x = integers((n, 3), limit=int(4 * radius / cell_size) + 2) * cell_size / 4
    x = draw.put(x.to(torch.promote_types(dtype, torch.float32)))
    embeddings, z, *cotangents = (
        draw.put(integers(size, kind, limit=2))
        for size, kind in (
            (shape, dtype),
            ((n, channels), dtype),
            (shape, dtype),
            ((n, 3), x.dtype),
        )
    )
    mode = draw.one("mode", MODES)
    with deterministic_algorithms(draw.flag("deterministic")):
        near = derivatives(with_embeddings(grid, mode), embeddings, x, z, cotangents)
    anywhere = draw.put(torch.randn(n, 3) * radius)
    masks = grid(anywhere, mode, draw.flag("mask_all_corners"))[1]
    exact = [masks, *grid.query(anywhere)]
    grid.grow = True
    blocks = grid.spatial_init_(anywhere[:2000], draw.one("dilation", [0, 1]), draw.flag("both"))
    return exact + list(blocks), list(near)


def filters(draw):
    channels = draw.size("channels", 40)
    grid, _ = _grid(draw, channels, 1.0)
    shape, dtype = grid.embeddings.shape, grid.embeddings.dtype
    size = draw.one("size", [s for s in range(1, 14, 2) if s**3 * math.prod(shape) < 1e8])
    inputs, weights = (
        draw.put(integers(sizes, dtype, limit=2)) for sizes in (shape, (size,) * 3 + (channels,))
    )
    grid.embeddings.detach().copy_(torch.rand(shape))
    grid.gaussian_filter_(size, draw.one("sigma", [0.1, 1.0, 3.0]))
    return [grid.convolution(inputs, weights)], [grid.embeddings]


def rays(draw):
    grid, radius = _grid(draw, 1, draw.one("cell_size", [1.0, 0.25, 0.07]))
    n, dtype = draw.size("n", 5000), draw.dtype("ray_dtype")
    origins = 2 * radius * torch.randn(n, 3)
    directions = (radius * torch.randn(n, 3) - origins) / radius * (torch.rand(n, 3) < 0.9)
    pair = [draw.put(tensor.to(dtype)) for tensor in (origins, directions)]
    limits = draw.one("t_min", [0.0, -0.3]), radius * draw.one("t_max", [0.5, 3.0, 20.0])
    near, far = grid.ray_find_near_far(*pair, *limits)
    return [near, far, *grid.ray_sample(*pair, near, far, draw.size("most", 300))], []


def fusion_and_meshes(draw):
    channels = draw.one("channels", [2, 3, 5, 8])
    grid, radius = _grid(draw, channels, draw.one("cell_size", [0.25, 0.07]))
    grid.grow, results = True, []
    height, width = draw.size("height", 40), draw.size("width", 50)
    distance, truncation = radius * draw.one("distance", [0.3, 2.0]), 2.5 * grid.cell_size
    for _ in range(2):
        depth = distance * (1 + 0.2 * torch.randn(height, width))
        depth[torch.rand(height, width) < 0.05] = draw.one("gap", [0, math.nan, math.inf])
        view = draw.put(depth.to(draw.dtype("depth_dtype"))), *camera(width, height, distance)
        color = draw.put(torch.rand(height, width, 3)) if channels >= 5 else None
        results += grid.depth_init_(*view, truncation)
        grid.integrate_(*view, truncation, color)
    fused = grid.embeddings.detach()
    noise = torch.randn(fused.shape[:2])
    noise = draw.put((noise.round() if draw.flag("ties") else noise).to(fused.dtype))
    options = draw.one("iso_value", [0.0, 0.1]), draw.one("weight_thr", [0.0, 1.0, 2.0])
    for field in (fused[..., 0], noise):
        results += grid.extract_surface(field, fused[..., 1], *options, draw.flag("vertices_only"))
    return [*results, fused], []


FAMILIES = [
    *(patch_correlation, windowed_correlation, cost_volume, warp, roi_align, nms, nms_padded),
    *(roi_align_max, voxelize, scatter, pillars, neighbours, hash_map),
    *(interpolation, filters, rays, fusion_and_meshes),
]
