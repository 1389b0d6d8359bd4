// multiscale_roi_align. A level's gradient is that of roi_align for the level's own rois.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/roi_align/checks.h"
#include "ops/roi_align/kernels.h"
#include "ops/roi_align/roi_align.h"

namespace sceneops {
namespace roi_align_ops {
namespace {

// Equation 1 of Feature Pyramid Networks (Lin et al., 2017), in torchvision's order of operations.
struct LevelRule {
  double canonical_scale;
  int64_t canonical_level;

  template <class T>
  T level_of(T area) const {
    const T octaves = std::log2(std::sqrt(area) / static_cast<T>(canonical_scale));
    return static_cast<T>(canonical_level) + octaves + static_cast<T>(1e-6);
  }

  // The level never falls as the area rises, and positive numbers are ordered as their bits.
  template <class T, class Bits>
  T least_area(double level) const {
    Bits first = 0;
    for (auto last = std::bit_cast<Bits>(std::numeric_limits<T>::infinity()); first < last;) {
      const Bits middle = first + (last - first) / 2;
      if (level_of(std::bit_cast<T>(middle)) < level) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    return std::bit_cast<T>(first);
  }

  // A pyramid with only its number of levels and their areas, for rois in this opmath type.
  Pyramid divide(c10::ArrayRef<double> scales, at::ScalarType type) const {
    const auto number = [](double scale) {
      return std::trunc(-std::log2(static_cast<float>(scale)));
    };
    Pyramid pyramid{.level_count = static_cast<int>(scales.size())};
    for (int i = 1; i <= pyramid.level_count; ++i) {
      const double level = static_cast<double>(number(scales.front())) + i;
      pyramid.least_areas[i] = level > number(scales.back()) ? NAN
                               : type == at::kDouble         ? least_area<double, uint64_t>(level)
                                                             : least_area<float, uint32_t>(level);
    }
    return pyramid;
  }
};

void check_levels(const ArgumentChecker& check, at::TensorList levels,
                  c10::ArrayRef<double> spatial_scales) {
  check.require(!levels.empty() && levels.size() <= kMaxLevels, "levels", levels.size(),
                "hold from 1 to ", kMaxLevels, " maps");
  for (const at::Tensor& level : levels) {
    check.feature_map("levels", level);
    check.same_dtype_and_device("levels", level, "the first", levels[0]);
    check.require(are_equal(level.sym_size(0), levels[0].sym_size(0)) &&
                      are_equal(level.sym_size(1), levels[0].sym_size(1)),
                  "levels", level.sym_sizes(), "have the batch and channels of the first, ",
                  levels[0].sym_sizes());
    check_map_sizes(check, level.sym_sizes());
  }
  const auto is_scale = [](double scale) { return scale > 0 && std::isfinite(scale); };
  check.require(spatial_scales.size() == levels.size() &&
                    std::ranges::all_of(spatial_scales, is_scale) &&
                    std::ranges::is_sorted(spatial_scales, std::greater()),
                "spatial_scales", spatial_scales, "have a positive, finite number for each of ",
                levels.size(), " levels, the finest first");
}

at::Tensor pyramid_kernel(at::TensorList levels, const at::Tensor& rois,
                          c10::ArrayRef<double> spatial_scales, c10::SymInt pooled_height,
                          c10::SymInt pooled_width, int64_t sampling_ratio, bool aligned,
                          double canonical_scale, int64_t canonical_level) {
  const ArgumentChecker check("multiscale_roi_align");
  check_levels(check, levels, spatial_scales);
  check.between("canonical_level", canonical_level, -1024, 1024);
  const at::Tensor& first = levels[0];
  const bool is_batched = rois.dim() == 3;
  check.require(is_batched ? are_equal(rois.sym_size(0), first.sym_size(0)) &&
                                 are_equal(rois.sym_size(2), kRoiValues - 1)
                           : rois.dim() == 2 && are_equal(rois.sym_size(1), kRoiValues),
                "rois", rois.sym_sizes(), "have shape (K, 5) or (", first.sym_size(0), ", K, 4)");
  check_roi_type(check, "levels", first, rois);
  const Options options{spatial_scales[0], pooled_height, pooled_width, sampling_ratio, aligned};
  check_options(check, options);
  check.require(canonical_scale > 0 && std::isfinite(canonical_scale), "canonical_scale",
                canonical_scale, "be positive and finite");
  const c10::SymDimVector shape{is_batched ? rois.sym_size(0) * rois.sym_size(1) : rois.sym_size(0),
                                first.sym_size(1), pooled_height, pooled_width};
  check.result_fits("pooled_height and pooled_width", c10::SymIntArrayRef(shape).slice(2), shape,
                    first.element_size(), first.device());
  at::Tensor output = allocate(shape, first.scalar_type(), first);
  if (first.is_meta()) return output;
  if (first.size(0) == 0 || output.numel() == 0) return output.zero_();

  const at::Tensor boxes = contiguous_opmath(rois);
  const OutputBuffer sums(output, kernel_type(first));
  PyramidParams params{.pooling = pooling_of(first, output, options),
                       .pyramid = LevelRule{canonical_scale, canonical_level}.divide(
                           spatial_scales, boxes.scalar_type()),
                       .dtype = dtype_of(first),
                       .rois = boxes.const_data_ptr(),
                       .output = sums.tensor().mutable_data_ptr()};
  params.pyramid.rois_per_image = is_batched ? rois.size(1) : 0;
  for (size_t i = 0; i < levels.size(); ++i) {
    params.inputs[i] = accessor_of(levels[i]);
    params.pyramid.levels[i] = {static_cast<int>(levels[i].size(2)),
                                static_cast<int>(levels[i].size(3)), spatial_scales[i]};
  }
  on_device(first.device(), [&](auto device) { pool_pyramid(device, params); });
  sums.copy_back();
  return output;
}

// (K, 5) rows in the opmath type, from either form of rois.
at::Tensor rows_of(const at::Tensor& rois) {
  at::Tensor rows = to_opmath(rois.detach());
  if (rows.dim() == 2) return rows;
  const at::Tensor images = at::arange(c10::Scalar(rows.sym_size(0)), rows.options());
  return at::cat({images.view({-1, 1, 1}).expand_as(rows.narrow(2, 0, 1)), rows}, 2).flatten(0, 1);
}

struct PyramidDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, at::TensorList levels,
                            const at::Tensor& rois, c10::ArrayRef<double> spatial_scales,
                            const c10::SymInt& /*pooled_height*/,
                            const c10::SymInt& /*pooled_width*/, const auto&... options) {
    std::vector<c10::SymInt> shapes;
    for (const at::Tensor& level : levels) {
      shapes.insert(shapes.end(), level.sym_sizes().begin(), level.sym_sizes().end());
    }
    ctx->save_for_backward({rois});
    ctx->saved_data["shapes"] = c10::SymIntArrayRef(shapes);
    ctx->saved_data["scales"] = spatial_scales.vec();
    save_options(ctx, options...);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const at::Tensor& grad = grads[0];
    const at::Tensor rois = rows_of(ctx->get_saved_variables()[0]);
    const std::vector<c10::SymInt> shapes = ctx->saved_data["shapes"].toSymIntVector();
    const std::vector<double> scales = ctx->saved_data["scales"].toDoubleVector();
    const auto [ratio, aligned, canonical_scale, canonical_level] =
        saved_options<int64_t, bool, double, int64_t>(ctx);
    const Pyramid pyramid =
        LevelRule{canonical_scale, canonical_level}.divide(scales, rois.scalar_type());
    const at::Tensor sides = rois.narrow(1, 3, 2).sub(rois.narrow(1, 1, 2));
    const at::Tensor areas = sides.narrow(1, 0, 1).mul(sides.narrow(1, 1, 1));
    // The others get the image index -1.
    const auto rois_of_level = [&](size_t level) {
      if (scales.size() == 1) return at::Tensor(rois);
      const double limit = pyramid.least_areas[level + 1];
      const at::Tensor large_enough = areas.ge(pyramid.least_areas[level]);
      return rois.where(
          std::isnan(limit) ? large_enough : large_enough.logical_and(areas.lt(limit)), -1);
    };

    Gradients gradients(scales.size());
    for (size_t i = 0; i < scales.size(); ++i) {
      if (!ctx->needs_input_grad(i)) continue;
      const c10::SymInt* const shape = &shapes[4 * i];
      gradients[i] =
          _roi_align_backward(grad, rois_of_level(i), scales[i], grad.sym_size(2), grad.sym_size(3),
                              shape[0], shape[1], shape[2], shape[3], ratio, aligned);
    }
    return gradients;
  }
};

}  // namespace
}  // namespace roi_align_ops

at::Tensor multiscale_roi_align(at::TensorList levels, const at::Tensor& rois,
                                c10::ArrayRef<double> spatial_scales, c10::SymInt pooled_height,
                                c10::SymInt pooled_width, int64_t sampling_ratio, bool aligned,
                                double canonical_scale, int64_t canonical_level) {
  return call<multiscale_roi_align>(levels, rois, spatial_scales, pooled_height, pooled_width,
                                    sampling_ratio, aligned, canonical_scale, canonical_level);
}

template <>
Implementation<multiscale_roi_align> implementation() {
  return {.kernel = roi_align_ops::pyramid_kernel,
          .autograd = differentiate<multiscale_roi_align, roi_align_ops::PyramidDerivative>};
}

}  // namespace sceneops
