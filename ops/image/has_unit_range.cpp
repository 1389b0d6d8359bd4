// _has_unit_range, which the bundled models call on their images.

#include "ops/image/has_unit_range.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>

#include <limits>
#include <utility>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/deferred_checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/image/image.h"
#include "ops/image/kernels.h"

namespace sceneops {
namespace {

thread_local bool waits_for_image_checks = false;

}  // namespace

WaitForImageChecks::WaitForImageChecks()
    : was_waiting_(std::exchange(waits_for_image_checks, true)) {}

WaitForImageChecks::~WaitForImageChecks() {
  waits_for_image_checks = was_waiting_;
}

namespace image_ops {

bool waits_for_checks(c10::Device device) {
  return device.is_cpu() || (waits_for_image_checks && may_synchronize(device));
}

namespace {

at::Tensor check_range(std::string_view name, const at::Tensor& images) {
  TORCH_CHECK_VALUE(images.dim() == 4, name, " must have the shape (B, C, H, W), but got ",
                    images.sym_sizes());
  TORCH_CHECK_TYPE(images.is_floating_point() || images.scalar_type() == at::kByte, name,
                   " must be floating point with values in 0..1, or uint8, but got ",
                   ArgumentChecker::dtype_name(images.scalar_type()));
  if (images.is_meta())
    return at::empty_symint({images.sym_size(0)}, images.options().dtype(at::kBool));
  if (!images.is_floating_point() || images.numel() == 0) {
    return at::ones({images.size(0)}, images.options().dtype(at::kBool));
  }
  const at::Tensor values = images.detach();
  const at::Tensor reach = at::linalg_vector_norm(
      values.sub(0.5), std::numeric_limits<double>::infinity(), at::IntArrayRef{1, 2, 3});
  at::Tensor in_range = reach.le(kReach);
  if (waits_for_checks(images.device())) {
    TORCH_CHECK_VALUE(in_range.all().item<bool>(), name,
                      " must have values in 0..1, or be uint8 in 0..255, but got floats from ",
                      values.min().item<double>(), " to ", values.max().item<double>());
  } else {
    DeferredChecks::defer(in_range);
  }
  return in_range;
}

}  // namespace

at::Tensor has_unit_range(std::string_view name, const at::Tensor& images) {
  return call<has_unit_range>(name, images);
}

}  // namespace image_ops

template <>
Implementation<image_ops::has_unit_range> implementation() {
  return {.composite_explicit = image_ops::check_range, .skips_autograd = true};
}

}  // namespace sceneops
