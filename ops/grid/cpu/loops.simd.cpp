// Interpolation and its derivatives, vectorised over the channels, with rows prefetched. Half
// types are read in place: converting a whole field would take longer than the call.

#include "ops/grid/cpu/loops.h"

#include "ops/common/cpu/half.h"

namespace sceneops::grid_ops {
namespace {

using simd::load_opmath;
using simd::Vector;

// Calls use<kWidth>(channel) for vectors that cover the channels, widest first.
template <int kWidth, class Use>
SCENEOPS_INLINE void for_each_vector(int64_t channel, int64_t channels, const Use& use) {
  for (; channel + kWidth <= channels; channel += kWidth) use.template operator()<kWidth>(channel);
  if constexpr (kWidth > 1) for_each_vector<(kWidth > 4 ? kWidth / 2 : 1)>(channel, channels, use);
}

// A point's cube, and the offset of each corner's row.
template <class Real>
struct Rows {
  Cube<Real> cube;
  int64_t offsets[kCorners];
};

// Calls use(point, rows), where rows.cube is find(point). The time goes to cache misses, so the
// rows of `values` are prefetched some points ahead.
template <class Real, class T, class Params, class Find, class Use>
SCENEOPS_INLINE void for_each_point(const Params& params, const T* values, int64_t begin,
                                    int64_t end, const Find& find, const Use& use) {
  constexpr int64_t kAhead = 8;
  Rows<Real> coming[kAhead];
  const int64_t channels = params.field.channels;
  for (int64_t point = begin; point < end + kAhead; ++point) {
    Rows<Real>& rows = coming[point % kAhead];
    if (point >= begin + kAhead) use(point - kAhead, rows);
    if (point >= end) continue;
    rows.cube = find(point);
    if (!rows.cube.is_complete) continue;
    SCENEOPS_UNROLL
    for (int c = 0; c < kCorners; ++c) {
      rows.offsets[c] = rows.cube.row(params.points, c) * channels;
      if (c < corners_of(params.mode)) __builtin_prefetch(values + rows.offsets[c]);
    }
  }
}

template <class T, class Real>
SCENEOPS_INLINE void sum_corners(const T* field, const Rows<Real>& rows, Mode mode,
                                 const Weights<Real>& weights, int64_t channels, Real* sums) {
  Real k[kCorners];
  SCENEOPS_UNROLL
  for (int c = 0; c < kCorners; ++c) k[c] = weights.of(c);
  for_each_vector<simd::kLanes<Real>>(0, channels, [&]<int kWidth>(int64_t channel) {
    auto sum = k[0] * load_opmath<kWidth>(field + rows.offsets[0] + channel);
    if (mode != Mode::kNearest) {
      SCENEOPS_UNROLL
      for (int c = 1; c < kCorners; ++c)
        sum += k[c] * load_opmath<kWidth>(field + rows.offsets[c] + channel);
    }
    simd::store(sums + channel, sum);
  });
}

template <class T, class Real>
SCENEOPS_INLINE Real dot(const T* values, const Real* grad, int64_t channels) {
  Real sum = 0;
  for_each_vector<simd::kLanes<Real>>(0, channels, [&]<int kWidth>(int64_t channel) {
    const auto products =
        load_opmath<kWidth>(values + channel) * load_opmath<kWidth>(grad + channel);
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
void interpolate_points(const InterpolateParams& params, int64_t begin, int64_t end) {
  using Real = OpMath<T>;
  const auto* const field = static_cast<const T*>(params.field.data);
  const int64_t channels = params.field.channels;
  const BlockMap<int32_t> int32_map(params.table);
  const BlockMap<int64_t> int64_map(params.table);
  const auto find = [&](int64_t point) {
    return params.table.words == kAxes ? params.cube<Real>(int32_map, point)
                                       : params.cube<Real>(int64_map, point);
  };
  for_each_point<Real>(params, field, begin, end, find, [&](int64_t point, const Rows<Real>& rows) {
    params.record(rows.cube, point);
    Real* const features = static_cast<Real*>(params.features) + point * channels;
    Real* const slopes =
        params.slopes ? static_cast<Real*>(params.slopes) + point * kAxes * channels : nullptr;
    if (!rows.cube.is_complete) {
      if (slopes) clear(slopes, kAxes * channels);
      return clear(features, channels);
    }
    sum_corners(field, rows, params.mode, params.weights(rows.cube), channels, features);
    if (!slopes) return;
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      Real along[kAxes] = {};
      along[axis] = 1;
      sum_corners(field, rows, params.mode, params.weights(rows.cube, along), channels,
                  slopes + axis * channels);
    }
  });
}

template <class T>
void gather(const BlendParams& params, int64_t begin, int64_t end) {
  using Real = OpMath<T>;
  const auto* const field = static_cast<const T*>(params.field.data);
  const int64_t channels = params.field.channels;
  const auto find = [&](int64_t point) { return params.cube<Real>(point); };
  for_each_point<Real>(params, field, begin, end, find, [&](int64_t point, const Rows<Real>& rows) {
    const auto row_of = [&](void* result, int64_t width) {
      return static_cast<Real*>(result) + point * width;
    };
    if (!rows.cube.is_complete) {
      if (params.values) clear(row_of(params.values, channels), channels);
      if (params.grad_x) clear(row_of(params.grad_x, kAxes), kAxes);
      return;
    }
    const Weights<Real> weights = params.weights(rows.cube, point);
    if (params.values)
      sum_corners(field, rows, params.mode, weights, channels, row_of(params.values, channels));
    if (!params.grad_x) return;
    const Real* const grad = static_cast<const Real*>(params.grad) + point * channels;
    Real dots[kCorners] = {};
    for (int c = 0; c < corners_of(params.mode); ++c)
      dots[c] = dot(field + rows.offsets[c], grad, channels);
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      row_of(params.grad_x, kAxes)[axis] = weights.derivative(axis, dots);
    }
  });
}

template <class Real>
void apply_slopes(const BlendParams& params, int64_t begin, int64_t end) {
  const int64_t channels = params.field.channels;
  for (int64_t point = begin; point < end; ++point) {
    const bool is_complete = params.cube<Real>(point).is_complete;
    const Real* const grad = static_cast<const Real*>(params.grad) + point * channels;
    for (int64_t row = point * kAxes; row < (point + 1) * kAxes; ++row) {
      static_cast<Real*>(params.grad_x)[row] =
          is_complete
              ? dot(static_cast<const Real*>(params.slopes) + row * channels, grad, channels)
              : 0;
    }
  }
}

// Each sum takes its terms in the points' order, whatever the number of owners.
template <class Real>
void scatter(const BlendParams& params, int owner, int owners) {
  auto* const sums = static_cast<Real*>(params.grad_field);
  const int64_t channels = params.field.channels;
  const int corners = corners_of(params.mode);
  // The blocks in use have the low indices, so a hash assigns them to owners.
  const auto is_own = [&](int block) {
    return uint64_t{static_cast<uint32_t>(block) * 0x9e3779b9U} * owners >> 32 ==
           static_cast<unsigned>(owner);
  };
  const auto find = [&](int64_t point) {
    bool has_own = false;
    for (int c = 0; c < corners; ++c) has_own |= is_own(params.blocks[point * corners + c]);
    return has_own ? params.cube<Real>(point) : Cube<Real>{};
  };
  const auto add = [&](int64_t point, const Rows<Real>& rows) {
    if (!rows.cube.is_complete) return;
    const Weights<Real> weights = params.weights(rows.cube, point);
    const Real* const grad = static_cast<const Real*>(params.grad) + point * channels;
    for (int c = 0; c < corners; ++c) {
      if (!is_own(rows.cube.blocks[c])) continue;
      Real* const sum = sums + rows.offsets[c];
      const Real k = weights.of(c);
      for_each_vector<simd::kLanes<Real>>(0, channels, [&]<int kWidth>(int64_t channel) {
        simd::store(sum + channel,
                    load_opmath<kWidth>(sum + channel) + k * load_opmath<kWidth>(grad + channel));
      });
    }
  };
  for_each_point<Real>(params, sums, 0, params.points.count, find, add);
}

template <class T>
constexpr Loops kLoops{interpolate_points<T>, gather<T>, apply_slopes<OpMath<T>>,
                       scatter<OpMath<T>>};

}  // namespace

template <SimdLevel kLevel>
Loops loops_for(Dtype dtype) {
  return dtype == Dtype::kFloat16    ? kLoops<Float16>
         : dtype == Dtype::kBFloat16 ? kLoops<BFloat16>
         : dtype == Dtype::kFloat32  ? kLoops<float>
                                     : kLoops<double>;
}

template Loops loops_for<simd::kLevel>(Dtype);

}  // namespace sceneops::grid_ops
