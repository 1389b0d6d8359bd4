// What the kernels share: the table of levels, the order of the queries, and reading samples.

#pragma once

#include "ops/attention/kernels.h"
#include "ops/common/bits.h"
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
    Level level = params.levels[lane];
    // The last level also takes the lanes that have no sample.
    if (lane >= params.level_count - 1) level.sample_end = INT32_MAX;
    bool passed = true;
    if (params.shapes != nullptr) {
      const int64_t height = is_level ? params.shapes[2 * lane] : 0;
      const int64_t width = is_level ? params.shapes[2 * lane + 1] : 0;
      const bool fits = is_inside(height, 1 << kPixelBits) && is_inside(width, 1 << kPixelBits);
      const int64_t size = fits ? height * width : 0;
      const int64_t end = warp_inclusive_sum(size);
      const bool starts_right =
          !is_level || params.starts == nullptr || params.starts[lane] == end - size;
      const int64_t total = shuffle(end, kWarpSize - 1);
      passed = __all_sync(kFullMask, fits && starts_right && total == params.pixels);
      level.height = passed ? static_cast<int>(height) : 0;
      level.width = passed ? static_cast<int>(width) : 0;
      level.start = passed ? static_cast<int>(end - size) : 0;
    }
    levels[lane] = level;
    if (lane == 0) is_right = passed;
  }

  // `index` is that of an earlier sample's level, or 0, and moves on to this one's.
  __device__ __forceinline__ Level level_of(int sample, int& index) const {
    while (sample >= levels[index].sample_end) ++index;
    return levels[index];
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
__device__ __forceinline__ void write_real(const Reals& reals, int64_t index, OpMath<T> value) {
  if (sizeof(T) > 2 || reals.is_opmath) {
    static_cast<OpMath<T>*>(reals.data)[index] = value;
  } else {
    static_cast<T*>(reals.data)[index] = static_cast<T>(value);
  }
}

// A sample as the caller gave it. Nothing is converted before it is used, which would wait for the
// loads. One that is not wanted lies nowhere.
template <class T>
class Given {
 public:
  using Real = OpMath<T>;

  __device__ __forceinline__ Given(const Attention& params, int64_t place, bool is_wanted)
      : is_wanted_(is_wanted) {
    if (!is_wanted) return;
    if (is_wide(params.locations)) {
      const auto* const location = static_cast<const Vector<Bits, 2>*>(params.locations.data);
      location_ = location[place];
    } else {
      location_[0] = static_cast<const uint32_t*>(params.locations.data)[place];
    }
    weight_ = is_wide(params.weights) ? static_cast<const Bits*>(params.weights.data)[place]
                                      : static_cast<const uint16_t*>(params.weights.data)[place];
  }

  __device__ __forceinline__ Real weight(const Attention& params) const {
    return decoded(params.weights, weight_);
  }

  __device__ __forceinline__ Sample<Real> in(const Attention& params, const Level& level) const {
    const Bits y = is_wide(params.locations) ? location_[1] : location_[0] >> 16;
    return {level, is_wanted_ ? decoded(params.locations, location_[0]) : Real{NAN},
            decoded(params.locations, y), params.is_discrete};
  }

 private:
  using Bits = BitsOf<Real>;

  static __device__ __forceinline__ bool is_wide(const Reals& reals) {
    return sizeof(T) > 2 || reals.is_opmath;
  }

  static __device__ __forceinline__ Real decoded(const Reals& reals, Bits bits) {
    if constexpr (sizeof(T) == 2) {
      if (!reals.is_opmath) return static_cast<Real>(bit_cast<T>(static_cast<uint16_t>(bits)));
    }
    return from_bits<Real>(bits);
  }

  Vector<Bits, 2> location_{};
  Bits weight_ = 0;
  bool is_wanted_;
};

}  // namespace sceneops::attention_ops
