// A frame is a depth image with its camera. This checks one, and describes it to the kernels.

#pragma once

#include <ATen/ops/cat.h>

#include <cstring>

#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/fusion.h"

namespace sceneops::grid_ops {

// All that can be checked without reading a value.
inline void check_frame(const ArgumentChecker& check, const at::Tensor& depth,
                        const at::Tensor& intrinsics, const at::Tensor& world_to_camera,
                        double truncation, double depth_scale, std::optional<double> depth_max) {
  // Float32 counts this many pixels exactly.
  constexpr int64_t kMaxSide = 1 << 24;
  check.require(depth.dim() == 2 && is_at_most(depth.sym_size(0), kMaxSide) &&
                    is_at_most(depth.sym_size(1), kMaxSide),
                "depth", depth.sym_sizes(), "have shape (H, W), each at most ", kMaxSide);
  check_real(check, "depth", depth);
  const auto check_matrix = [&](std::string_view name, const at::Tensor& matrix, int64_t columns,
                                std::string_view shapes) {
    check.require(matrix.dim() == 2 && matrix.sym_size(1) == columns &&
                      (matrix.sym_size(0) == kAxes || matrix.sym_size(0) == columns),
                  name, matrix.sym_sizes(), "have shape ", shapes);
    check_real(check, name, matrix);
    check.require(matrix.device().is_cpu() || matrix.device() == depth.device(), name,
                  matrix.device(), "be on the CPU or on the device of depth, ", depth.device());
  };
  check_matrix("intrinsics", intrinsics, kAxes, "(3, 3)");
  check_matrix("world_to_camera", world_to_camera, kAxes + 1, "(4, 4) or (3, 4)");
  check_positive(check, "truncation", truncation);
  check_positive(check, "depth_scale", depth_scale);
  if (depth_max) check.require(*depth_max > 0, "depth_max", *depth_max, "be positive");
}

// Of the left 3 x 3 entries.
template <int kColumns>
double cofactor(const double (&m)[kAxes][kColumns], int row, int column) {
  const auto entry = [&](int down, int right) {
    return m[(row + down) % kAxes][(column + right) % kAxes];
  };
  return entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1);
}

inline double determinant(const Affine& map) {
  const auto& m = map.rows;
  return m[0][0] * cofactor(m, 0, 0) + m[0][1] * cofactor(m, 0, 1) + m[0][2] * cofactor(m, 0, 2);
}

inline Affine inverse_of(const Affine& map) {
  const double scale = determinant(map);
  Affine inverse{};
  for (int row = 0; row < kAxes; ++row) {
    for (int column = 0; column < kAxes; ++column) {
      inverse.rows[row][column] = cofactor(map.rows, column, row) / scale;
      inverse.rows[row][kAxes] -= inverse.rows[row][column] * map.rows[column][kAxes];
    }
  }
  return inverse;
}

inline at::Tensor flat_doubles(const at::Tensor& matrix) {
  return matrix.detach().to(at::kDouble).reshape({-1});
}

// A wrong last row reveals a transposed matrix. One that was inverted in float32 is slightly off.
inline void check_entries(const ArgumentChecker& check, std::string_view name,
                          at::ArrayRef<double> entries, size_t columns) {
  constexpr double kTolerance = 1e-3;
  check.require(std::ranges::all_of(entries, fits_float32), name, entries, "be finite");
  if (entries.size() < columns * columns) return;
  const at::ArrayRef<double> last_row = entries.slice(entries.size() - columns);
  for (size_t i = 0; i < columns; ++i) {
    check.require(std::abs(last_row[i] - (i + 1 == columns ? 1 : 0)) <= kTolerance, name, last_row,
                  "have a last row of zeros and then 1");
  }
}

// Raises unless the matrices are a camera's. It waits once if either is on a GPU.
inline Camera checked_camera(const ArgumentChecker& check, const at::Tensor& intrinsics,
                             const at::Tensor& world_to_camera) {
  constexpr int kIntrinsicsValues = kAxes * kAxes;
  const bool are_together = intrinsics.device() == world_to_camera.device();
  const auto flat = [&](const at::Tensor& matrix) {
    return flat_doubles(are_together ? matrix : matrix.cpu());
  };
  const at::Tensor on_host = at::cat({flat(intrinsics), flat(world_to_camera)}).cpu();
  const at::ArrayRef<double> numbers(on_host.const_data_ptr<double>(), on_host.numel());
  const at::ArrayRef<double> k = numbers.slice(0, kIntrinsicsValues);
  const at::ArrayRef<double> pose = numbers.slice(kIntrinsicsValues);
  check_entries(check, "intrinsics", k, kAxes);
  check_entries(check, "world_to_camera", pose, kAxes + 1);

  Camera camera{};
  static_assert(sizeof(camera) == kIntrinsicsValues * sizeof(double) + sizeof(Affine));
  std::memcpy(&camera, numbers.data(), sizeof(camera));
  check.require(cofactor(camera.intrinsics, 2, 2) != 0, "intrinsics", k,
                "have focal lengths other than zero");
  check.require(determinant(camera.pose) != 0, "world_to_camera", pose, "have an inverse");
  return camera;
}

// The image in one of the dtypes that kernels read.
inline at::Tensor readable_pixels(const at::Tensor& image) {
  const at::ScalarType type = image.scalar_type();
  const bool is_readable =
      type == at::kByte || type == at::kUInt16 || type == at::kFloat || type == at::kDouble;
  return is_readable ? image : image.detach().to(at::kFloat);
}

// Sensors write their integer type's greatest value where they have no reading.
inline double no_reading_in(at::ScalarType type) {
  const int bits = 8 * static_cast<int>(c10::elementSize(type)) - (c10::isSignedType(type) ? 1 : 0);
  return std::ldexp(1.0, bits) - 1;
}

// Other integers than uint8 and uint16 become float64, with zeros where there is no reading. That
// includes 65535, since many readers hand over a 16-bit image in a wider type.
inline at::Tensor readable_depths(const at::Tensor& depth) {
  const at::ScalarType type = depth.scalar_type();
  if (depth.is_floating_point()) return readable_pixels(depth);
  if (type == at::kByte || type == at::kUInt16) return depth;
  const at::Tensor values = depth.to(at::kDouble);
  return values.masked_fill_(values.eq(no_reading_in(type)).logical_or_(values.eq(UINT16_MAX)), 0);
}

// For a readable tensor. An undefined one gives an image with no data.
inline Image image_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const at::ScalarType type = tensor.scalar_type();
  using enum Image::Pixel;
  return {tensor.const_data_ptr(),
          type == at::kByte     ? kUInt8
          : type == at::kUInt16 ? kUInt16
          : type == at::kFloat  ? kFloat32
                                : kFloat64,
          static_cast<int>(tensor.size(0)),
          static_cast<int>(tensor.size(1)),
          {tensor.stride(0), tensor.stride(1), tensor.dim() == 3 ? tensor.stride(2) : 0}};
}

inline DepthImage depth_image_of(const at::Tensor& depth, double depth_scale,
                                 std::optional<double> depth_max) {
  const double limit = depth.is_floating_point() ? FLT_MAX : no_reading_in(depth.scalar_type()) - 1;
  return {image_of(depth),
          static_cast<float>(std::min(limit, depth_max.value_or(INFINITY) * depth_scale))};
}

}  // namespace sceneops::grid_ops
