// What the kernels share: the table of levels, the order of the queries, and reading samples.

#pragma once

#include "ops/attention/kernels.h"
#include "ops/common/cuda/scan.cuh"
#include "ops/common/cuda/vector.cuh"

namespace sceneops::attention_ops {

// In shared memory. Wrong shapes leave every level empty.
struct LevelTable {
  // The whole block calls it, and a barrier must follow.
  __device__ __forceinline__ void fill(const Attention& params) {
    if (threadIdx.x >= kWarpSize) return;
    const int lane = threadIdx.x;
    const bool is_level = lane < params.level_count;
    Level level{};
    bool passed = true;
    if (params.shapes == nullptr) {
      if (is_level) level = params.levels[lane];
    } else {
      const int64_t height = is_level ? params.shapes[2 * lane] : 0;
      const int64_t width = is_level ? params.shapes[2 * lane + 1] : 0;
      const bool fits = is_inside(height, 1 << kPixelBits) && is_inside(width, 1 << kPixelBits);
      const int64_t size = fits ? height * width : 0;
      const int64_t end = warp_inclusive_sum(size);
      const bool starts_right =
          !is_level || params.starts == nullptr || params.starts[lane] == end - size;
      const int64_t total = shuffle(end, kWarpSize - 1);
      passed = __all_sync(kFullMask, fits && starts_right && total == params.pixels);
      if (passed)
        level = {static_cast<int>(height), static_cast<int>(width), static_cast<int>(end - size)};
    }
    levels[lane] = level;
    if (lane == 0) is_right = passed;
  }

  __device__ __forceinline__ static int level_of(const Attention& params, int sample) {
    int level = 0;
#pragma unroll 1
    for (int i = 0; i < params.level_count - 1; ++i) level += sample >= params.sample_ends[i];
    return level;
  }

  // An encoder has a query for each pixel, which samples near it. So if the counts agree, queries
  // go through strips of rows, column by column: those of one block then read the same few pixels.
  __device__ __forceinline__ int query_at(const Attention& params, int place) const {
    constexpr unsigned kStripRows = 8;
    if (params.queries != params.pixels || !is_right) return place;
    int index = 0;
#pragma unroll 1
    for (int i = 1; i < params.level_count; ++i) index += place >= levels[i].start;
    const Level level = levels[index];
    const unsigned offset = place - level.start;
    const unsigned top = offset / (kStripRows * level.width) * kStripRows;
    const unsigned rows = min(kStripRows, level.height - top);
    const unsigned in_strip = offset - top * level.width;
    return level.start + (top + in_strip % rows) * level.width + in_strip / rows;
  }

  Level levels[kMostLevels];
  bool is_right;
};

template <class T>
__device__ __forceinline__ OpMath<T> read_real(const Reals& reals, int64_t index) {
  return sizeof(T) > 2 || reals.is_opmath
             ? static_cast<const OpMath<T>*>(reals.data)[index]
             : static_cast<OpMath<T>>(static_cast<const T*>(reals.data)[index]);
}

template <class T>
__device__ __forceinline__ void write_real(const Reals& reals, int64_t index, OpMath<T> value) {
  if (sizeof(T) > 2 || reals.is_opmath) {
    static_cast<OpMath<T>*>(reals.data)[index] = value;
  } else {
    static_cast<T*>(reals.data)[index] = static_cast<T>(value);
  }
}

// A sample as the caller gave it. One that is not wanted lies nowhere.
template <class T>
struct Given {
  __device__ __forceinline__ Given(const Attention& params, int64_t place, bool is_wanted) {
    if (!is_wanted) return;
    x = read_real<T>(params.locations, 2 * place);
    y = read_real<T>(params.locations, 2 * place + 1);
    weight = read_real<T>(params.weights, place);
  }

  __device__ __forceinline__ Sample<OpMath<T>> in(const Attention& params, const LevelTable& table,
                                                  int sample) const {
    return {table.levels[LevelTable::level_of(params, sample)], x, y, params.is_discrete};
  }

  OpMath<T> x = NAN;
  OpMath<T> y = NAN;
  OpMath<T> weight = 0;
};

}  // namespace sceneops::attention_ops
