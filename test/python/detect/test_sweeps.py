"""Sweeps in the forms that real tools write give the same points."""

import re
import struct

import numpy as np
import pytest

from sceneops.detect import read_sweep

FIELDS = "x", "y", "z", "intensity"


def scattered(columns=4, count=840):
    """Points in no order, with a reflectance and then a ring, a time and labels."""
    low, high = [-50, -50, -2, 0, 0, 0, 0, 0, 0], [50, 50, 1, 1, 32, 0.1, 10, 2, 500]
    return np.random.default_rng(0).uniform(low, high, (count, 9))[:, :columns].astype(np.float32)


def table(points, order="<"):
    """The fields are out of order and of mixed types, beside one that is of no use."""
    types = {"ring": "u2", "x": "f4", "y": "f4", "z": "f8", "intensity": "f4"}
    rows = np.zeros(len(points), [(name, order + kind) for name, kind in types.items()])
    for name, column in zip(FIELDS, points.T, strict=True):
        rows[name] = column
    return rows


def as_text(rows, gap=" ", end="\n"):
    return "".join(gap.join(map(repr, row)) + end for row in rows.tolist()).encode()


def pcd(points, data, height=1, **spacing):
    pytest.importorskip("pypcd4")
    rows = table(points)
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS ring x y z intensity\n"
        f"SIZE 2 4 4 8 4\nTYPE U F F F F\nCOUNT 1 1 1 1 1\nWIDTH {len(rows) // height}\n"
        f"HEIGHT {height}\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(rows)}\nDATA {data}\n"
    ).encode()
    if data != "binary_compressed":
        return header + (as_text(rows, **spacing) if data == "ascii" else rows.tobytes())
    planes = b"".join(rows[name].tobytes() for name in rows.dtype.names)
    runs = (planes[start : start + 32] for start in range(0, len(planes), 32))
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)  # LZF's literal runs.
    return header + struct.pack("<II", len(packed), len(planes)) + packed


def ply(points, form, intensity="intensity", more="", end="\n"):
    pytest.importorskip("plyfile")
    rows = table(points, ">" if "big" in form else "<")
    header = (
        f"ply\nformat {form} 1.0\ncomment by José\nelement vertex {len(rows)}\n"
        "property ushort ring\nproperty float x\nproperty float y\nproperty double z\n"
        f"property float {intensity}\n{more}end_header\n"
    ).replace("\n", end)
    return header.encode() + (as_text(rows, end=end) if form == "ascii" else rows.tobytes())


WRITERS = {
    "raw.bin": lambda x: x.tobytes(),
    "ascii.pcd": lambda x: pcd(x, "ascii"),
    "spaced.pcd": lambda x: pcd(x, "ascii", gap=" \t", end=" \r\n"),
    "binary.PCD": lambda x: pcd(x, "binary") + bytes(100),  # PCL pads its files.
    "old.pcd": lambda x: re.sub(rb"COUNT.*", b"# Jos\xe9", pcd(x, "ascii")).replace(
        b"N 0.7", b"N .5"
    ),
    "compressed.pcd": lambda x: pcd(x, "binary_compressed"),
    "ascii.ply": lambda x: ply(x, "ascii", end="\r\n"),
    "big.ply": lambda x: ply(x, "binary_big_endian"),
    "pcl.ply": lambda x: ply(x, "binary_little_endian", more="element face 0\n"),
    "cloudcompare.ply": lambda x: ply(x, "binary_little_endian", "scalar_Intensity"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, **options):
        if isinstance(content, bytes):
            (tmp_path / name).write_bytes(content)
        else:
            np.save(tmp_path / name, content)
        return read_sweep(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize("count", [0, 1, 840])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_points(read, name, count):
    points = scattered(count=count)
    np.testing.assert_array_equal(read(name, WRITERS[name](points)).points, points, strict=True)


@pytest.mark.parametrize("name", WRITERS)
def test_missing_returns_are_dropped(read, name):
    points = scattered()
    points[0::4, :3], points[1::8], points[5::8, 1] = np.nan, 0, np.inf
    expected = points[np.arange(len(points)) % 4 >= 2]
    np.testing.assert_array_equal(read(name, WRITERS[name](points)).points, expected)


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_off_file_is_named(read, name):
    content = WRITERS[name](scattered())
    with pytest.raises(ValueError, match=name):
        read(name, content[: len(content) // 2 + 1])


@pytest.mark.parametrize("name", ["ascii.pcd", "ascii.ply"])
def test_missing_lines_are_noticed(read, name):
    lines = WRITERS[name](scattered()).splitlines(keepends=True)
    with pytest.raises(ValueError, match=r"830 points, but its header says 840|row 830: early end"):
        read(name, b"".join(lines[:-10]))


@pytest.mark.parametrize("data", ["ascii", "binary", "binary_compressed"])
def test_an_organised_cloud(read, data):
    np.testing.assert_array_equal(read("a.pcd", pcd(scattered(), data, 8)).points, scattered())


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.astype(">f8"),
        np.asfortranarray,
        np.transpose,
        lambda x: x[None],
        lambda x: x.reshape(8, -1, 5),
        lambda x: table(x[:, :4]),
    ],
    ids=["double", "fortran", "transposed", "batch", "organised", "structured"],
)
def test_arrays(read, arrange):
    np.testing.assert_array_equal(read("a.npy", arrange(scattered(5))).points, scattered())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros((50, 2)), r"got the shape \(50, 2\)"),
        (np.zeros((50, 50)), r"got the shape \(50, 50\)"),
        (np.zeros((50, 50, 3), np.uint8), "expected a sweep of floats"),
        (np.zeros(5, [("a", "f4")]), "expected the fields x, y and z, got a"),
        (np.array([{}]), "cannot be read as a NumPy array"),
        (b"", "cannot be read as a NumPy array"),
    ],
)
def test_other_arrays_are_refused(read, content, message):
    with pytest.raises(ValueError, match=rf"a\.npy: .*{message}"):
        read("a.npy", content)


@pytest.mark.parametrize("count", [120, 840, 20_160])
@pytest.mark.parametrize("columns", range(4, 10))
def test_the_number_of_columns_is_evident(read, columns, count):
    rows = scattered(columns, count)
    np.testing.assert_array_equal(read("a.bin", rows.tobytes()).points, rows[:, :4])


@pytest.mark.parametrize("rows", [np.random.default_rng(0).random((600, 4)), scattered(5, 4)])
def test_columns_that_are_not_evident_must_be_stated(read, rows):
    rows = rows.astype(np.float32)
    with pytest.raises(ValueError, match="give --columns"):
        read("a.bin", rows.tobytes())
    stated = read("a.bin", rows.tobytes(), columns=rows.shape[1])
    np.testing.assert_array_equal(stated.points, rows[:, :4])


@pytest.mark.parametrize(
    "write",
    [np.save, np.savetxt, lambda file, x: (x.astype(np.float64) / 3).tofile(file)],
    ids=["npy", "text", "float64"],
)
def test_a_bin_file_of_another_format_is_refused(tmp_path, write):
    with open(tmp_path / "other.bin", "wb") as file:
        write(file, scattered())
    with pytest.raises(ValueError, match=r"other\.bin: is not raw float32"):
        read_sweep(tmp_path / "other.bin")


@pytest.mark.parametrize("stated", [None, 4])
@pytest.mark.parametrize("columns", [3, 4, 5])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_another_float_type_is_named(read, dtype, columns, stated):
    rows = scattered(columns).astype(np.float16)
    with pytest.raises(ValueError, match=f"seems to hold {dtype}, .*astype"):
        read("a.bin", rows.astype(dtype).tobytes(), columns=stated)


@pytest.mark.parametrize("step", [1, 2**-4, 2**-9, 0.01, 0.002, None])
def test_rounded_values_are_still_float32(read, step):
    rows = scattered()
    places = rows[:, :3]
    rows[:, :3] = places.astype(np.float16) if step is None else (places / step).round() * step
    rows[20:, 3] = 0.3
    np.testing.assert_array_equal(read("a.bin", rows.tobytes()).points, rows[rows[:, :3].any(1)])


@pytest.mark.parametrize(("columns", "stated"), [(4, 5), (5, 4), (4, 3)])
def test_stated_columns_that_the_values_contradict_are_refused(read, columns, stated):
    with pytest.raises(ValueError, match=f"rows of {columns}, but --columns says {stated}"):
        read("a.bin", scattered(columns, 840).tobytes(), columns=stated)


def test_huge_values_in_a_valid_sweep(read):
    rows = scattered(5)
    rows[:, 4], rows[4, 0], rows[::3] = 1.6e9, 1e30, np.finfo(np.float32).max
    expected = rows[np.arange(len(rows)) % 3 > 0, :4]
    np.testing.assert_array_equal(read("a.bin", rows.tobytes()).points, expected)


def test_intensity_becomes_reflectance(read):
    points = scattered()
    for scale, stated in ((1, None), (255, None), (4095, 4095)):
        sweep = read("a.npy", points * [1, 1, 1, scale], max_intensity=stated)
        assert sweep.max_intensity == scale
        np.testing.assert_allclose(sweep.points, points, rtol=1e-6)
    with pytest.raises(ValueError, match=r"reach 409.*--max-intensity"):
        read("a.npy", points * [1, 1, 1, 4095])
    points[7, 3] = 40  # A retroreflector.
    assert read("a.npy", points).max_intensity == 1


def test_without_intensity_the_reflectance_is_zero(read):
    unknown = scattered() * [1, 1, 1, np.nan]
    for sweep in read("a.bin", scattered(3).tobytes()), read("a.npy", unknown):
        assert sweep.max_intensity is None
        np.testing.assert_array_equal(sweep.points, scattered() * [1, 1, 1, 0])


@pytest.mark.parametrize(
    ("name", "columns", "scale"),
    [("kitti_000000", 4, 1), ("kitti_000008", 4, 1), ("nuscenes_sweep", 5, 255)],
)
def test_real_sweeps(data_dir, name, columns, scale):
    path = data_dir / f"points/{name}.bin"
    rows = np.fromfile(path, np.float32).reshape(-1, columns)[:, :4]
    np.testing.assert_array_equal(read_sweep(path).points, rows / np.float32([1, 1, 1, scale]))
