#include "ops/grid/reconstruction/cameras.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <cfloat>

#include "ops/grid/checks.h"

namespace sceneops::grid_ops::reconstruction {
namespace {

constexpr int kIntrinsicsValues = kAxes * kAxes;
constexpr int kPoseValues = kAxes * (kAxes + 1);

at::Tensor in_a_row(const at::Tensor& matrix) {
  return matrix.detach().to(at::kDouble).reshape({-1});
}

// The entry that the matrix's inverse has at (column, row), times its determinant.
template <class Matrix>
double cofactor(const Matrix& m, int row, int column) {
  const auto entry = [&](int down, int right) {
    return m[(row + down) % kAxes][(column + right) % kAxes];
  };
  return entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1);
}

template <class Matrix>
double determinant(const Matrix& m) {
  return m[0][0] * cofactor(m, 0, 0) + m[0][1] * cofactor(m, 0, 1) + m[0][2] * cofactor(m, 0, 2);
}

// The last row catches a transposed matrix. An inverse in float32 leaves it slightly off.
void check_entries(const ArgumentChecker& check, std::string_view name,
                   at::ArrayRef<double> entries, size_t columns) {
  constexpr double kSlack = 1e-3;
  check.require(std::ranges::all_of(entries, fits_float32), name, entries, "be finite");
  if (entries.size() < columns * columns) return;
  const at::ArrayRef<double> last_row = entries.slice(entries.size() - columns);
  for (size_t i = 0; i < columns; ++i) {
    check.require(std::abs(last_row[i] - (i + 1 == columns ? 1 : 0)) <= kSlack, name, last_row,
                  "have a last row of zeros and then 1");
  }
}

// The greatest value of an integer type.
double no_reading_in(at::ScalarType type) {
  const int bits = 8 * static_cast<int>(c10::elementSize(type)) - (c10::isSignedType(type) ? 1 : 0);
  return std::ldexp(1.0, bits) - 1;
}

// For the integer types that kernels do not read: float64, with zeros where there is no reading.
at::Tensor readable(const at::Tensor& depth) {
  const at::ScalarType type = depth.scalar_type();
  if (depth.is_floating_point() || type == at::kByte || type == at::kUInt16) return depth;
  const at::Tensor wide = depth.to(at::kDouble);
  return wide.masked_fill_(wide.eq(no_reading_in(type)).logical_or_(wide.eq(UINT16_MAX)), 0);
}

}  // namespace

Camera checked_camera(const ArgumentChecker& check, const at::Tensor& intrinsics,
                      const at::Tensor& world_to_camera) {
  const bool are_together = intrinsics.device() == world_to_camera.device();
  const auto part = [&](const at::Tensor& matrix) {
    return in_a_row(are_together ? matrix : matrix.cpu());
  };
  const at::Tensor on_host = at::cat({part(intrinsics), part(world_to_camera)}).cpu();
  const at::ArrayRef<double> numbers(on_host.const_data_ptr<double>(), on_host.numel());
  const at::ArrayRef<double> inner = numbers.slice(0, kIntrinsicsValues);
  const at::ArrayRef<double> outer = numbers.slice(kIntrinsicsValues);
  check_entries(check, "intrinsics", inner, kAxes);
  check_entries(check, "world_to_camera", outer, kAxes + 1);

  Camera camera{};
  static_assert(sizeof(camera) == (kIntrinsicsValues + kPoseValues) * sizeof(double));
  std::memcpy(&camera, numbers.data(), sizeof(camera));
  check.require(cofactor(camera.intrinsics, 2, 2) != 0, "intrinsics", inner,
                "have focal lengths other than zero");
  check.require(determinant(camera.pose.rows) != 0, "world_to_camera", outer, "have an inverse");
  return camera;
}

at::Tensor camera_on_device(const ArgumentChecker& check, const at::Tensor& intrinsics,
                            const at::Tensor& world_to_camera) {
  check.require(intrinsics.device() == world_to_camera.device(), "intrinsics", intrinsics.device(),
                "be on the device of world_to_camera while a CUDA graph is captured");
  return at::cat({in_a_row(intrinsics), in_a_row(world_to_camera)});
}

Affine inverse_of(const Affine& map) {
  const double scale = determinant(map.rows);
  Affine inverse{};
  for (int row = 0; row < kAxes; ++row) {
    for (int column = 0; column < kAxes; ++column) {
      inverse.rows[row][column] = cofactor(map.rows, column, row) / scale;
      inverse.rows[row][kAxes] -= inverse.rows[row][column] * map.rows[column][kAxes];
    }
  }
  return inverse;
}

Pixels::Pixels(const at::Tensor& image) {
  if (!image.defined()) return;
  const at::ScalarType type = image.scalar_type();
  const bool is_read_as_it_is =
      type == at::kByte || type == at::kUInt16 || type == at::kFloat || type == at::kDouble;
  tensor = is_read_as_it_is ? image : image.detach().to(at::kFloat);
}

Image Pixels::image() const {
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

Depths::Depths(const at::Tensor& depth, double depth_scale, std::optional<double> depth_max)
    : pixels(readable(depth)) {
  const at::Tensor& read = pixels.tensor;
  const double greatest =
      read.is_floating_point() ? FLT_MAX : no_reading_in(read.scalar_type()) - 1;
  image = {pixels.image(),
           static_cast<float>(std::min(greatest, depth_max.value_or(INFINITY) * depth_scale))};
}

}  // namespace sceneops::grid_ops::reconstruction
