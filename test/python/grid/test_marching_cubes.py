"""Meshes: their vertices against a dense oracle and scikit-image, and their topology."""

import itertools
import math

import pytest
import skimage.measure
import torch
import torch.nn.functional as F

from grid.dense import from_dense, holed_grid, to_dense, to_world
from sceneops import SparseDenseGrid, UnBoundedSparseDenseGrid
from support.compare import assert_exact, assert_identical, assert_near

SCENES = [
    (1, torch.float32, "int32"),
    (2, torch.float64, "int64"),
    (3, torch.float16, "bounded"),
    (8, torch.float32, "int32"),
    (9, torch.float32, "bounded"),
    (17, torch.float32, "int32"),
]


def crossings(values, usable, iso, vertices_only):
    """The dense positions of the vertices, and which cubes have 8 usable corners."""
    whole = -F.max_pool3d(-usable[None].float(), 2, 1)[0]
    found = []
    for axis in range(3):
        low, high = (values.narrow(axis, start, len(values) - 1) for start in (0, 1))
        if vertices_only:
            kept = usable.unfold(axis, 2, 1).all(-1) & ((low - iso) * (high - iso) < 0)
        else:
            across = [int(other != axis) for other in range(3)]
            kept = F.max_pool3d(whole[None], [1 + n for n in across], 1, across)[0].bool()
            kept &= (low < iso) != (high < iso)
        positions = kept.nonzero().double()
        positions[:, axis] += ((iso - low) / (high - low))[kept]
        found.append(positions)
    return torch.cat(found), whole.bool()


def in_order(points):
    points = points.cpu()
    for axis in range(3):
        points = points[points[:, axis].argsort(stable=True)]
    return points


def open_edges(triangles):
    """The directed edges with no opposite. Fails if two triangles share a directed edge."""
    starts, ends = triangles.cpu().flatten(), triangles.cpu().roll(-1, 1).flatten()
    codes = starts * 2**31 + ends
    assert len(codes.unique()) == len(codes)
    return torch.stack([starts, ends], 1)[~torch.isin(ends * 2**31 + starts, codes)]


def volume(mesh):
    corners = mesh.vertices.double()[mesh.triangles]
    return (torch.linalg.cross(corners[:, 0], corners[:, 1]) * corners[:, 2]).sum().item() / 6


def sphere(device, radius=1.0):
    grid = UnBoundedSparseDenseGrid(3, 3000, 2, 4, 0.04, device)
    centre = torch.tensor([0.3, -0.2, 0.1], device=device)
    shell = centre + radius * F.normalize(torch.randn(20_000, 3)).to(device)
    blocks, cells, indices, numbers = grid.spatial_init_(shell, bidirectional=True)
    distances = (grid.cell_to_world(blocks, cells) - centre).norm(dim=1) - radius
    grid.embeddings.data[indices, numbers, 0] = distances.view(len(blocks), -1)
    grid.embeddings.data[..., 1] = 1
    return grid, centre


def test_a_sphere_is_closed_and_has_its_volume(device):
    grid, centre = sphere(device)

    def normals(x):
        return torch.autograd.grad(grid(x.requires_grad_(), "linear")[0][:, 0].sum(), x)[0]

    mesh = grid.marching_cubes(*grid.embeddings.unbind(2), lambda x: x - centre, normals)
    assert grid.engine.size() > 1000
    assert len(open_edges(mesh.triangles)) == 0
    assert len(mesh.vertices) - len(mesh.triangles) / 2 == 2
    assert volume(mesh) == pytest.approx(4 / 3 * math.pi, rel=0.01)
    assert_exact(mesh.colors, mesh.vertices - centre)
    assert (F.cosine_similarity(mesh.normals, mesh.colors) > 0.99).all()
    assert not mesh.vertices.requires_grad


@pytest.mark.kernels
@pytest.mark.parametrize("vertices_only", [False, True])
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_random_fields_with_holes(device, side, dtype, kind, vertices_only):
    grid, iso = holed_grid(device, side, 2, dtype, kind, kept=0.9), 0.125
    tsdfs, weights = grid.embeddings.detach().unbind(2)
    if side > 2:
        tsdfs[::5, 3], tsdfs[1::5, 7], weights[2::5, 11] = math.nan, -math.inf, math.nan
    if vertices_only:
        tsdfs[::3, 0] = iso
    mesh = grid.marching_cubes(tsdfs, weights, None, None, iso, -1.75, vertices_only)
    values = to_dense(grid, tsdfs, math.nan)
    usable = values.isfinite() & (to_dense(grid, weights) >= -1.75)
    expected, whole = crossings(values, usable, iso, vertices_only)
    assert mesh.vertices.dtype == torch.promote_types(dtype, torch.float32)
    assert_near(in_order(mesh.vertices), in_order(to_world(grid, expected).to(mesh.vertices.dtype)))
    if vertices_only:
        assert mesh.triangles.shape == (0, 3)
        return

    assert_exact(mesh.triangles.unique(), torch.arange(len(expected)))
    cells = (mesh.vertices.cpu() - to_world(grid, torch.zeros(3))) / grid.cell_size
    corners = cells[mesh.triangles.cpu()]
    assert (corners.amax(1) - corners.amin(1) <= 1).all()
    # An open edge must lie on a face that has a whole cube on one side only.
    middles = cells[open_edges(mesh.triangles)].mean(1)
    whole = F.pad(whole, [1] * 6)
    around = [
        whole[(middles + 1 + torch.tensor(nudge)).floor().long().unbind(1)]
        for nudge in itertools.product([-1e-5, 1e-5], repeat=3)
    ]
    assert not torch.stack(around).all(0).any()


@pytest.mark.parametrize("side", [2, 8, 10])
def test_random_fields_inside_a_wall_are_closed(device, side):
    grid = holed_grid(device, side, kept=1)
    # Whole numbers put many corners exactly on the surface.
    dense = F.pad(torch.randn([4 * side - 2] * 3).mul(2).round(), [1] * 6, value=1)
    tsdfs = from_dense(grid, dense)
    mesh = grid.marching_cubes(tsdfs, torch.ones(1, 1, dtype=torch.bool).expand_as(tsdfs))
    assert len(open_edges(mesh.triangles)) == 0
    assert volume(mesh) > 0


def test_every_pair_of_neighbouring_cases_is_closed_and_faces_outward(device):
    grid = SparseDenseGrid(3, 3 * 4096, 1, 5, device)
    blocks = F.pad(2 * torch.arange(3 * 4096)[:, None], (0, 2))
    grid.engine.insert_keys(blocks.int())
    bits = torch.arange(4096)[:, None] >> torch.arange(12) & 1
    pairs = F.pad(1.0 - 2 * bits.view(-1, 2, 2, 3), (1, 1, 1, 2, 1, 2), value=1)
    tsdfs = torch.cat([pairs.movedim(3, axis).flatten(1) for axis in (1, 2, 3)])
    mesh = grid.marching_cubes(tsdfs, torch.ones_like(tsdfs))
    assert len(open_edges(mesh.triangles)) == 0
    corners = mesh.vertices.cpu().double()[mesh.triangles.cpu()]
    owners = (corners[:, 0, 0] // 10).long()
    volumes = torch.zeros(len(blocks)).double().index_add(0, owners, corners.det())
    assert_exact(volumes > 0, (tsdfs < 0).any(1))


def test_scikit_image_finds_the_same_surface(device):
    grid = holed_grid(device, 8, kept=1)
    dense = F.interpolate(torch.randn(1, 1, 4, 4, 4), 32, mode="trilinear", align_corners=True)[
        0, 0
    ]
    tsdfs = from_dense(grid, dense)
    mesh = grid.marching_cubes(tsdfs, torch.ones_like(tsdfs))
    vertices, faces, *_ = skimage.measure.marching_cubes(dense.numpy(), 0, method="lorensen")
    expected = to_world(grid, torch.from_numpy(vertices.copy()))
    assert (len(mesh.vertices), len(mesh.triangles)) == (len(vertices), len(faces))
    assert torch.cdist(expected, mesh.vertices.cpu().double()).amin(1).max() < 1e-5
    area = skimage.measure.mesh_surface_area
    ours = area(mesh.vertices.cpu().numpy(), mesh.triangles.cpu().numpy())
    assert ours == pytest.approx(area(expected.numpy(), faces), rel=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_both_devices_give_the_same_bits(side, dtype, kind):
    grid = holed_grid("cpu", side, 2, dtype, kind)
    fields = grid.embeddings.detach().clone().unbind(2)
    expected = grid.extract_surface(*fields, 0.1, -2.0)
    assert_identical(grid.cuda().extract_surface(*fields, 0.1, -2.0), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("lacks", ["blocks", "surface", "weight"])
def test_an_empty_mesh(device, lacks):
    grid = holed_grid(device, 4, kept=0 if lacks == "blocks" else 1)
    tsdfs = grid.embeddings[..., 0] + (100 if lacks == "surface" else 0)
    weights = torch.full_like(tsdfs, 0.5 if lacks == "weight" else 1)
    mesh = grid.marching_cubes(tsdfs, weights, pytest.fail, None)
    assert mesh.vertices.shape == mesh.triangles.shape == mesh.colors.shape == (0, 3)
    assert mesh.normals is None


FIELD = torch.randn(70, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"tsdfs": FIELD[..., None]}, ValueError, r"tsdfs must have shape \(70, 8\)"),
        ({"weights": FIELD[1:]}, ValueError, r"weights must have shape \(70, 8\)"),
        ({"tsdfs": FIELD.long()}, TypeError, "tsdfs must have dtype"),
        ({"iso_value": math.inf}, ValueError, "iso_value must be finite"),
        ({"weight_thr": math.nan}, ValueError, "weight_thr must be a number"),
        ({"color_fn": lambda x: x[:, 0]}, ValueError, "color_fn must return"),
        ({"normal_fn": lambda x: (x, x)}, ValueError, "normal_fn must return .* tuple"),
    ],
)
def test_bad_input(device, changes, error, message):
    with pytest.raises(error, match=message):
        holed_grid(device, 2).marching_cubes(**{"tsdfs": FIELD, "weights": FIELD + 9, **changes})
