// Marching cubes, for both devices. A cell owns its cube, and the three edges that leave it along
// +x, +y and +z. A run is up to 8 cells along x, which bit operations handle at once. Runs are
// numbered by block index, z, y and x, and 32 in a row make a tile. The steps:
//
// 1. find_neighbour looks up the 27 blocks around each live one.
// 2. classify reads the fields, once, into two bits a cell: inside, and usable.
// 3. mark finds each run's edges with a vertex and cubes with triangles, and counts them.
// 4. After a prefix sum over the tiles, write_vertex and write_triangle fill the results.
//
// A vertex's index is its tile's start, plus its run's start in the tile, plus the marks before its
// own. So a triangle finds its vertices without a search.

#pragma once

#include "ops/grid/reconstruction/cube_cases.h"
#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops {

constexpr int kRunCells = 8;
constexpr int kTileRuns = 32;
constexpr int kNeighbours = 27;

// (capacity, cells) values, with strides in elements.
struct CellValues {
  const void* data;
  int64_t block_stride;
  int64_t cell_stride;

  template <class Real>
  SCENEOPS_INLINE Real at(int block, int cell) const {
    return static_cast<const Real*>(data)[block * block_stride + cell * cell_stride];
  }
};

struct Run {
  int block;
  int x;  // In runs.
  int y;
  int z;
};

// Vertices in the low half and triangles in the high half, so that one addition sums both.
using Counts = uint32_t;
constexpr int kTrianglesShift = 16;
constexpr Counts kVerticesMask = (1U << kTrianglesShift) - 1;

// A byte for each axis, whose bits are the edges with a vertex, and one for the cubes with
// triangles.
using Marks = uint32_t;
constexpr int kCubesShift = kAxes * kRunCells;
constexpr Marks kEdgesMask = (1U << kCubesShift) - 1;

// A bit for each of a run's cells and for the cell after them. Entry dy + 2 dz is for the line of
// cells at (y + dy, z + dz).
struct Signs {
  uint32_t inside[4];
  uint32_t usable[4];

  SCENEOPS_INLINE int case_of(int x) const {
    uint32_t corners = 0;
    for (int line = 0; line < 4; ++line) corners |= (inside[line] >> x & 3) << 2 * line;
    return static_cast<int>(corners);
  }
};

struct MarchingCubesParams {
  Volume volume;
  CellValues tsdfs;
  CellValues weights;
  Dtype dtype;  // Of both fields and the vertices: float32 or float64.
  Constant iso_value;
  Constant min_weight;
  bool vertices_only;
  Divider runs_per_line;
  Divider runs_per_block;
  int64_t runs;
  int64_t tiles;

  int* neighbours;     // Each block's 27, x fastest.
  uint16_t* classes;   // For each run, a byte of the cells inside and one of those usable.
  Marks* marks;        // This and the next are written only for tiles with something in them.
  Counts* run_starts;  // Within the tile.
  // A flag, each tile's vertex count, and each tile's triangle count; later their inclusive prefix
  // sum. The flag is 1 if a float32 vertex is beyond kFloat32Reach.
  int64_t* sums;
  void* vertices = nullptr;
  int64_t* triangles = nullptr;

  SCENEOPS_INLINE void find_neighbour(int64_t entry) const {
    const auto block = static_cast<int>(entry / kNeighbours);
    const auto which = static_cast<int>(entry % kNeighbours);
    if (entry == 0) sums[0] = 0;
    if (!volume.is_live(block)) return;
    neighbours[entry] = BlockFinder(volume).find(
        volume.coord_of(block).moved(which % 3 - 1, which / 3 % 3 - 1, which / 9 - 1));
  }

  template <class Real>
  SCENEOPS_INLINE void classify(int64_t index) const {
    const Run run = run_at(index);
    const int length = volume.is_live(run.block) ? length_of(run.x) : 0;
    const int first = volume.cell_of(run.x * kRunCells, run.y, run.z);
    const Real iso = iso_value.as<Real>();
    uint32_t bits = 0;
    if (length > 0) {
      SCENEOPS_UNROLL
      for (int x = 0; x < kRunCells; ++x) {
        const int cell = first + min(x, length - 1);
        const Real value = tsdfs.at<Real>(run.block, cell);
        const bool has_weight = weights.at<Real>(run.block, cell) >= min_weight.as<Real>();
        const bool is_finite = is_finite_number(value);
        const bool is_usable = has_weight & is_finite & !(vertices_only & (value == iso));
        bits |= (uint32_t{value < iso} | uint32_t{is_usable} << kRunCells) << x;
      }
    }
    classes[index] = static_cast<uint16_t>(bits & ((0x101U << length) - 0x101U));
  }

  struct Marked {
    Marks marks = 0;
    Counts counts = 0;
  };

  SCENEOPS_INLINE Marked mark(int64_t index, const CubeCases& cases) const {
    if (index >= runs || classes[index] >> kRunCells == 0) return {};
    const Run run = run_at(index);
    const Signs signs = signs_of(run);
    const auto& [inside, usable] = signs;
    const uint32_t own = usable[0] & ((1U << length_of(run.x)) - 1);
    uint32_t along_x = (inside[0] ^ inside[0] >> 1) & own & usable[0] >> 1;
    uint32_t along_y = (inside[0] ^ inside[1]) & own & usable[1];
    uint32_t along_z = (inside[0] ^ inside[2]) & own & usable[2];
    uint32_t cubes = 0;
    if (!vertices_only) {
      const uint32_t whole = own & with_next(usable[0] & usable[1] & usable[2] & usable[3]);
      const uint32_t all_in = with_next(inside[0] & inside[1] & inside[2] & inside[3]);
      const uint32_t all_out = with_next(~(inside[0] | inside[1] | inside[2] | inside[3]));
      cubes = whole & ~all_in & ~all_out;
      // An edge whose own cube has an unusable corner keeps its vertex only if one of the other
      // three cubes around it has none.
      if (((along_x | along_y | along_z) & ~whole) != 0) {
        const Behind behind = whole_cubes_behind(run);
        const auto on_either_side = [](uint32_t bits) { return bits | bits >> 1; };
        along_x &= (behind.here | behind.y | behind.z | behind.both) >> 1;
        along_y &= on_either_side(behind.here | behind.z);
        along_z &= on_either_side(behind.here | behind.y);
      }
    }
    const Marks edges = along_x | along_y << kRunCells | along_z << 2 * kRunCells;
    if (edges != 0 && dtype != Dtype::kFloat64 &&
        !volume.is_within_float32_reach(volume.coord_of(run.block))) {
      sums[0] = 1;
    }
    Counts counts = popcount(edges);
    for (uint32_t rest = cubes; rest != 0; rest &= rest - 1) {
      counts += cases.of[signs.case_of(countr_zero(rest))].triangles() << kTrianglesShift;
    }
    return {edges | cubes << kCubesShift, counts};
  }

  SCENEOPS_INLINE void record_tile(int64_t tile, Counts counts) const {
    sums[1 + tile] = counts & kVerticesMask;
    sums[1 + tiles + tile] = counts >> kTrianglesShift;
  }

  // Once `sums` is a prefix sum. Tile `tiles` gives the totals.
  SCENEOPS_INLINE int64_t first_vertex(int64_t tile) const { return sums[tile]; }
  SCENEOPS_INLINE int64_t first_triangle(int64_t tile) const {
    return sums[tiles + tile] - sums[tiles];
  }

  template <class Real>
  SCENEOPS_INLINE void write_vertex(int64_t row, const Run& run, int mark) const {
    const int axis = mark / kRunCells;
    const int low[kAxes] = {run.x * kRunCells + mark % kRunCells, run.y, run.z};
    int high[kAxes];
    int crosses[kAxes];
    for (int a = 0; a < kAxes; ++a) {
      high[a] = low[a] + (a == axis ? 1 : 0);
      crosses[a] = wrap(high[a], volume.side());
    }
    const int next_block = block_beside(run.block, crosses[0], crosses[1], crosses[2]);
    const auto from =
        static_cast<double>(tsdfs.at<Real>(run.block, volume.cell_of(low[0], low[1], low[2])));
    const auto to =
        static_cast<double>(tsdfs.at<Real>(next_block, volume.cell_of(high[0], high[1], high[2])));
    const double part = (iso_value.as<Real>() - from) / (to - from);
    const BlockCoord coord = volume.coord_of(run.block);
    for (int a = 0; a < kAxes; ++a) {
      static_cast<Real*>(vertices)[row * kAxes + a] =
          static_cast<Real>(volume.in_world(coord, a, low[a] + (a == axis ? part : 0)));
    }
  }

  SCENEOPS_INLINE void write_triangle(int64_t row, const Run& run, int x, CubeCase cube,
                                      int triangle) const {
    for (int vertex = 0; vertex < 3; ++vertex) {
      const int edge = cube.edge(triangle, vertex);
      const int corner = low_corner_of_edge(edge);
      int owner_x = x + (corner & 1);
      const int step_x = wrap(owner_x, length_of(run.x));
      const int64_t owner = index_beside(run, step_x, corner >> 1 & 1, corner >> 2);
      const Marks earlier = marks[owner] & ((1U << (axis_of_edge(edge) * kRunCells + owner_x)) - 1);
      triangles[row * 3 + vertex] =
          first_vertex(owner / kTileRuns) + (run_starts[owner] & kVerticesMask) + popcount(earlier);
    }
  }

  SCENEOPS_INLINE Run run_at(int64_t index) const {
    const int each = runs_per_block.divisor();
    const int block = index <= INT32_MAX ? runs_per_block.divide(static_cast<int>(index))
                                         : static_cast<int>(index / each);
    auto rest = static_cast<int>(index - int64_t{block} * each);
    const int x = runs_per_line.divmod(rest);
    const int y = volume.grid_dim.divmod(rest);
    return {block, x, y, rest};
  }

  SCENEOPS_INLINE Signs signs_of(const Run& run) const {
    Signs signs;
    const int length = length_of(run.x);
    SCENEOPS_UNROLL
    for (int line = 0; line < 4; ++line) {
      const uint32_t own = classes_beside(run, 0, line & 1, line >> 1);
      const uint32_t next = classes_beside(run, 1, line & 1, line >> 1);
      signs.inside[line] = (own & 0xff) | (next & 1) << length;
      signs.usable[line] = own >> kRunCells | (next >> kRunCells & 1) << length;
    }
    return signs;
  }

 private:
  // A bit for each cube with 8 usable corners: on a run's line, and on the lines at y - 1, at z - 1
  // and at both. Bit 0 is the cube before the run.
  struct Behind {
    uint32_t here;
    uint32_t y;
    uint32_t z;
    uint32_t both;
  };

  SCENEOPS_INLINE Behind whole_cubes_behind(const Run& run) const {
    const int length = length_of(run.x);
    const int length_before = length_of((run.x > 0 ? run.x : runs_per_line.divisor()) - 1);
    uint32_t pairs[3][3];
    SCENEOPS_UNROLL
    for (int z = 0; z < 3; ++z) {
      SCENEOPS_UNROLL
      for (int y = 0; y < 3; ++y) {
        const auto usable = [&](int x) {
          return classes_beside(run, x, y - 1, z - 1) >> kRunCells;
        };
        pairs[z][y] = with_next(usable(-1) >> (length_before - 1) | usable(0) << 1 |
                                (usable(1) & 1) << (length + 1));
      }
    }
    const auto cubes = [&](int y, int z) {
      return pairs[z][y] & pairs[z][y + 1] & pairs[z + 1][y] & pairs[z + 1][y + 1];
    };
    return {cubes(1, 1), cubes(0, 1), cubes(1, 0), cubes(0, 0)};
  }

  // Bit i is set if bits i and i + 1 are.
  SCENEOPS_INLINE static uint32_t with_next(uint32_t bits) { return bits & bits >> 1; }

  // Wraps a position from [-1, size] into [0, size), and returns the carry: -1, 0 or 1.
  SCENEOPS_INLINE static int wrap(int& position, int size) {
    const int carry = position < 0 ? -1 : position == size ? 1 : 0;
    position -= carry * size;
    return carry;
  }

  SCENEOPS_INLINE int length_of(int run_x) const {
    return min(volume.side() - run_x * kRunCells, int{kRunCells});
  }

  SCENEOPS_INLINE int block_beside(int block, int x, int y, int z) const {
    const int step = x + 3 * y + 9 * z;
    return step == 0 ? block : neighbours[int64_t{block} * kNeighbours + kNeighbours / 2 + step];
  }

  // Negative if that run's block is absent.
  SCENEOPS_INLINE int64_t index_beside(const Run& run, int step_x, int step_y, int step_z) const {
    int x = run.x + step_x;
    int y = run.y + step_y;
    int z = run.z + step_z;
    const int block = block_beside(run.block, wrap(x, runs_per_line.divisor()),
                                   wrap(y, volume.side()), wrap(z, volume.side()));
    return int64_t{block} * runs_per_block.divisor() +
           ((z * volume.side() + y) * runs_per_line.divisor() + x);
  }

  SCENEOPS_INLINE uint32_t classes_beside(const Run& run, int x, int y, int z) const {
    const int64_t index = index_beside(run, x, y, z);
    return index < 0 ? 0 : classes[index];
  }
};

}  // namespace sceneops::grid_ops
