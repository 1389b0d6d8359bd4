// correlation and its backward operator, by one of the three routes of route.h. Both can be
// differentiated any number of times.

#include "ops/correlation/correlation.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>
#include <tuple>
#include <vector>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/kernels.h"
#include "ops/correlation/product.h"
#include "ops/correlation/route.h"

namespace sceneops {
namespace correlation_ops {
namespace {

// Each holds one value for both axes, or (height, width).
struct Options {
  at::IntArrayRef kernel_size;
  at::IntArrayRef patch_size;
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
  at::IntArrayRef dilation_patch;
};

constexpr int kRowAxis = 0;
constexpr int kColumnAxis = 1;

int64_t along(at::IntArrayRef option, int axis) {
  return axis == kRowAxis ? option.front() : option.back();
}

int64_t window_span(const Options& options, int axis) {
  return along(options.dilation, axis) * (along(options.kernel_size, axis) - 1) + 1;
}

// Only an empty image may be smaller than the window.
c10::SymInt window_count(const c10::SymInt& size, const Options& options, int axis) {
  const int64_t stride = along(options.stride, axis);
  const c10::SymInt room = size + (2 * along(options.padding, axis) - window_span(options, axis));
  // A size that depends on data cannot be branched on. For others, a branch gives a simpler
  // formula.
  if (!room.has_hint()) return (room + stride).max(0) / stride;
  return room < 0 ? c10::SymInt(0) : room / stride + 1;
}

void check_pair(const ArgumentChecker& check, std::string_view name, at::IntArrayRef option,
                bool must_be_positive = true) {
  check.require(option.size() == 1 || option.size() == 2, name, option,
                "be one int or a (height, width) pair");
  const auto [low, high] = std::minmax(option.front(), option.back());
  check.require(low >= -kMaxExtent && high <= kMaxExtent, name, option, "be at most ", kMaxExtent,
                " in magnitude");
  check.require(low > 0 || !must_be_positive, name, option, "be positive");
}

// Returns the output's shape.
c10::SymDimVector check_correlation(const ArgumentChecker& check, const at::Tensor& input1,
                                    const at::Tensor& input2, const Options& options) {
  check_input_pair(check, input1, input2);
  check_pair(check, "kernel_size", options.kernel_size);
  check_pair(check, "patch_size", options.patch_size);
  check_pair(check, "stride", options.stride);
  check_pair(check, "padding", options.padding, /*must_be_positive=*/false);
  check_pair(check, "dilation", options.dilation);
  check_pair(check, "dilation_patch", options.dilation_patch);

  c10::SymDimVector shape{input1.sym_size(0), options.patch_size.front(),
                          options.patch_size.back()};
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const int64_t reach =
        (along(options.patch_size, axis) - 1) * along(options.dilation_patch, axis);
    check.require(reach <= kMaxExtent, "patch_size with dilation_patch", reach, "span at most ",
                  kMaxExtent, " pixels");
    const int64_t span = window_span(options, axis);
    check.require(span <= kMaxExtent, "kernel_size with dilation", span, "span at most ",
                  kMaxExtent, " pixels");
    const c10::SymInt size = input1.sym_size(2 + axis);
    const c10::SymInt padded = size + 2 * along(options.padding, axis);
    const auto holds_unless_empty = [&](const c10::SymBool& condition) {
      return condition.sym_or(size.sym_eq(0)).expect_true(__FILE__, __LINE__);
    };
    check.require(holds_unless_empty(padded.sym_gt(0)), "padding", options.padding,
                  "leave some of the ", axis == kRowAxis ? "height" : "width", ", ", size);
    check.require(holds_unless_empty(padded.sym_ge(span)), "kernel_size with dilation", span,
                  "span at most the ", axis == kRowAxis ? "height" : "width", " with padding, ",
                  padded);
    shape.push_back(window_count(size, options, axis));
  }
  check.result_fits("patch_size and padding",
                    c10::ArrayRef<at::IntArrayRef>({options.patch_size, options.padding}), shape,
                    input1.element_size(), input1.device());
  return shape;
}

Geometry geometry_of(const at::Tensor& input, const Options& options) {
  const auto windows = [&](int axis) {
    return Windows{
        static_cast<int>(along(options.kernel_size, axis)),
        static_cast<int>(along(options.stride, axis)),
        static_cast<int>(along(options.padding, axis)),
        static_cast<int>(along(options.dilation, axis)),
        static_cast<int>(window_count(input.size(2 + axis), options, axis).expect_int())};
  };
  return {stencil_of(input, options.patch_size, options.dilation_patch), windows(kRowAxis),
          windows(kColumnAxis)};
}

at::Tensor empty_planes(const Stencil& stencil, const at::Tensor& input) {
  return allocate({stencil.images, stencil.shifts(), stencil.height, stencil.width},
                  opmath_type(input), input);
}

WindowParams window_params(const Geometry& geometry, const at::Tensor& source,
                           const at::Tensor& target) {
  return {dtype_of(source), geometry, address<void>(source), address<void>(target)};
}

// On CUDA the direct kernels need NHWC. On the CPU that copy pays only if the channels fill a
// vector, and each pixel is read often.
at::Tensor direct_operand(const Geometry& geometry, const at::Tensor& input) {
  const bool pays = geometry.stencil.channels >= 16 && terms_per_pixel(geometry) >= 4;
  if (input.is_cpu() && !pays) return to_opmath(input);
  return contiguous_as(input, opmath_type(input), at::MemoryFormat::ChannelsLast);
}

void correlate(const auto& device, const Geometry& geometry, const at::Tensor& input1,
               const at::Tensor& input2, const at::Tensor& output) {
  const Route route = choose_route(geometry, input1.is_cpu());
  if (route == Route::kStencil) {
    return run_stencil(device, geometry.stencil, {}, input1, input2, output);
  }
  const OutputBuffer sums(output, opmath_type(output));
  if (route == Route::kWindowedStencil) {
    const at::Tensor planes = empty_planes(geometry.stencil, input1);
    run_stencil(device, geometry.stencil, {}, to_opmath(input1), to_opmath(input2), planes);
    sum_windows(device, window_params(geometry, planes, sums.tensor()));
  } else {
    const at::Tensor first = direct_operand(geometry, input1);
    const at::Tensor second = direct_operand(geometry, input2);
    direct_forward(device, {dtype_of(first), geometry, accessor_of(first), accessor_of(second),
                            address<void>(sums.tensor())});
  }
  sums.copy_back();
}

at::Tensor pixels_in_no_window(const auto& device, Geometry geometry, const at::Tensor& input) {
  geometry.stencil = {1, 1, geometry.stencil.height, geometry.stencil.width, {}, {}};
  const at::Tensor counts = empty_planes(geometry.stencil, input);
  spread_windows(device, window_params(geometry, input.new_ones({geometry.windows()}), counts));
  return counts.eq(0);
}

// All the tensors are of the opmath type, and `grad` is contiguous.
void windowed_backward(const auto& device, const Geometry& geometry, const at::Tensor& grad,
                       const at::Tensor& input1, const at::Tensor& input2,
                       const InputGradients& gradients) {
  const Stencil& stencil = geometry.stencil;
  const at::Tensor planes = empty_planes(stencil, input1);
  spread_windows(device, window_params(geometry, grad, planes));
  if (windows_cover_image(geometry)) {
    return run_stencil_backward(device, stencil, {}, planes, {}, input1, input2, gradients);
  }
  // A pixel in no window has weight zero, but zero times an infinite feature would be NaN.
  const at::Tensor skipped = pixels_in_no_window(device, geometry, input1);
  run_stencil_backward(device, stencil, {}, planes, {}, input1.masked_fill(skipped, 0), input2,
                       gradients);
  if (gradients[0].defined()) gradients[0].masked_fill_(skipped, 0);
}

void correlate_backward(const auto& device, const Geometry& geometry, const at::Tensor& grad,
                        const at::Tensor& input1, const at::Tensor& input2,
                        const InputGradients& gradients) {
  const Route route = choose_route(geometry, input1.is_cpu());
  if (route == Route::kStencil) {
    return run_stencil_backward(device, geometry.stencil, {}, grad, {}, input1, input2, gradients);
  }
  const at::Tensor weights = contiguous_opmath(grad);
  if (route == Route::kWindowedStencil) {
    const OutputBuffer first(gradients[0]);
    const OutputBuffer second(gradients[1]);
    windowed_backward(device, geometry, weights, to_opmath(input1), to_opmath(input2),
                      {first.tensor(), second.tensor()});
    first.copy_back();
    return second.copy_back();
  }
  for (const int side : {0, 1}) {
    if (!gradients[side].defined()) continue;
    const at::Tensor other = direct_operand(geometry, side == 0 ? input2 : input1);
    const OutputBuffer gradient(
        gradients[side], other.scalar_type(),
        other.is_cpu() ? other.suggest_memory_format() : at::MemoryFormat::ChannelsLast);
    direct_backward(device, {dtype_of(other), geometry, side, address<void>(weights),
                             accessor_of(other), accessor_of(gradient.tensor())});
    gradient.copy_back();
  }
}

at::Tensor correlation_kernel(const at::Tensor& input1, const at::Tensor& input2,
                              at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                              at::IntArrayRef stride, at::IntArrayRef padding,
                              at::IntArrayRef dilation, at::IntArrayRef dilation_patch) {
  const Options options{kernel_size, patch_size, stride, padding, dilation, dilation_patch};
  const auto shape = check_correlation(ArgumentChecker("correlation"), input1, input2, options);
  at::Tensor output = allocate(shape, input1.scalar_type(), input1);
  if (input1.is_meta()) return output;
  if (input1.numel() == 0) return output.zero_();
  on_device(input1.device(), [&](auto device) {
    correlate(device, geometry_of(input1, options), input1, input2, output);
  });
  return output;
}

GradientPair correlation_backward_kernel(const at::Tensor& grad, const at::Tensor& input1,
                                         const at::Tensor& input2, at::IntArrayRef kernel_size,
                                         at::IntArrayRef patch_size, at::IntArrayRef stride,
                                         at::IntArrayRef padding, at::IntArrayRef dilation,
                                         at::IntArrayRef dilation_patch, GradientMask output_mask) {
  const Options options{kernel_size, patch_size, stride, padding, dilation, dilation_patch};
  const ArgumentChecker check("_correlation_backward");
  check_like_output(check, "grad", grad, check_correlation(check, input1, input2, options), input1);
  return make_gradients(input1, input2, output_mask, [&](const InputGradients& gradients) {
    on_device(input1.device(), [&](auto device) {
      correlate_backward(device, geometry_of(input1, options), grad, input1, input2, gradients);
    });
  });
}

// A list of lists, because compiled autograd cannot hash a tuple of them.
using SavedOptions = std::array<std::vector<int64_t>, 6>;

// These two call the operators with the options that `ctx` has saved.

at::Tensor saved_forward(Context* ctx, const at::Tensor& a, const at::Tensor& b) {
  return std::apply([&](const auto&... options) { return correlation(a, b, options...); },
                    ctx->saved_data["options"].to<SavedOptions>());
}

GradientPair saved_backward(Context* ctx, const at::Tensor& grad, const at::Tensor& a,
                            const at::Tensor& b, GradientMask mask) {
  return std::apply(
      [&](const auto&... options) { return _correlation_backward(grad, a, b, options..., mask); },
      ctx->saved_data["options"].to<SavedOptions>());
}

struct CorrelationDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*output*/, const at::Tensor& input1,
                            const at::Tensor& input2, const auto&... options) {
    ctx->save_for_backward({input1, input2});
    ctx->saved_data["options"] = SavedOptions{options.vec()...};
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const GradientMask mask{ctx->needs_input_grad(0), ctx->needs_input_grad(1)};
    return wanted_of(saved_backward(ctx, grads[0], saved[0], saved[1], mask), mask);
  }
};

struct CorrelationSecondDerivative {
  static void setup_context(Context* ctx, const GradientPair& results, const at::Tensor& grad,
                            const at::Tensor& input1, const at::Tensor& input2,
                            at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                            at::IntArrayRef stride, at::IntArrayRef padding,
                            at::IntArrayRef dilation, at::IntArrayRef dilation_patch,
                            GradientMask output_mask) {
    ctx->save_for_backward({grad, input1, input2});
    ctx->saved_data["options"] =
        SavedOptions{kernel_size.vec(), patch_size.vec(), stride.vec(),
                     padding.vec(),     dilation.vec(),   dilation_patch.vec()};
    allow_absent_gradients(ctx, results, output_mask);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    // The forward operator serves as a derivative here, and must keep the graph's dtype.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Gradients saved = ctx->get_saved_variables();
    return second_derivative(ctx, grads, saved[0], saved[1], saved[2],
                             std::bind_front(saved_forward, ctx),
                             std::bind_front(saved_backward, ctx));
  }
};

}  // namespace
}  // namespace correlation_ops

at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2,
                       at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                       at::IntArrayRef dilation_patch) {
  return call<correlation>(input1, input2, kernel_size, patch_size, stride, padding, dilation,
                           dilation_patch);
}

template <>
Implementation<correlation> implementation() {
  return {.kernel = correlation_ops::correlation_kernel,
          .autograd = differentiate<correlation, correlation_ops::CorrelationDerivative>};
}

GradientPair _correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                   const at::Tensor& input2, at::IntArrayRef kernel_size,
                                   at::IntArrayRef patch_size, at::IntArrayRef stride,
                                   at::IntArrayRef padding, at::IntArrayRef dilation,
                                   at::IntArrayRef dilation_patch, GradientMask output_mask) {
  return call<_correlation_backward>(grad, input1, input2, kernel_size, patch_size, stride, padding,
                                     dilation, dilation_patch, output_mask);
}

template <>
Implementation<_correlation_backward> implementation() {
  return {.kernel = correlation_ops::correlation_backward_kernel,
          .autograd =
              differentiate<_correlation_backward, correlation_ops::CorrelationSecondDerivative>};
}

}  // namespace sceneops
