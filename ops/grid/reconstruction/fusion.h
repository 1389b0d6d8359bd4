// TSDF fusion of a depth image, for both devices. Each cell is projected to its nearest pixel, and
// updates its running means from it.

#pragma once

#include "ops/grid/block_boxes.h"
#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops {

// A cell's channels are its distance, its weight and then any colour.
constexpr int kWeightChannel = 1;
constexpr int kPlainChannels = 2;
constexpr int kColouredChannels = 5;

// A cell that has samples, but none with a colour, holds -0.0 in its place.
template <class Real>
SCENEOPS_INLINE bool is_uncoloured(Real value) {
  return bits_of(value) == bits_of(-Real{});
}

template <class Real>
SCENEOPS_INLINE Real uncoloured_if_zero(Real value) {
  return value == 0 ? -Real{} : value;
}

// An affine map of three coordinates.
struct Affine {
  double rows[kAxes][kAxes + 1];

  SCENEOPS_INLINE double apply(int row, double x, double y, double z) const {
    return rows[row][0] * x + rows[row][1] * y + rows[row][2] * z + rows[row][kAxes];
  }
};

struct Camera {
  double intrinsics[kAxes][kAxes];
  Affine pose;

  // From cells to (u z, v z, z). The nearest pixel has the column floor(u) and the row floor(v).
  SCENEOPS_INLINE Affine projection(const Lattice& lattice) const {
    Affine result{};
    for (int row = 0; row < kAxes; ++row) {
      double* const entries = result.rows[row];
      for (int column = 0; column <= kAxes; ++column) {
        const auto term = [&](int k) { return intrinsics[row][k] * pose.rows[k][column]; };
        const double z = pose.rows[2][column];
        entries[column] = row == 2 ? z : term(0) + term(1) + term(2) + 0.5 * z;
      }
      for (int axis = 0; axis < kAxes; ++axis) {
        entries[kAxes] += entries[axis] * lattice.origin[axis].f64;
        entries[axis] *= lattice.cell_size.f64;
      }
    }
    return result;
  }
};

// (H, W) or (H, W, 3) pixels with strides in elements. Sensors' integers are read as they are.
struct Image {
  enum class Pixel : uint8_t { kUInt8, kUInt16, kFloat32, kFloat64 };

  const void* data;
  Pixel pixel;
  int height;
  int width;
  int64_t strides[3];

  template <class Real>
  SCENEOPS_INLINE Real at(int row, int column, int channel = 0) const {
    const int64_t offset = row * strides[0] + column * strides[1] + channel * strides[2];
    if (pixel == Pixel::kFloat32) return static_cast<const float*>(data)[offset];
    if (pixel == Pixel::kUInt16) return static_cast<const uint16_t*>(data)[offset];
    if (pixel == Pixel::kUInt8) return static_cast<const uint8_t*>(data)[offset];
    return static_cast<Real>(static_cast<const double*>(data)[offset]);
  }
};

struct DepthImage : Image {
  // In the image's units, and finite. Compared in float32, so that every precision keeps the same
  // pixels.
  float max_reading;

  template <class Real>
  SCENEOPS_INLINE bool is_reading(Real value) const {
    return (value > 0) & (static_cast<float>(value) <= max_reading);
  }
};

// The projection of one block's cells. Its translation is computed in double, so a block far from
// the world's origin loses no precision.
template <class Real>
struct BlockProjection {
  Real rows[kAxes][kAxes + 1];

  SCENEOPS_INLINE BlockProjection(const Volume& volume, const Affine& projection, int block) {
    const BlockCoord coord = volume.coord_of(block);
    for (int row = 0; row < kAxes; ++row) {
      for (int axis = 0; axis < kAxes; ++axis) {
        rows[row][axis] = static_cast<Real>(projection.rows[row][axis]);
      }
      rows[row][kAxes] = static_cast<Real>(projection.apply(
          row, volume.in_cells(coord, 0), volume.in_cells(coord, 1), volume.in_cells(coord, 2)));
    }
  }

  SCENEOPS_INLINE Real apply(int row, Real x, Real y, Real z) const {
    return rows[row][0] * x + (rows[row][1] * y + (rows[row][2] * z + rows[row][kAxes]));
  }

  // Frustum culling, with a margin of one cell and one pixel.
  SCENEOPS_INLINE bool may_intersect_frustum(int side, const Image& image) const {
    const auto reaches = [&](int row, Real sign, int pixels) {
      const auto entry = [&](int k) {
        return sign * rows[row][k] + static_cast<Real>(pixels + 1) * rows[2][k];
      };
      Real most = entry(kAxes);
      for (int axis = 0; axis < kAxes; ++axis) {
        most += max(-entry(axis), entry(axis) * static_cast<Real>(side));
      }
      return most >= 0;
    };
    return reaches(2, 0, 0) && reaches(0, 1, 0) && reaches(1, 1, 0) &&
           reaches(0, -1, image.width) && reaches(1, -1, image.height);
  }
};

struct IntegrateParams {
  Volume volume;
  void* embeddings;
  Dtype dtype;
  int64_t strides[3];
  bool has_colour_channels;
  DepthImage depth;
  Image color;  // Its data is null if there is none.
  Constant truncation;
  Constant depth_scale;
  Affine projection;

  template <class Real>
  struct Observation {
    bool is_observed = false;
    int row = 0;
    int column = 0;
    Real distance = 0;  // Divided by the truncation.
  };

  template <class Real>
  SCENEOPS_INLINE Observation<Real> observe(const BlockProjection<Real>& view, int x, int y,
                                            int z) const {
    const auto projected = [&](int row) {
      return view.apply(row, static_cast<Real>(x), static_cast<Real>(y), static_cast<Real>(z));
    };
    const Real camera_z = projected(2);
    const Real u = projected(0) / camera_z;
    const Real v = projected(1) / camera_z;
    const bool is_in_image = (camera_z > 0) & (u >= 0) & (u < static_cast<Real>(depth.width)) &
                             (v >= 0) & (v < static_cast<Real>(depth.height));
    if (!is_in_image) return {};
    const auto row = static_cast<int>(v);
    const auto column = static_cast<int>(u);
    const Real reading = depth.at<Real>(row, column);
    if (!depth.is_reading(reading)) return {};
    const Real sdf = reading / depth_scale.as<Real>() - camera_z;
    if (sdf < -truncation.as<Real>()) return {};
    return {true, row, column, min(sdf / truncation.as<Real>(), Real{1})};
  }

  // A cell's new samples, and the rate, 1 / weight, at which they enter its running means. The
  // weight channel's sample is its new value.
  template <class Real, int kChannels>
  struct Update {
    Real samples[kChannels];
    Real rate;

    SCENEOPS_INLINE Real applied(int channel, Real old) const {
      const Real sample = samples[channel];
      const bool is_colour = channel >= kPlainChannels;
      if (!is_finite_number(sample)) return is_colour && rate == 1 ? uncoloured_if_zero(old) : old;
      const bool is_first = rate == 1 || (is_colour && is_uncoloured(old));
      return channel == kWeightChannel || is_first ? sample : old + (sample - old) * rate;
    }
  };

  template <int kChannels, class Real>
  SCENEOPS_INLINE Update<Real, kChannels> update(const Observation<Real>& observation,
                                                 Real old_weight) const {
    const Real weight = (old_weight > 0 ? old_weight : 0) + 1;
    Update<Real, kChannels> result{{observation.distance, weight}, 1 / weight};
    for (int channel = kPlainChannels; channel < kChannels; ++channel) {
      const Real value =
          color.at<Real>(observation.row, observation.column, channel - kPlainChannels);
      // Adding zero turns -0.0 into black.
      result.samples[channel] = color.pixel == Image::Pixel::kUInt8 ? value / 255 : value + 0;
    }
    return result;
  }

  template <class T>
  SCENEOPS_INLINE T& value_at(int block, int cell, int channel) const {
    return static_cast<T*>(
        embeddings)[block * strides[0] + cell * strides[1] + channel * strides[2]];
  }

  // For a cell whose first sample comes from a frame without colours.
  template <class T, class Real>
  SCENEOPS_INLINE void mark_uncoloured(int block, int cell) const {
    if (!has_colour_channels) return;
    for (int channel = kPlainChannels; channel < kColouredChannels; ++channel) {
      T& value = value_at<T>(block, cell, channel);
      if (static_cast<Real>(value) == 0) value = static_cast<T>(-Real{});
    }
  }
};

// For each pixel, the box of blocks around the part of its frustum that is within the truncation of
// its depth.
struct DepthBoxesParams {
  // Keeps the sizes of boxes within int64.
  static constexpr double kMaxBlockCoord = 0x1p61;

  DepthImage depth;
  Affine unprojection;
  int grid_dim;
  double truncation;
  double depth_scale;
  int64_t extents[kAxes];  // Zeros if there are no bounds.
  BlockBox* boxes;

  SCENEOPS_INLINE int64_t count() const { return int64_t{depth.height} * depth.width; }

  SCENEOPS_INLINE void operator()(int64_t pixel) const { boxes[pixel] = box_of(pixel); }

  SCENEOPS_INLINE BlockBox box_of(int64_t pixel) const {
    const auto row = static_cast<int>(pixel / depth.width);
    const auto column = static_cast<int>(pixel % depth.width);
    const auto reading = depth.at<double>(row, column);
    const double middle = reading / depth_scale;
    bool is_kept = depth.is_reading(reading);
    BlockBox box{};
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      if (!is_kept) break;
      double low = HUGE_VAL;
      double high = -HUGE_VAL;
      for (int corner = 0; corner < kCorners; ++corner) {
        const double z = corner >> 2 ? middle + truncation : max(middle - truncation, 0.0);
        const double cells =
            unprojection.apply(axis, (column + (corner & 1)) * z, (row + (corner >> 1 & 1)) * z, z);
        low = min(cells, low);
        high = max(high, cells);
      }
      const auto block_of = [&](double cell) {
        const double block = floor(cell / grid_dim);
        return static_cast<int64_t>(max(min(block, +kMaxBlockCoord), -kMaxBlockCoord));
      };
      is_kept = set_side(box, axis, block_of(floor(low)), block_of(ceil(high)) + 1, extents[axis]);
    }
    return is_kept ? box : BlockBox{};
  }
};

}  // namespace sceneops::grid_ops
