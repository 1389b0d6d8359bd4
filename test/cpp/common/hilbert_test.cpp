// The Hilbert encoder, for scalars and for SIMD vectors.

#include "ops/common/spatial/hilbert.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

namespace sceneops::spatial {
namespace {

// An aligned cube of cells holds one run of the curve, wherever it lies in the grid.
template <int kDims>
void expect_a_path_through_a_cube(int bits, uint32_t corner) {
  constexpr int kSideBits = 4;
  constexpr uint32_t kCells = 1 << kDims * kSideBits;
  std::map<uint64_t, std::array<int, kDims>> cells;
  for (uint32_t i = 0; i < kCells; ++i) {
    uint32_t cell[kDims];
    for (int axis = 0; axis < kDims; ++axis) {
      cell[axis] = (corner >> axis << kSideBits) + (i >> axis * kSideBits) % (1 << kSideBits);
    }
    std::array<int, kDims> given{};
    std::ranges::copy(cell, given.begin());
    cells[hilbert_index(cell, bits)] = given;
  }
  ASSERT_EQ(cells.size(), kCells);
  const uint64_t first = cells.begin()->first;
  ASSERT_EQ(first % kCells, 0);
  ASSERT_EQ(first == 0, corner == 0);
  for (uint64_t index = first + 1; index < first + kCells; ++index) {
    int steps = 0;
    for (int axis = 0; axis < kDims; ++axis) {
      steps += std::abs(cells.at(index)[axis] - cells.at(index - 1)[axis]);
    }
    ASSERT_EQ(steps, 1) << kDims << " dimensions of " << bits << " bits, at " << index;
  }
}

TEST(HilbertIndex, StepsFromEachCellToANeighbour) {
  // With few bits the cube spans both halves of the index.
  for (const int bits : {4, 5, 7, 13, 19}) {
    for (const uint32_t corner : {0U, 0x5b6dU >> (19 - bits)}) {
      expect_a_path_through_a_cube<1>(bits, corner);
      expect_a_path_through_a_cube<2>(bits, corner);
      expect_a_path_through_a_cube<3>(bits, corner);
    }
  }
}

template <int kDims>
void expect_lanes_to_match_scalars() {
  using Words = uint32_t __attribute__((vector_size(16)));
  constexpr int kBits = 13;
  const Words given[] = {{0, 8191, 1234, 77}, {0, 8191, 4321, 8000}, {0, 8191, 999, 4096}};
  Words cells[kDims];
  std::copy_n(given, kDims, cells);
  const auto [high, low, low_bits] = hilbert_halves(cells, kBits);
  for (int lane = 0; lane < 4; ++lane) {
    uint32_t cell[kDims];
    for (int axis = 0; axis < kDims; ++axis) cell[axis] = given[axis][lane];
    EXPECT_EQ(uint64_t{high[lane]} << low_bits | low[lane], hilbert_index(cell, kBits));
  }
}

TEST(HilbertIndex, IsTheSameInEachLaneOfAVector) {
  expect_lanes_to_match_scalars<2>();
  expect_lanes_to_match_scalars<3>();
}

}  // namespace
}  // namespace sceneops::spatial
