#pragma once

#include "ops/common/cuda/vector.cuh"
#include "ops/deform_conv/sampling.h"

namespace sceneops::deform_conv_ops {

// Loads adjacent channels of an NHWC map at a sample's corners. The steps between corners come from
// the host, which leaves one multiplication for the four addresses.
class CornerReader {
 public:
  CornerReader(const Geometry& geometry, int64_t element_bytes)
      : pixel_bytes_(geometry.channels * element_bytes),
        row_bytes_(geometry.x.input * pixel_bytes_) {}

  template <int kCount, class T>
  __device__ __forceinline__ void load(const T* input, const Sample<OpMath<T>>& sample,
                                       Words<T, kCount> (&corners)[kCorners]) const {
    const T* const upper = advanced(input, sample.pixel(0, 0) * pixel_bytes_);
    const T* const lower = advanced(upper, row_bytes_);
    const T* const sources[] = {upper, advanced(upper, pixel_bytes_), lower,
                                advanced(lower, pixel_bytes_)};
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      corners[corner] =
          sample.has(corner) ? load_words<kCount>(sources[corner]) : Words<T, kCount>{};
    }
  }

 private:
  int64_t pixel_bytes_;
  int64_t row_bytes_;
};

}  // namespace sceneops::deform_conv_ops
