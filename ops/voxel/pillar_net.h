// The arithmetic of the pillar encoder.
//
// Its linear layer sees a point p, and p's offsets from its pillar's mean m and centre c. With
// d = p - c, these are d + c, d - (m - c) and d. So a feature is a term that is linear in the
// point, plus a term that the whole pillar shares. The maximum needs only the first, and one pass
// over a pillar's points finds both it and the mean.

#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/common/bits.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {

template <class T>
struct Xyz {
  T values[kAxes];

  SCENEOPS_INLINE T& operator[](int axis) { return values[axis]; }
  SCENEOPS_INLINE T operator[](int axis) const { return values[axis]; }
};

// Sums offsets from a pillar's centre in fixed point, so that their order does not matter.
template <class T>
struct OffsetSum {
  static constexpr int kWords = std::is_same_v<T, double> ? 2 : 1;
  static constexpr T kUnit = 0x1p31;  // With kMaxPoints terms, a word stays below 2^61.

  int64_t words[kAxes][kWords] = {};

  // In pillar sizes. Only the rounding of a position can take that beyond a half.
  SCENEOPS_INLINE void add(int axis, T offset) {
    T rest = min<T>(max<T>(offset, -1), 1);
    for (int64_t& word : words[axis]) {
      const auto whole = static_cast<int64_t>(rest * kUnit);
      word += whole;
      rest = rest * kUnit - static_cast<T>(whole);
    }
  }

  SCENEOPS_INLINE T total(int axis) const {
    T sum = 0;
    for (int word = kWords - 1; word >= 0; --word) {
      sum = (sum + static_cast<T>(words[axis][word])) * (1 / kUnit);
    }
    return sum;
  }
};

// What is known of a pillar once its points have been seen.
template <class T>
struct PillarSummary {
  Xyz<T> centre;
  Xyz<T> mean_offset;
  bool has_spare_slots;
};

// As in torch, NaN wins. Value is a scalar or a vector.
template <class Value>
SCENEOPS_INLINE Value greater_of(Value a, Value b) {
  return ((a > b) | (a != a)) ? a : b;
}

// Its `table` has the weights regrouped, with a column for each channel. The rows are those of a
// point's offset from the centre and its further columns, of the mean offset, of the centre, and
// the bias. A function that takes `read` gets the caller's channels of a row as read(row).
template <class T>
class PillarNet {
 public:
  static int64_t table_size(const EncodeParams& params) {
    return (params.weight.columns + 1) * params.weight.rows;
  }

  PillarNet(const EncodeParams& params, T* table)
      : points_(params.values.row<const T>(0)),
        weight_(params.weight.row<const T>(0)),
        table_(table),
        columns_(params.values.columns),
        channels_(params.weight.rows),
        max_points_(params.max_points),
        is_legacy_(params.is_legacy) {
    for (int axis = 0; axis < kAxes; ++axis) {
      size_[axis] = params.voxel_size[axis];
      inverse_size_[axis] = static_cast<T>(1 / params.voxel_size[axis]);
      first_centre_[axis] = params.voxel_size[axis] / 2 + params.low[axis];
    }
  }

  SCENEOPS_INLINE int64_t channels() const { return channels_; }

  // Fills one column of the table.
  SCENEOPS_INLINE void regroup(int64_t channel, T bias) const {
    const T* const own = weight_ + channel * (columns_ + 2 * kAxes);
    const T* const from_mean = own + columns_;
    const T* const from_centre = from_mean + kAxes;
    for (int axis = 0; axis < kAxes; ++axis) {
      const T on_position = own[axis];
      const T on_mean = from_mean[axis];
      row(axis)[channel] = on_position + on_mean + from_centre[axis];
      row(columns_ + axis)[channel] = -on_mean;
      row(columns_ + kAxes + axis)[channel] = is_legacy_ ? 0 : on_position;
    }
    for (int64_t column = kAxes; column < columns_; ++column) row(column)[channel] = own[column];
    row(columns_ + 2 * kAxes)[channel] = bias;
  }

  // Whether the columns after x, y and z are finite. Others would spread through the network.
  SCENEOPS_INLINE bool is_usable(int64_t point) const {
    bool is_finite = true;
    for (int64_t column = kAxes; column < columns_; ++column) {
      is_finite &= is_finite_number(value(point, column));
    }
    return is_finite;
  }

  SCENEOPS_INLINE Xyz<T> centre_of(int y, int x) const {
    const auto along = [&](int axis, int cell) {
      return static_cast<T>(first_centre_[axis] + cell * size_[axis]);
    };
    return {along(0, x), along(1, y), along(2, 0)};
  }

  SCENEOPS_INLINE Xyz<T> offset_of(int64_t point, const Xyz<T>& centre) const {
    return {value(point, 0) - centre[0], value(point, 1) - centre[1], value(point, 2) - centre[2]};
  }

  SCENEOPS_INLINE void add(const Xyz<T>& offset, OffsetSum<T>& sum) const {
    for (int axis = 0; axis < kAxes; ++axis) sum.add(axis, offset[axis] * inverse_size_[axis]);
  }

  SCENEOPS_INLINE PillarSummary<T> summary(const Xyz<T>& centre, const OffsetSum<T>& sum,
                                           int points) const {
    const T share = 1 / static_cast<T>(points);
    Xyz<T> mean{};
    for (int axis = 0; axis < kAxes; ++axis)
      mean[axis] = sum.total(axis) * share * static_cast<T>(size_[axis]);
    return {centre, mean, max_points_ != kNoLimit && points < max_points_};
  }

  // Calls use(row, value) for each product in the point's term.
  template <class Use>
  SCENEOPS_INLINE void for_each_product(int64_t point, const Xyz<T>& offset, Use use) const {
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) use(row(axis), offset[axis]);
    for (int64_t column = kAxes; column < columns_; ++column)
      use(row(column), value(point, column));
  }

  // From the greatest of a pillar's point terms.
  template <class Value, class Read>
  SCENEOPS_INLINE Value feature(Value greatest, const PillarSummary<T>& pillar, Read read) const {
    const Value bias = read(row(columns_ + 2 * kAxes));
    Value sum = greatest + bias;
    for (int axis = 0; axis < kAxes; ++axis) {
      sum = sum + read(row(columns_ + axis)) * pillar.mean_offset[axis] +
            read(row(columns_ + kAxes + axis)) * pillar.centre[axis];
    }
    // A spare slot holds zeros, which the layer turns into the bias.
    return greater_of(pillar.has_spare_slots ? greater_of(sum, bias) : sum, Value{});
  }

 private:
  SCENEOPS_INLINE T* row(int64_t index) const { return table_ + index * channels_; }

  SCENEOPS_INLINE T value(int64_t point, int64_t column) const {
    return points_[point * columns_ + column];
  }

  const T* points_;
  const T* weight_;
  T* table_;
  int64_t columns_;
  int64_t channels_;
  int max_points_;
  bool is_legacy_;
  Xyz<T> inverse_size_{};
  // Wide, so that a centre is the same with and without fused multiply-add.
  Xyz<double> size_{};
  Xyz<double> first_centre_{};
};

// The point's pixel within its own cloud's canvas, or -1 if it is skipped.
template <class T>
SCENEOPS_INLINE int pixel_of(const EncodeParams& params, const PillarNet<T>& net, int64_t point) {
  const Matrix& points = params.clouds.points;
  const VoxelGrid& grid = params.clouds.grid;
  const Cell cell = points.element_bytes == sizeof(double)
                        ? grid.float64.cell_of(points.row<const double>(point))
                        : grid.float32.cell_of(points.row<const float>(point));
  return net.is_usable(point) && cell.z >= 0 ? cell.y * params.width + cell.x : -1;
}

}  // namespace sceneops::voxel_ops
