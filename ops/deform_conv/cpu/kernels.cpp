// Shares the CPU's loops out among threads. No result depends on their number.

#include "ops/deform_conv/kernels.h"

#include <numeric>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/deform_conv/cpu/loops.h"

namespace sceneops::deform_conv_ops {
namespace {

int run_length(const Geometry& geometry) {
  return std::gcd(geometry.group_channels(), geometry.offset_group_channels());
}

Span span_of(int64_t begin, int64_t end) {
  return {static_cast<int>(begin), static_cast<int>(end)};
}

}  // namespace

void transpose(Cpu cpu, const TransposeParams& params) {
  constexpr int64_t kSide = 32;
  const int64_t down = ceil_div(params.rows, kSide);
  const int64_t across = ceil_div(params.columns, kSide);
  dispatch_opmath(params.target_dtype, [&]<class T>(T) {
    const auto* const bias = static_cast<const T*>(params.bias);
    for_each_item(cpu, params.matrices * down * across, kSide * kSide, [&](int64_t tile) {
      const int64_t start = tile / (down * across) * params.rows * params.columns;
      const T* const source = static_cast<const T*>(params.source) + start;
      T* const target = static_cast<T*>(params.target) + start;
      const int64_t top = tile / across % down * kSide;
      const int64_t left = tile % across * kSide;
      for (int64_t column = left; column < min(left + kSide, params.columns); ++column) {
        const T shift = bias == nullptr ? 0 : bias[column];
        for (int64_t row = top; row < min(top + kSide, params.rows); ++row) {
          target[column * params.rows + row] = source[row * params.columns + column] + shift;
        }
      }
    });
  });
}

void write_samples(Cpu cpu, const SampleParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.chunk.sample_count(), /*item_cost=*/64, WriteSample<T>{params});
  });
}

void gather_columns(Cpu /*cpu*/, const ColumnParams& params) {
  const Chunk& chunk = params.chunk;
  const int run = run_length(chunk.geometry);
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const std::vector<T> zeros(run);
    parallel_ranges(chunk.pixels, chunk.geometry.column_size(), [&](int64_t begin, int64_t end) {
      loops<T>().gather(params, run, zeros.data(), span_of(begin, end));
    });
  });
}

void spread_gradient(Cpu cpu, const GradientParams& params) {
  const Chunk& chunk = params.chunk;
  const int run = run_length(chunk.geometry);
  const int64_t column_size = chunk.geometry.column_size();
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    if (params.grad_input != nullptr) {
      parallel_ranges(kShares, chunk.pixels * column_size / kShares,
                      [&](int64_t begin, int64_t end) {
                        loops<T>().scatter(params, run, span_of(begin, end));
                      });
    }
    if (params.grad_offset != nullptr || params.grad_mask != nullptr) {
      const std::vector<T> zeros(run);
      parallel_ranges(chunk.pixels, column_size, [&](int64_t begin, int64_t end) {
        loops<T>().differentiate(params, run, zeros.data(), span_of(begin, end));
      });
    } else if (params.rebuilds) {
      gather_columns(cpu, params);
    }
  });
}

}  // namespace sceneops::deform_conv_ops
