// Input checks whose messages name the operator, the argument, what was expected and what came.
// They work on symbolic sizes, so that one check serves CPU, CUDA and Meta.

#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <string_view>

namespace sceneops {

// A symbolic size is checked when the graph runs: a guard here would bound it for export.
inline bool is_at_most(const c10::SymInt& size, int64_t limit) {
  return size.maybe_as_int().value_or(0) <= limit;
}

// Sizes that depend on data, such as those left by a mask, become an assertion in the graph.
inline bool are_equal(const c10::SymInt& size, const c10::SymInt& other) {
  return size.sym_eq(other).expect_true(__FILE__, __LINE__);
}

inline bool is_at_least(const c10::SymInt& size, int64_t least) {
  return size.sym_ge(least).expect_true(__FILE__, __LINE__);
}

// Whether `tensor` has the sizes of `other` along all of that one's axes but the last.
inline bool has_rows_of(const at::Tensor& tensor, const at::Tensor& other) {
  for (int64_t axis = 0; axis < other.dim() - 1; ++axis) {
    if (!are_equal(tensor.sym_size(axis), other.sym_size(axis))) return false;
  }
  return true;
}

// All the bytes that this process could hold on the device, whether they are in use or not.
double memory_limit(c10::Device device);

class ArgumentChecker {
 public:
  explicit ArgumentChecker(std::string_view operator_name) : operator_name_(operator_name) {}

  std::string_view operator_name() const { return operator_name_; }

  // Raises ValueError: "sceneops::OPERATOR: ARGUMENT must EXPECTED, but got ACTUAL".
  template <class Actual, class... Expected>
  void require(bool holds, std::string_view argument, const Actual& actual,
               const Expected&... expected) const {
    TORCH_CHECK_VALUE(holds, "sceneops::", operator_name_, ": ", argument, " must ", expected...,
                      ", but got ", actual);
  }

  // The same, but raises TypeError.
  template <class... Expected>
  void require_dtype(bool holds, std::string_view argument, const at::Tensor& tensor,
                     const Expected&... expected) const {
    TORCH_CHECK_TYPE(holds, "sceneops::", operator_name_, ": ", argument, " must ", expected...,
                     ", but got ", dtype_name(tensor.scalar_type()));
  }

  void between(std::string_view argument, int64_t value, int64_t least, int64_t most) const {
    require(value >= least && value <= most, argument, value, "lie between ", least, " and ", most);
  }

  void between(std::string_view argument, const c10::SymInt& value, int64_t least,
               int64_t most) const {
    require(is_at_least(value, least) && is_at_most(value, most), argument, value, "lie between ",
            least, " and ", most);
  }

  void dtype(std::string_view argument, const at::Tensor& tensor, at::ScalarType expected) const {
    require_dtype(tensor.scalar_type() == expected, argument, tensor, "have dtype ",
                  dtype_name(expected));
  }

  void integers(std::string_view argument, const at::Tensor& tensor) const {
    const at::ScalarType type = tensor.scalar_type();
    require_dtype(type == at::kInt || type == at::kLong, argument, tensor,
                  "have dtype int32 or int64");
  }

  void floating(std::string_view argument, const at::Tensor& tensor) const {
    const at::ScalarType type = tensor.scalar_type();
    require_dtype(
        type == at::kFloat || type == at::kHalf || type == at::kBFloat16 || type == at::kDouble,
        argument, tensor, "have dtype float16, bfloat16, float32 or float64");
  }

  void feature_map(std::string_view argument, const at::Tensor& tensor) const {
    require(tensor.dim() == 4, argument, tensor.sym_sizes(), "have 4 dimensions (N, C, H, W)");
    floating(argument, tensor);
  }

  void shape(std::string_view argument, const at::Tensor& tensor, c10::SymIntArrayRef expected,
             std::string_view whose) const {
    require(std::ranges::equal(tensor.sym_sizes(), expected, are_equal), argument,
            tensor.sym_sizes(), "have the shape of ", whose, ", ", expected);
  }

  void rows(std::string_view argument, const at::Tensor& tensor, const c10::SymInt& count,
            c10::SymIntArrayRef row) const {
    require(tensor.dim() >= 1 && are_equal(tensor.sym_size(0), count) &&
                tensor.sym_sizes().slice(1) == row,
            argument, tensor.sym_sizes(), "have ", count, " rows of shape ", row);
  }

  void same_device(std::string_view argument, const at::Tensor& tensor, std::string_view other_name,
                   const at::Tensor& other) const {
    require(tensor.device() == other.device(), argument, tensor.device(), "be on the device of ",
            other_name, ", ", other.device());
  }

  void same_dtype_and_device(std::string_view argument, const at::Tensor& tensor,
                             std::string_view other_name, const at::Tensor& other) const {
    same_device(argument, tensor, other_name, other);
    require_dtype(tensor.scalar_type() == other.scalar_type(), argument, tensor,
                  "have the dtype of ", other_name, ", ", dtype_name(other.scalar_type()));
  }

  // Refuses, by name, an option that asks for a result larger than the device's memory. The
  // allocator would not say which option it was, and on the CPU may grant what it cannot back with
  // pages. A symbolic size passes; it is checked when it has a value.
  template <class Actual>
  void result_fits(std::string_view argument, const Actual& actual, c10::SymIntArrayRef sizes,
                   int64_t element_bytes, c10::Device device) const {
    constexpr double kGiB = 0x1p30;
    auto bytes = static_cast<double>(element_bytes);
    for (const c10::SymInt& size : sizes) {
      bytes *= static_cast<double>(size.maybe_as_int().value_or(0));
    }
    if (bytes <= kGiB) return;  // Ordinary calls skip the system calls.
    const double limit = memory_limit(device);
    require(bytes <= limit, argument, actual, "give a result that fits the ",
            std::floor(limit / kGiB * 10) / 10, " GiB of memory on ", device, ", not one of ",
            std::ceil(bytes / kGiB * 10) / 10, " GiB");
  }

  static std::string_view dtype_name(at::ScalarType type) {
    switch (type) {
      case at::kHalf:
        return "float16";
      case at::kBFloat16:
        return "bfloat16";
      case at::kFloat:
        return "float32";
      case at::kDouble:
        return "float64";
      case at::kInt:
        return "int32";
      case at::kLong:
        return "int64";
      case at::kByte:
        return "uint8";
      default:
        return c10::toString(type);
    }
  }

 private:
  std::string_view operator_name_;
};

}  // namespace sceneops
