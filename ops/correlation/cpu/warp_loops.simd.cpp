// The vector loops of the CPU warp. Away from the border a sample has all four corners, and is
// computed in vectors: of channels in an NHWC image, and of the corners themselves in an NCHW one.

#include "ops/correlation/cpu/loops.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::correlation_ops {
namespace {

using simd::kLanes;
using simd::Vector;

constexpr int kAllCorners = 0b1111;

// Enough planes to share a pixel's index arithmetic, and too few to overflow a cache set.
constexpr int kPlanesAtOnce = 4;

template <class T>
struct Corners {
  int64_t steps[4];

  explicit Corners(const WarpRow<T>& row)
      : steps{0, row.column_stride, row.width * row.column_stride,
              (row.width + 1) * row.column_stride} {}
};

// Each operation handles one pixel: `element` for one channel and the corners inside the image,
// `channels` for a vector of channels, and `planes` for kPlanesAtOnce planes. `own` and `corner`
// are the offsets of the pixel and of its first corner.
template <class T, class Operation>
void for_each_pixel(const WarpRow<T>& row, Operation operation) {
  const bool is_nchw = row.channel_stride != 1;
  const int64_t group = is_nchw ? kPlanesAtOnce : row.end_channel - row.first_channel;
  for (int64_t first = row.first_channel; first < row.end_channel; first += group) {
    const int64_t count = min(group, row.end_channel - first);
    const int64_t start = first * row.channel_stride;
    for (int64_t x = 0; x < row.width; ++x) {
      const Taps<T>& taps = row.taps[x];
      const int64_t own = start + x * row.column_stride;
      const int64_t corner = start + taps.offset;
      int64_t done = 0;
      if (taps.corners == kAllCorners && !is_nchw && count >= kLanes<T>) {
        done = count / kLanes<T> * kLanes<T>;
        operation.channels(x, taps.weights, own, corner, done);
      } else if (taps.corners == kAllCorners && is_nchw && count == kPlanesAtOnce) {
        operation.planes(x, taps.weights, own, corner, row.channel_stride);
        continue;
      }
      for (; done < count; ++done) {
        operation.element(x, taps, own + done * row.channel_stride,
                          corner + done * row.channel_stride);
      }
    }
  }
}

template <class T>
struct Sampling : Corners<T> {
  using Corners<T>::steps;
  const T* image;
  T* row;

  void element(int64_t /*x*/, const Taps<T>& taps, int64_t own, int64_t corner) const {
    T sum = 0;
    for (int k = 0; k < 4; ++k) {
      if ((taps.corners >> k & 1) != 0) sum += taps.weights.values[k] * image[corner + steps[k]];
    }
    row[own] = sum;
  }

  void channels(int64_t /*x*/, CornerValues<T> weights, int64_t own, int64_t corner,
                int64_t count) const {
    for (int64_t c = 0; c < count; c += kLanes<T>) {
      Vector<T> sum = {};
      for (int k = 0; k < 4; ++k)
        sum += weights.values[k] * simd::load(image + corner + steps[k] + c);
      simd::store(row + own + c, sum);
    }
  }

  void planes(int64_t /*x*/, CornerValues<T> weights, int64_t own, int64_t corner,
              int64_t stride) const {
    const auto top = simd::load<2>(weights.values);
    const auto bottom = simd::load<2>(weights.values + 2);
    for (int c = 0; c < kPlanesAtOnce; ++c) {
      const T* source = image + corner + c * stride;
      const auto sums = top * simd::load<2>(source) + bottom * simd::load<2>(source + steps[2]);
      row[own + c * stride] = sums[0] + sums[1];
    }
  }
};

template <class T>
struct Scattering : Corners<T> {
  using Corners<T>::steps;
  const T* row;
  T* image;

  void element(int64_t /*x*/, const Taps<T>& taps, int64_t own, int64_t corner) const {
    for (int k = 0; k < 4; ++k) {
      if ((taps.corners >> k & 1) != 0)
        image[corner + steps[k]] += taps.weights.values[k] * row[own];
    }
  }

  void channels(int64_t /*x*/, CornerValues<T> weights, int64_t own, int64_t corner,
                int64_t count) const {
    for (int64_t c = 0; c < count; c += kLanes<T>) {
      const Vector<T> values = simd::load(row + own + c);
      for (int k = 0; k < 4; ++k) {
        T* target = image + corner + steps[k] + c;
        simd::store(target, simd::load(target) + weights.values[k] * values);
      }
    }
  }

  // Scalar, since the next pixel's load of a pair would overlap this one's store, and stall.
  void planes(int64_t /*x*/, CornerValues<T> weights, int64_t own, int64_t corner,
              int64_t stride) const {
    for (int c = 0; c < kPlanesAtOnce; ++c) {
      const T value = row[own + c * stride];
      for (int k = 0; k < 4; ++k)
        image[corner + c * stride + steps[k]] += weights.values[k] * value;
    }
  }
};

template <class T>
struct Multiplying : Corners<T> {
  using Corners<T>::steps;
  const T* row;
  const T* image;
  CornerValues<T>* products;

  void element(int64_t x, const Taps<T>& taps, int64_t own, int64_t corner) const {
    for (int k = 0; k < 4; ++k) {
      if ((taps.corners >> k & 1) != 0)
        products[x].values[k] += row[own] * image[corner + steps[k]];
    }
  }

  void channels(int64_t x, CornerValues<T> /*weights*/, int64_t own, int64_t corner,
                int64_t count) const {
    Vector<T> sums[4] = {};
    for (int64_t c = 0; c < count; c += kLanes<T>) {
      const Vector<T> values = simd::load(row + own + c);
      for (int k = 0; k < 4; ++k) sums[k] += values * simd::load(image + corner + steps[k] + c);
    }
    for (int k = 0; k < 4; ++k) products[x].values[k] += simd::reduce_sum<T>(sums[k]);
  }

  void planes(int64_t x, CornerValues<T> /*weights*/, int64_t own, int64_t corner,
              int64_t stride) const {
    auto top = simd::load<2>(products[x].values);
    auto bottom = simd::load<2>(products[x].values + 2);
    for (int c = 0; c < kPlanesAtOnce; ++c) {
      const T* source = image + corner + c * stride;
      top += row[own + c * stride] * simd::load<2>(source);
      bottom += row[own + c * stride] * simd::load<2>(source + steps[2]);
    }
    products[x] = {top[0], top[1], bottom[0], bottom[1]};
  }
};

template <class T>
void sample_row(const WarpRow<T>& samples, const T* image, T* row) {
  for_each_pixel(samples, Sampling<T>{Corners<T>(samples), image, row});
}

template <class T>
void scatter_row(const WarpRow<T>& samples, const T* row, T* image) {
  for_each_pixel(samples, Scattering<T>{Corners<T>(samples), row, image});
}

template <class T>
void add_corner_products(const WarpRow<T>& samples, const T* row, const T* image,
                         CornerValues<T>* products) {
  for_each_pixel(samples, Multiplying<T>{Corners<T>(samples), row, image, products});
}

}  // namespace

template <SimdLevel kLevel, class T>
WarpLoops<T> warp_loops_for() {
  return {sample_row<T>, scatter_row<T>, add_corner_products<T>};
}

template WarpLoops<float> warp_loops_for<simd::kLevel, float>();
template WarpLoops<double> warp_loops_for<simd::kLevel, double>();

}  // namespace sceneops::correlation_ops
