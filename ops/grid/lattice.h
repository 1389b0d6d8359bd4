// From a position to its cell, and to the blocks and rows of that cell's corners. Both devices
// share this, so they agree on every index. Corner c lies at (c & 1, c >> 1 & 1, c >> 2).

#pragma once

#include <cmath>

#include "ops/common/divider.h"
#include "ops/hash/table.h"

namespace sceneops::grid_ops {

using hash_ops::kNoIndex;

constexpr int kAxes = 3;
constexpr int kCorners = 8;
// So that a block's cells can be counted in 32 bits.
constexpr int64_t kMaxGridDim = 1024;
// So many cells from the world's origin, float32 positions lie up to half a cell apart.
constexpr double kFloat32Reach = 0x1p22;

enum class Mode : uint8_t { kNearest, kLinear, kSmoothStep };

SCENEOPS_INLINE constexpr int corners_of(Mode mode) {
  return mode == Mode::kNearest ? 1 : kCorners;
}

// A number in both precisions, since a GPU converts doubles slowly.
struct Constant {
  float f32;
  double f64;

  static Constant of(double value) { return {static_cast<float>(value), value}; }

  template <class T>
  SCENEOPS_INLINE T as() const {
    return std::is_same_v<T, float> ? static_cast<T>(f32) : static_cast<T>(f64);
  }
};

// Where cells and blocks lie in the world.
struct Lattice {
  Divider grid_dim;
  Constant cell_size;
  Constant origin[kAxes];

  SCENEOPS_INLINE int block_cells() const {
    return grid_dim.divisor() * grid_dim.divisor() * grid_dim.divisor();
  }
};

// Contiguous (N, 3) positions, and the lattice on which they are placed.
struct Points : Lattice {
  const void* data;
  bool is_double;
  int64_t count;
};

// A position's block, its cell in that block, and where it lies in that cell.
template <class Real>
struct CellPosition {
  int64_t block[kAxes];
  int cell[kAxes];
  // 1 - t and t, for the offset t within the cell: the linear weights of its low and high side.
  Real nearness[kAxes][2];
  bool is_finite = true;

  CellPosition() = default;

  SCENEOPS_INLINE CellPosition(const Points& points, int64_t point) {
    points.is_double ? locate(points, static_cast<const double*>(points.data) + point * kAxes)
                     : locate(points, static_cast<const float*>(points.data) + point * kAxes);
  }

  SCENEOPS_INLINE CellPosition(const Lattice& lattice, const Real (&xyz)[kAxes]) {
    locate(lattice, xyz);
  }

  // The corner's index within its own block, which may be the next one.
  SCENEOPS_INLINE int cell_index(int grid_dim, int corner) const {
    int index = 0;
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const int moved = cell[axis] + (corner >> axis & 1);
      index = index * grid_dim + (moved == grid_dim ? 0 : moved);
    }
    return index;
  }

 private:
  template <class T>
  SCENEOPS_INLINE void locate(const Lattice& lattice, const T* xyz) {
    const int grid_dim = lattice.grid_dim.divisor();
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const T cells = (xyz[axis] - lattice.origin[axis].as<T>()) / lattice.cell_size.as<T>();
      const T whole = floor_of(cells);
      if ((whole > T{-0x1p30}) & (whole < T{0x1p30})) {
        const auto coordinate = static_cast<int>(whole);
        const int sign = coordinate >> 31;  // The two XORs make the division round down.
        const int quotient = lattice.grid_dim.divide(coordinate ^ sign) ^ sign;
        block[axis] = quotient;
        cell[axis] = coordinate - quotient * grid_dim;
      } else {
        const bool is_countable = whole > T{-0x1p62} && whole < T{0x1p62};
        const int64_t coordinate = is_countable ? static_cast<int64_t>(whole) : 0;
        block[axis] = floor_div(coordinate, grid_dim);
        cell[axis] = static_cast<int>(coordinate - block[axis] * grid_dim);
        is_finite &= is_countable;
      }
      // Just below zero, t rounds and 1 - t would lose all of its precision.
      nearness[axis][0] = static_cast<Real>(whole == -1 ? -cells : 1 - (cells - whole));
      nearness[axis][1] = static_cast<Real>(cells - whole);
    }
  }

  template <class T>
  SCENEOPS_INLINE static T floor_of(T value) {
#if defined(__x86_64__) && !defined(__SSE4_1__) && !defined(__CUDA_ARCH__)
    // With no instruction for it, floor would be a call.
    if (std::abs(value) < T{0x1p30}) {
      const auto truncated = static_cast<int>(value);
      return static_cast<T>(truncated - static_cast<int>(static_cast<T>(truncated) > value));
    }
#endif
    if constexpr (std::is_same_v<T, float>) return floorf(value);
    return floor(value);
  }
};

// The map from blocks to their indices, whose keys are int32 or int64.
template <class Coordinate>
class BlockMap {
 public:
  SCENEOPS_INLINE explicit BlockMap(const hash_ops::Table& table)
      : table_(table), reach_(table.max_probes()) {}

  // The index of the position's block, or kNoIndex. Each bit of `steps` moves one block on along
  // its axis.
  template <class Position>
  SCENEOPS_INLINE int find(const Position& position, int steps) const {
    uint32_t words[kInline] = {};
    bool fits = position.is_finite;
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t coordinate = position.block[axis] + (steps >> axis & 1);
      fits &= coordinate == static_cast<Coordinate>(coordinate);
      words[axis * kWordsEach] = static_cast<uint32_t>(coordinate);
      if constexpr (kWordsEach == 2) words[2 * axis + 1] = static_cast<uint32_t>(coordinate >> 32);
    }
    return table_.find(table_.key_of<kInline>(words), fits ? reach_ : 0).index;
  }

  // Fills in each corner's block. Most cells have all eight in one, which takes one search.
  template <class Real>
  SCENEOPS_INLINE void find_corners(const CellPosition<Real>& position, int grid_dim, int corners,
                                    int (&blocks)[kCorners]) const {
    const auto stays = [&](int axis) { return corners == 1 || position.cell[axis] + 1 < grid_dim; };
    SCENEOPS_UNROLL
    for (int c = 0; c < kCorners; ++c) {
      blocks[c] = (c & 1) != 0 && stays(0)   ? blocks[c & 6]
                  : (c & 2) != 0 && stays(1) ? blocks[c & 5]
                  : (c & 4) != 0 && stays(2) ? blocks[c & 3]
                                             : find(position, c);
    }
  }

 private:
  static constexpr int kWordsEach = sizeof(Coordinate) / sizeof(uint32_t);
  static constexpr int kInline = hash_ops::inline_words(kAxes * kWordsEach);

  const hash_ops::Table& table_;
  uint32_t reach_;
};

// Returns run(Coordinate{}) for the type of the table's keys.
template <class Run>
auto dispatch_key_type(const hash_ops::Table& table, Run run) {
  return table.words == kAxes ? run(int32_t{}) : run(int64_t{});
}

}  // namespace sceneops::grid_ops
