// The kernels in which a thread works alone: the shared steps, and the search for neighbours.

#include "ops/common/cuda/for_each.cuh"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {
namespace {

template <class RowStep>
struct EveryNthRow {
  RowStep step;
  Rows rows;
  int64_t stride;

  __device__ __forceinline__ void operator()(int64_t first, int64_t column) const {
    for (int64_t row = first, end = rows.size(); row < end; row += stride) {
      step(row, column, column + 1);
    }
  }
};

// It launches no more threads than fill the GPU twice, so that spare rows cost nothing.
template <class RowStep>
void for_each_in(const Gpu& gpu, Rows rows, int64_t columns, const RowStep& step) {
  if (columns == 0) return;
  const int64_t stride = min(rows.capacity, ceil_div(int64_t{4096} * gpu.multiprocessors, columns));
  for_each_in_rows(gpu, stride, columns, EveryNthRow<RowStep>{step, rows, stride});
}

// A column for each line of a window along x, whose taps mostly share a leaf.
struct FindLine {
  NeighborParams params;
  SiteTrie inputs;
  Divider lines_in_plane;

  __device__ __forceinline__ void operator()(int64_t place, int64_t line, int64_t /*end*/) const {
    const Window& window = params.window;
    int z = static_cast<int>(line);
    const int y = lines_in_plane.divmod(z);
    Site start = window.input_of(params.grid.read(params.sites, place),
                                 {0, {z * window.dilation[0], y * window.dilation[1], 0}});
    int64_t x = start.at[2];
    start.at[2] = 0;
    const int64_t line_key = params.grid.key_of(start);

    const int64_t row = params.order == nullptr ? place : params.order[place];
    int* const entries = params.neighbors + row * window.taps() + line * window.size[2];
    const int last_level = inputs.depth - 1;
    int64_t held_prefix = kNoKey;
    SiteTrie::Node leaf{};
#pragma unroll 1
    for (int tap = 0; tap < window.size[2]; ++tap, x += window.dilation[2]) {
      int found = kAbsent;
      if (line_key != kNoKey && is_inside(x, params.grid.size[2])) {
        const int64_t key = line_key + x;
        if (key >> SiteTrie::kDigitBits != held_prefix) {
          held_prefix = key >> SiteTrie::kDigitBits;
          const int node = inputs.place_of(key, last_level);
          leaf = node == kAbsent ? SiteTrie::Node{} : inputs.level_at(last_level)[node];
        }
        found = leaf.child(static_cast<int>(key & (SiteTrie::kChildren - 1)));
      }
      const bool is_moved = found != kAbsent && params.input_order != nullptr;
      entries[tap] = is_moved ? params.input_order[found] : found;
    }
  }
};

}  // namespace

void run_step(const Gpu& gpu, Rows rows, int64_t columns, const Step& step) {
  std::visit([&](const auto& chosen) { for_each_in(gpu, rows, columns, chosen); }, step);
}

void find_neighbors(const Gpu& gpu, const NeighborParams& params, const SiteTrie& inputs) {
  const int64_t* const size = params.window.size;
  for_each_in(gpu, params.rows, size[0] * size[1],
              FindLine{params, inputs, Divider(static_cast<int>(size[1]))});
}

}  // namespace sceneops::sparse_ops
