#include "ops/grid/cpu/loops.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::grid_ops::cpu {
namespace {

using simd::Vector;

// Half types are read in place: widening a whole field would take longer than the call.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <int kWidth, class T>
SCENEOPS_INLINE Vector<RealOf<T>, kWidth> read(const T* source) {
  if constexpr (sizeof(T) > 2) {
    Vector<T, kWidth> values;
    __builtin_memcpy(&values, source, sizeof(values));
    return values;
  } else {
    using Bits = Vector<uint32_t, kWidth>;
    using Floats = Vector<float, kWidth>;
    Vector<uint16_t, kWidth> halves;
    __builtin_memcpy(&halves, source, sizeof(halves));
    const Bits bits = __builtin_convertvector(halves, Bits);
    if constexpr (std::is_same_v<T, BFloat16>) return reinterpret_cast<Floats>(bits << 16);
    // Rebias the exponent. A subnormal is given the least normal one, whose value is then taken
    // off.
    const Bits magnitude = (bits & 0x7fff) << 13;
    const Bits normal = magnitude + (112U << 23);
    const Floats subnormal = reinterpret_cast<Floats>(magnitude + (113U << 23)) - 0x1p-14F;
    const Bits finite = magnitude < (1U << 23) ? reinterpret_cast<Bits>(subnormal) : normal;
    const Bits whole = magnitude < (31U << 23) ? finite : magnitude | (255U << 23);
    return reinterpret_cast<Floats>(whole | (bits & 0x8000) << 16);
  }
}

template <class Real, class Values>
SCENEOPS_INLINE void write(Real* target, Values values) {
  __builtin_memcpy(target, &values, sizeof(values));
}

// Calls use(channel, width) for runs that cover the channels, widest first. The width is a
// constant.
template <int kWidth, class Use>
SCENEOPS_INLINE void for_each_run(int64_t channel, int64_t channels, const Use& use) {
  for (; channel + kWidth <= channels; channel += kWidth) use.template operator()<kWidth>(channel);
  if constexpr (kWidth > 1) for_each_run<(kWidth > 4 ? kWidth / 2 : 1)>(channel, channels, use);
}

// A point's cube, and the offset of each corner's row.
template <class Real>
struct Rows {
  Cube<Real> cube;
  int64_t offsets[kCorners];
};

// Calls use(point, rows), where rows.cube is find(point). The time goes to cache misses, so the
// rows are fetched from `values` some points ahead.
template <class Real, class T, class Job, class Find, class Use>
SCENEOPS_INLINE void for_each_point(const Job& job, const T* values, int64_t begin, int64_t end,
                                    const Find& find, const Use& use) {
  constexpr int64_t kAhead = 8;
  Rows<Real> coming[kAhead];
  const int64_t channels = job.field.channels;
  for (int64_t point = begin; point < end + kAhead; ++point) {
    Rows<Real>& rows = coming[point % kAhead];
    if (point >= begin + kAhead) use(point - kAhead, rows);
    if (point >= end) continue;
    rows.cube = find(point);
    if (!rows.cube.is_whole) continue;
    SCENEOPS_UNROLL
    for (int c = 0; c < kCorners; ++c) {
      rows.offsets[c] = rows.cube.row(job.points, c) * channels;
      if (c < corners_of(job.mode)) __builtin_prefetch(values + rows.offsets[c]);
    }
  }
}

template <class T, class Real>
SCENEOPS_INLINE void sum_corners(const T* field, const Rows<Real>& rows, Mode mode,
                                 const Weights<Real>& weights, int64_t channels, Real* sums) {
  Real k[kCorners];
  SCENEOPS_UNROLL
  for (int c = 0; c < kCorners; ++c) k[c] = weights.of(c);
  for_each_run<simd::kLanes<Real>>(0, channels, [&]<int kWidth>(int64_t channel) {
    auto sum = k[0] * read<kWidth>(field + rows.offsets[0] + channel);
    if (mode != Mode::kNearest) {
      SCENEOPS_UNROLL
      for (int c = 1; c < kCorners; ++c)
        sum += k[c] * read<kWidth>(field + rows.offsets[c] + channel);
    }
    write(sums + channel, sum);
  });
}

template <class T, class Real>
SCENEOPS_INLINE Real dot(const T* values, const Real* grad, int64_t channels) {
  Real sum = 0;
  for_each_run<simd::kLanes<Real>>(0, channels, [&]<int kWidth>(int64_t channel) {
    const auto products = read<kWidth>(values + channel) * read<kWidth>(grad + channel);
    if constexpr (kWidth == 1) {
      sum += products[0];
    } else {
      sum += simd::reduce_sum<Real, kWidth>(products);
    }
  });
  return sum;
}

template <class Real>
SCENEOPS_INLINE void clear(Real* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = 0;
}

template <class T>
void interpolate(const InterpolateJob& job, int64_t begin, int64_t end) {
  using Real = RealOf<T>;
  const auto* const field = static_cast<const T*>(job.field.data);
  const int64_t channels = job.field.channels;
  const BlockMap<int32_t> narrow(job.table);
  const BlockMap<int64_t> wide(job.table);
  const auto find = [&](int64_t point) {
    return job.table.words == kAxes ? job.cube<Real>(narrow, point) : job.cube<Real>(wide, point);
  };
  for_each_point<Real>(job, field, begin, end, find, [&](int64_t point, const Rows<Real>& rows) {
    job.record(rows.cube, point);
    Real* const features = static_cast<Real*>(job.features) + point * channels;
    Real* const slopes =
        job.slopes ? static_cast<Real*>(job.slopes) + point * kAxes * channels : nullptr;
    if (!rows.cube.is_whole) {
      if (slopes) clear(slopes, kAxes * channels);
      return clear(features, channels);
    }
    sum_corners(field, rows, job.mode, job.weights(rows.cube), channels, features);
    if (!slopes) return;
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      Real along[kAxes] = {};
      along[axis] = 1;
      sum_corners(field, rows, job.mode, job.weights(rows.cube, along), channels,
                  slopes + axis * channels);
    }
  });
}

template <class T>
void gather(const BlendJob& job, int64_t begin, int64_t end) {
  using Real = RealOf<T>;
  const auto* const field = static_cast<const T*>(job.field.data);
  const int64_t channels = job.field.channels;
  const auto find = [&](int64_t point) { return job.cube<Real>(point); };
  for_each_point<Real>(job, field, begin, end, find, [&](int64_t point, const Rows<Real>& rows) {
    const auto row_of = [&](void* result, int64_t width) {
      return static_cast<Real*>(result) + point * width;
    };
    if (!rows.cube.is_whole) {
      if (job.values) clear(row_of(job.values, channels), channels);
      if (job.grad_x) clear(row_of(job.grad_x, kAxes), kAxes);
      return;
    }
    const Weights<Real> weights = job.weights(rows.cube, point);
    if (job.values)
      sum_corners(field, rows, job.mode, weights, channels, row_of(job.values, channels));
    if (!job.grad_x) return;
    const Real* const grad = static_cast<const Real*>(job.grad) + point * channels;
    Real dots[kCorners] = {};
    for (int c = 0; c < corners_of(job.mode); ++c)
      dots[c] = dot(field + rows.offsets[c], grad, channels);
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      row_of(job.grad_x, kAxes)[axis] = weights.derivative(axis, dots);
    }
  });
}

template <class Real>
void follow_slopes(const BlendJob& job, int64_t begin, int64_t end) {
  const int64_t channels = job.field.channels;
  for (int64_t point = begin; point < end; ++point) {
    const bool is_whole = job.cube<Real>(point).is_whole;
    const Real* const grad = static_cast<const Real*>(job.grad) + point * channels;
    for (int64_t row = point * kAxes; row < (point + 1) * kAxes; ++row) {
      static_cast<Real*>(job.grad_x)[row] =
          is_whole ? dot(static_cast<const Real*>(job.slopes) + row * channels, grad, channels) : 0;
    }
  }
}

// Each sum takes its terms in the points' order, whatever the number of owners.
template <class Real>
void scatter(const BlendJob& job, int owner, int owners) {
  auto* const sums = static_cast<Real*>(job.grad_field);
  const int64_t channels = job.field.channels;
  const int corners = corners_of(job.mode);
  // The blocks in use have the low indices, so they are dealt out by a hash.
  const auto is_own = [&](int block) {
    return uint64_t{static_cast<uint32_t>(block) * 0x9e3779b9U} * owners >> 32 ==
           static_cast<unsigned>(owner);
  };
  const auto find = [&](int64_t point) {
    bool has_own = false;
    for (int c = 0; c < corners; ++c) has_own |= is_own(job.blocks[point * corners + c]);
    return has_own ? job.cube<Real>(point) : Cube<Real>{};
  };
  const auto add = [&](int64_t point, const Rows<Real>& rows) {
    if (!rows.cube.is_whole) return;
    const Weights<Real> weights = job.weights(rows.cube, point);
    const Real* const grad = static_cast<const Real*>(job.grad) + point * channels;
    for (int c = 0; c < corners; ++c) {
      if (!is_own(rows.cube.blocks[c])) continue;
      Real* const sum = sums + rows.offsets[c];
      const Real k = weights.of(c);
      for_each_run<simd::kLanes<Real>>(0, channels, [&]<int kWidth>(int64_t channel) {
        write(sum + channel, read<kWidth>(sum + channel) + k * read<kWidth>(grad + channel));
      });
    }
  };
  for_each_point<Real>(job, sums, 0, job.points.count, find, add);
}

template <class T>
constexpr Loops kLoops{interpolate<T>, gather<T>, follow_slopes<RealOf<T>>, scatter<RealOf<T>>};

}  // namespace

template <SimdLevel kLevel>
Loops loops_for(Dtype dtype) {
  return dtype == Dtype::kFloat16    ? kLoops<Float16>
         : dtype == Dtype::kBFloat16 ? kLoops<BFloat16>
         : dtype == Dtype::kFloat32  ? kLoops<float>
                                     : kLoops<double>;
}

template Loops loops_for<simd::kLevel>(Dtype);

}  // namespace sceneops::grid_ops::cpu
