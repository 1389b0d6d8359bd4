// The kernels that move or reduce values once it is known where they belong.

#include <cstring>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/voxel/cpu/loops.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace {

template <class Run>
void for_each_row(const Matrix& matrix, const Run& run) {
  parallel_ranges(matrix.rows, 8 + matrix.columns / 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) run(row);
  });
}

// The last pillar on each pixel, or -1.
std::vector<int> owners_of(const Pillars& pillars) {
  std::vector<int> owners(pillars.pixels(), -1);
  for (int pillar = 0; pillar < pillars.coors.rows; ++pillar) {
    if (const int64_t pixel = pillars.place_of(pillar).pixel; pixel >= 0) owners[pixel] = pillar;
  }
  return owners;
}

// Calls copy(pixel's value, pillar's value) for each channel of each pillar that owns its pixel.
template <class Copy>
void pair_with_canvas(const CanvasParams& params, const Copy& copy) {
  const Pillars& pillars = params.pillars;
  const Matrix& features = params.features;
  const Accessor& canvas = params.canvas;
  const std::vector<int> owners = owners_of(pillars);
  const NchwSizes& sizes = pillars.canvas;
  // Going by pixel lets neighbours share cache lines in each plane.
  const auto pair_lines = [&]<class Bits>(int64_t begin, int64_t end, Bits) {
    for (int64_t line = begin; line < end; ++line) {
      for (int64_t x = 0; x < sizes.width; ++x) {
        const int pillar = owners[line * sizes.width + x];
        if (pillar < 0) continue;
        Bits* const pixel = canvas.at<Bits>(line / sizes.height, 0, line % sizes.height, x);
        Bits* const values = features.row<Bits>(pillar);
        for (int64_t c = 0; c < sizes.channels; ++c) {
          copy(pixel[c * canvas.channel_stride], values[c]);
        }
      }
    }
  };
  parallel_ranges(sizes.images * sizes.height, 4 * sizes.width, [&](int64_t begin, int64_t end) {
    dispatch_bits(features.element_bytes, [&](auto bits) { pair_lines(begin, end, bits); });
  });
}

}  // namespace

void scatter_rows(Cpu /*cpu*/, const RowCopyParams& params) {
  const Matrix& source = params.source;
  const Matrix& target = params.target;
  const int64_t* const places = params.indices;
  parallel_zero(target.data, target.rows * target.row_bytes());
  for_each_row(source, [&](int64_t row) {
    constexpr int64_t kAhead = 16;
    const int64_t coming = places[min(row + kAhead, source.rows - 1)];
    __builtin_prefetch(target.bytes_of(max<int64_t>(coming, 0)));
    if (places[row] < 0) return;
    std::memcpy(target.bytes_of(places[row]), source.bytes_of(row), source.row_bytes());
  });
}

void gather_rows(Cpu /*cpu*/, const RowCopyParams& params) {
  const Matrix& source = params.source;
  const Matrix& target = params.target;
  const int64_t* const rows = params.indices;
  for_each_row(target, [&](int64_t row) {
    if (is_inside(rows[row], source.rows)) {
      std::memcpy(target.bytes_of(row), source.bytes_of(rows[row]), target.row_bytes());
    } else {
      std::memset(target.bytes_of(row), 0, target.row_bytes());
    }
  });
}

void reduce_voxels(Cpu /*cpu*/, const ReduceParams& params) {
  const ReductionStep& first = params.first_step;
  const auto reduce = cpu::loops(first.feats.element_bytes).reduce;
  for_each_step(first, [&](const ReductionStep& step) {
    parallel_ranges(step.items(), 32 + step.feats.columns, [&](int64_t begin, int64_t end) {
      reduce(step, static_cast<int>(begin), static_cast<int>(end));
    });
  });
}

void max_gradient(Cpu /*cpu*/, const MaxGradientParams& params) {
  const auto max_gradient = cpu::loops(params.feats.element_bytes).max_gradient;
  parallel_zero(params.grad_feats, params.feats.rows * params.feats.row_bytes());
  parallel_ranges(params.groups.voxels, 32 + params.feats.columns, [&](int64_t begin, int64_t end) {
    max_gradient(params, static_cast<int>(begin), static_cast<int>(end));
  });
}

void write_canvas(Cpu /*cpu*/, const CanvasParams& params) {
  parallel_zero(params.canvas.data, params.pillars.pixels() * params.features.row_bytes());
  pair_with_canvas(params, [](auto& pixel, auto value) { pixel = value; });
}

void read_canvas(Cpu /*cpu*/, const CanvasParams& params) {
  parallel_zero(params.features.data, params.features.rows * params.features.row_bytes());
  pair_with_canvas(params, [](auto pixel, auto& value) { value = pixel; });
}

}  // namespace sceneops::voxel_ops
