// The kernels that move or reduce values once it is known where they belong.

#include <cstring>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/voxel/cpu/loops.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace {

void zero(void* data, int64_t bytes) {
  constexpr int64_t kPage = 4096;
  parallel_ranges(ceil_div(bytes, kPage), kPage / 16, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(data) + begin * kPage, 0,
                lesser(end * kPage, bytes) - begin * kPage);
  });
}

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
void pair_with_canvas(const Pillars& pillars, const Matrix& features, const Maps& canvas,
                      const Copy& copy) {
  const std::vector<int> owners = owners_of(pillars);
  const MapSizes& sizes = pillars.canvas;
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
    with_bits(features.element_bytes, [&](auto bits) { pair_lines(begin, end, bits); });
  });
}

}  // namespace

template <>
void CpuKernels::place(c10::Device /*device*/, const Matrix& source, const int64_t* places,
                       const Matrix& target) {
  zero(target.data, target.rows * target.row_bytes());
  for_each_row(source, [&](int64_t row) {
    constexpr int64_t kAhead = 16;
    const int64_t coming = places[lesser(row + kAhead, source.rows - 1)];
    __builtin_prefetch(target.bytes_of(greater<int64_t>(coming, 0)));
    if (places[row] < 0) return;
    std::memcpy(target.bytes_of(places[row]), source.bytes_of(row), source.row_bytes());
  });
}

template <>
void CpuKernels::take(c10::Device /*device*/, const Matrix& source, const int64_t* rows,
                      const Matrix& target) {
  for_each_row(target, [&](int64_t row) {
    if (is_inside(rows[row], source.rows)) {
      std::memcpy(target.bytes_of(row), source.bytes_of(rows[row]), target.row_bytes());
    } else {
      std::memset(target.bytes_of(row), 0, target.row_bytes());
    }
  });
}

template <>
void CpuKernels::reduce(c10::Device /*device*/, Scalar /*scalar*/, const ReductionStep& first) {
  const auto reduce = cpu::loops(first.feats.element_bytes).reduce;
  for_each_step(first, [&](const ReductionStep& step) {
    parallel_ranges(step.tasks(), 32 + step.feats.columns, [&](int64_t begin, int64_t end) {
      reduce(step, static_cast<int>(begin), static_cast<int>(end));
    });
  });
}

template <>
void CpuKernels::max_gradient(c10::Device /*device*/, Scalar /*scalar*/,
                              const MaxGradientJob& job) {
  const auto max_gradient = cpu::loops(job.feats.element_bytes).max_gradient;
  zero(job.grad_feats, job.feats.rows * job.feats.row_bytes());
  parallel_ranges(job.groups.voxels, 32 + job.feats.columns, [&](int64_t begin, int64_t end) {
    max_gradient(job, static_cast<int>(begin), static_cast<int>(end));
  });
}

template <>
void CpuKernels::paint(c10::Device /*device*/, const Pillars& pillars, const Matrix& features,
                       const Maps& canvas) {
  zero(canvas.data, pillars.pixels() * features.row_bytes());
  pair_with_canvas(pillars, features, canvas, [](auto& pixel, auto value) { pixel = value; });
}

template <>
void CpuKernels::read_canvas(c10::Device /*device*/, const Pillars& pillars, const Maps& canvas,
                             const Matrix& features) {
  zero(features.data, features.rows * features.row_bytes());
  pair_with_canvas(pillars, features, canvas, [](auto pixel, auto& value) { value = pixel; });
}

}  // namespace sceneops::voxel_ops
