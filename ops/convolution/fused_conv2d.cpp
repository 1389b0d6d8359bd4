// The product is cuDNN's or oneDNN's. What follows it is one pass of ours, or part of cuDNN's
// kernel.

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/_convolution.h>
#include <ATen/ops/cudnn_convolution_add_relu.h>
#include <ATen/ops/cudnn_convolution_relu.h>
#include <ATen/ops/max_pool2d.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/joining.h"
#include "ops/convolution/kernels.h"

namespace sceneops {
namespace convolution_ops {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

// The arguments of a call. An absent tensor is undefined.
struct Layer {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
  int64_t in_channels;
  int64_t out_channels;
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
  int64_t groups;
  double negative_slope;
  at::Tensor residual;
  bool resize_residual;
  at::TensorList appended;
  int64_t multiple;
  at::ScalarType dtype;
  at::IntArrayRef max_pool;
  at::IntArrayRef output_padding;
  int64_t upscale;
  Activation activation;

  bool is_transposed() const { return !output_padding.empty(); }
  c10::SymInt weight_inputs() const {
    return is_transposed() ? weight.sym_size(0) : weight.sym_size(1) * groups;
  }
  c10::SymInt weight_outputs() const {
    return is_transposed() ? weight.sym_size(1) * groups : weight.sym_size(0);
  }
};

Activation parse_activation(const ArgumentChecker& check, std::string_view name) {
  constexpr std::array<std::string_view, 4> kNames{"leaky_relu", "relu6", "silu", "hardswish"};
  const auto index = std::ranges::find(kNames, name) - kNames.begin();
  check.require(index < std::ssize(kNames), "activation", name,
                "be leaky_relu, relu6, silu or hardswish");
  return static_cast<Activation>(index);
}

void check_layer(const ArgumentChecker& check, const Layer& layer) {
  const at::Tensor& weight = layer.weight;
  check.require(weight.dim() == 4 && is_at_least(weight.sym_numel(), 1), "weight",
                weight.sym_sizes(), "have four axes, none of them empty");
  check.floating("weight", weight);
  check_map(check, "input", layer.input, "weight", weight);
  check.require(are_equal(layer.input.sym_size(1), layer.in_channels), "input",
                layer.input.sym_sizes(), "have ", layer.in_channels, " channels");
  const auto check_pair = [&](std::string_view name, at::IntArrayRef pair, int64_t least) {
    check.require(pair.size() == 2, name, pair, "be two numbers");
    for (const int64_t value : pair) check.between(name, value, least, kMostRowElements);
  };
  check_pair("stride", layer.stride, 1);
  check_pair("padding", layer.padding, 0);
  check_pair("dilation", layer.dilation, 1);
  if (layer.is_transposed()) check_pair("output_padding", layer.output_padding, 0);
  check.require(layer.groups >= 1 && are_equal(weight.sym_size(0) % layer.groups, 0), "groups",
                layer.groups, "divide the first size of weight, ", weight.sym_size(0));
  check.require(layer.in_channels >= 1 && is_at_least(layer.weight_inputs(), layer.in_channels),
                "in_channels", layer.in_channels, "lie between 1 and ", layer.weight_inputs());
  check.between("upscale", layer.upscale, 1, kMostUpscale);
  const int64_t pixels = layer.upscale * layer.upscale;
  check.require(are_equal(layer.weight_outputs() % pixels, 0), "upscale", layer.upscale,
                "have a square that divides the product's ", layer.weight_outputs(), " channels");
  const c10::SymInt depth = layer.weight_outputs() / pixels;
  check.require(layer.out_channels >= 1 && is_at_least(depth, layer.out_channels), "out_channels",
                layer.out_channels, "lie between 1 and ", depth);
  if (layer.bias.defined()) {
    check.require(layer.bias.dim() == 1 && are_equal(layer.bias.sym_size(0), layer.out_channels),
                  "bias", layer.bias.sym_sizes(), "have shape (", layer.out_channels, ",)");
    check.floating("bias", layer.bias);
    check.same_device("bias", layer.bias, "weight", weight);
  }
  if (layer.residual.defined()) check_map(check, "residual", layer.residual, "weight", weight);
  for (const at::Tensor& map : layer.appended) check_map(check, "appended", map, "weight", weight);
  check_options(check, layer.dtype, layer.multiple);
  const bool is_leaky = layer.activation == Activation::kLeakyRelu;
  check.require(is_leaky || layer.negative_slope == 1, "negative_slope", layer.negative_slope,
                "be 1 with another activation than leaky_relu");
  check.require(is_leaky || layer.max_pool.empty(), "max_pool", layer.max_pool,
                "be empty with another activation than leaky_relu");
  if (const at::IntArrayRef pool = layer.max_pool; !pool.empty()) {
    check.require(pool.size() == 3 && std::ranges::max(pool) <= kMostUpscale && pool[0] >= 1 &&
                      pool[1] >= 1 && pool[2] >= 0 && pool[2] <= pool[0] / 2,
                  "max_pool", pool, "be a size, a stride and a padding of at most half the size");
    check.require(!layer.residual.defined() && layer.upscale == 1 && layer.negative_slope >= 0,
                  "max_pool", pool, "be empty with a residual, an upscale or a negative slope");
  }
}

// Of the product when it has been unfolded, cut and pooled.
MapSizes product_sizes(const ArgumentChecker& check, const Layer& layer) {
  MapSizes sizes{layer.input.sym_size(0), layer.out_channels};
  for (int axis = 0; axis < 2; ++axis) {
    const auto require_pixels = [&](const c10::SymInt& count) {
      check.require(is_at_least(count, 1), "input", layer.input.sym_sizes(),
                    "be large enough to give a pixel");
    };
    const auto slide = [&](const c10::SymInt& size, const c10::SymInt& reach, int64_t stride) {
      require_pixels(size - reach);
      return (size - reach - 1) / stride + 1;
    };
    c10::SymInt size = layer.input.sym_size(2 + axis);
    require_pixels(size);
    const c10::SymInt reach =
        (layer.weight.sym_size(2 + axis) - 1) * layer.dilation[axis] - 2 * layer.padding[axis];
    if (layer.is_transposed()) {
      size = (size - 1) * layer.stride[axis] + reach + layer.output_padding[axis] + 1;
      require_pixels(size);
    } else {
      size = slide(size, reach, layer.stride[axis]);
    }
    if (const at::IntArrayRef pool = layer.max_pool; !pool.empty()) {
      size = slide(size, pool[0] - 1 - 2 * pool[2], pool[1]);
    }
    sizes[2 + axis] = size * layer.upscale;
  }
  return sizes;
}

// Of the sum of the product and the residual.
MapSizes sum_sizes(const ArgumentChecker& check, const Layer& layer, const MapSizes& product) {
  MapSizes sizes = product;
  if (!layer.residual.defined()) return sizes;
  for (int axis = 0; axis < 4; ++axis) {
    const c10::SymInt size = layer.residual.sym_size(axis);
    const auto require = [&](bool holds) {
      check.require(holds, "residual", layer.residual.sym_sizes(), "fit the product's shape, ",
                    c10::SymIntArrayRef(product));
    };
    if (layer.resize_residual && axis >= 2) {
      require(is_at_least(size, 1) && is_at_most(size, kMostRowElements));
    } else if (size.maybe_as_int() != 1 && !TORCH_GUARD_OR_FALSE(size.sym_eq(sizes[axis]))) {
      if (axis != 1 && layer.upscale == 1 && TORCH_GUARD_OR_FALSE(sizes[axis].sym_eq(1))) {
        sizes[axis] = size;
      } else {
        require(TORCH_GUARD_OR_FALSE(size.sym_eq(1)) || are_equal(size, sizes[axis]));
      }
    }
  }
  return sizes;
}

bool is_packed(const at::Tensor& map, at::ScalarType type) {
  return map.scalar_type() == type && map.is_contiguous(kChannelsLast) && is_aligned(map);
}

// The input as the convolution reads it.
at::Tensor pack_input(const Layer& layer, at::ScalarType type) {
  const at::Tensor& input = layer.input;
  const MapSizes sizes{input.size(0), layer.weight_inputs(), input.size(2), input.size(3)};
  if (sizes[1] == layer.in_channels && is_packed(input, type)) return input;
  at::Tensor packed = allocate_map(sizes, type, input);
  join_into(packed, {{input, layer.in_channels}});
  return packed;
}

// Whether cuDNN's kernel with a bias, a residual and a ReLU gives the whole result, and sooner.
bool suits_cudnn_epilogue(const Layer& layer, const at::Tensor& input, const MapSizes& sizes) {
  const at::ScalarType type = input.scalar_type();
  const bool is_whole = !layer.is_transposed() && layer.upscale == 1 && layer.max_pool.empty() &&
                        layer.appended.empty() && layer.dtype == type &&
                        sizes[1] == layer.out_channels && sizes[1] == layer.weight.size(0);
  if (!is_whole || layer.negative_slope != 0 || !layer.bias.defined() || !input.is_cuda()) {
    return false;
  }
  const at::Context& context = at::globalContext();
  const auto& cuda = at::detail::getCUDAHooks();
  const bool has_type = type == at::kHalf || type == at::kFloat ||
                        (type == at::kBFloat16 && cuda.supportsBFloat16ConvolutionWithCuDNNv8());
  // It has no argument that turns benchmarking off.
  if (!cuda.compiledWithCuDNN() || !context.userEnabledCuDNN() || context.benchmarkCuDNN()) {
    return false;
  }
  const int64_t most_elements = std::numeric_limits<int>::max() / input.element_size();
  const bool has_quick_kernel = has_type && layer.groups == 1 && layer.dilation[0] == 1 &&
                                layer.dilation[1] == 1 && input.size(1) % 4 == 0 &&
                                layer.out_channels % 8 == 0 && input.numel() < most_elements &&
                                sizes[0] * sizes[1] * sizes[2] * sizes[3] < most_elements;
  if (!has_quick_kernel || layer.bias.scalar_type() != type || !layer.bias.is_contiguous() ||
      !is_aligned(layer.bias)) {
    return false;
  }
  if (!layer.residual.defined()) return true;
  // Some 1x1 layers read a residual slowly. On an H200, with one and without: 48 and 13 us from 64
  // channels in float16, and 80 and 23 us from 128 channels in float32.
  const bool is_slow = layer.weight.size(2) * layer.weight.size(3) == 1 &&
                       (type == at::kFloat || input.size(1) <= 64);
  return !is_slow && is_packed(layer.residual, type) &&
         layer.residual.sym_sizes() == c10::SymIntArrayRef(sizes);
}

at::Tensor convolve_with_cudnn_epilogue(const Layer& layer, const at::Tensor& input,
                                        const at::Tensor& weight) {
  if (!layer.residual.defined()) {
    return at::cudnn_convolution_relu(input, weight, layer.bias, layer.stride, layer.padding,
                                      layer.dilation, layer.groups);
  }
  return at::cudnn_convolution_add_relu(input, weight, layer.residual, 1, layer.bias, layer.stride,
                                        layer.padding, layer.dilation, layer.groups);
}

at::Tensor convolve(const Layer& layer, const at::Tensor& input, const at::Tensor& weight) {
  const at::Context& context = at::globalContext();
  const std::array<int64_t, 2> none{};
  // Benchmarking lets each thread choose another kernel, and so get another result.
  return at::_convolution(input, weight, std::nullopt, layer.stride, layer.padding, layer.dilation,
                          layer.is_transposed(),
                          layer.is_transposed() ? layer.output_padding : at::IntArrayRef(none),
                          layer.groups, /*benchmark=*/false, /*deterministic=*/true,
                          context.userEnabledCuDNN(), context.allowTF32CuDNN(at::Float32Op::CONV));
}

// Pooling comes first, which leaves the epilogue fewer pixels. Clears `finish` if it has done that.
at::Tensor pool(const Layer& layer, const at::Tensor& product, const MapSizes& sizes,
                Finish& finish) {
  const at::ScalarType type = product.scalar_type();
  const at::IntArrayRef window = layer.max_pool;
  const bool suits_kernel = product.is_cuda() && is_packed(product, type) &&
                            product.size(1) == layer.out_channels &&
                            layer.out_channels * product.element_size() % kPieceBytes == 0 &&
                            product.size(2) <= kMostRowElements &&
                            product.size(1) * product.size(3) <= kMostRowElements &&
                            (!layer.bias.defined() || layer.bias.scalar_type() == type);
  if (!suits_kernel) return at::max_pool2d(product, window[0], window[1], window[2]);

  const at::Tensor bias = layer.bias.defined() ? aligned(layer.bias.contiguous()) : layer.bias;
  at::Tensor pooled = allocate_map(sizes, type, product);
  const PoolParams params{.output = address<void>(pooled),
                          .dtype = dtype_of(pooled),
                          .sizes = sizes_of(pooled),
                          .input = address<void>(product),
                          .input_height = static_cast<int>(product.size(2)),
                          .input_width = static_cast<int>(product.size(3)),
                          .window = static_cast<int>(window[0]),
                          .stride = static_cast<int>(window[1]),
                          .padding = static_cast<int>(window[2]),
                          .bias = address<void>(bias),
                          .negative_slope = layer.negative_slope};
  on_gpu(product.device(), [&](auto gpu) { max_pool(gpu, params); });
  finish = {};
  return pooled;
}

at::Tensor run_layer(const Layer& layer, const MapSizes& product_shape, const MapSizes& sum_shape,
                     const MapSizes& sizes) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // Most processors have no arithmetic in half types, and torch's stand-in is many times slower.
  const at::ScalarType type = kernel_type(layer.weight);
  const at::Tensor input = pack_input(layer, type);
  const at::Tensor weight = contiguous_as(layer.weight, type, kChannelsLast);

  Finish finish;
  at::Tensor product;
  if (product_shape == sum_shape && suits_cudnn_epilogue(layer, input, sizes)) {
    product = convolve_with_cudnn_epilogue(layer, input, weight);
  } else {
    product = convolve(layer, input, weight);
    if (layer.bias.defined() || layer.residual.defined() || layer.negative_slope != 1 ||
        layer.activation != Activation::kLeakyRelu) {
      finish = {layer.out_channels, layer.bias, layer.residual, layer.negative_slope,
                layer.activation};
    }
    if (!layer.max_pool.empty()) product = pool(layer, product, product_shape, finish);
    if (product_shape != sum_shape) {
      product = product.expand_symint({sum_shape[0], -1, sum_shape[2], sum_shape[3]});
    }
    if (finish.residual.defined()) {
      // Resizing repeats a single row or column.
      finish.residual = finish.residual.expand_symint({sum_shape[0], sum_shape[1], -1, -1});
    }
  }

  const bool is_in_place = layer.appended.empty() && sizes[1] == layer.out_channels &&
                           product.sym_sizes() == c10::SymIntArrayRef(sizes) &&
                           is_packed(product, layer.dtype);
  // Along an axis of size 1, a convolution gives any stride, but a compiler trusts Meta's.
  if (is_in_place)
    product.as_strided_(product.sizes().vec(), c10::get_channels_last_strides_2d(product.sizes()));
  at::Tensor output = is_in_place ? product : allocate_map(sizes, layer.dtype, product);
  if (is_in_place && finish.channels == 0) return output;
  std::vector<Piece> pieces{{product, layer.out_channels, layer.upscale}};
  for (const at::Tensor& map : layer.appended) pieces.push_back({map, map.size(1)});
  join_into(output, std::move(pieces), std::move(finish));
  return output;
}

at::Tensor fused_conv2d_kernel(
    at::TensorList maps, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
    int64_t in_channels, int64_t out_channels, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, int64_t groups, double negative_slope,
    const std::optional<at::Tensor>& residual, bool resize_residual, int64_t multiple,
    std::optional<at::ScalarType> dtype, at::OptionalIntArrayRef max_pool,
    at::OptionalIntArrayRef output_padding, int64_t upscale, std::string_view activation) {
  const ArgumentChecker check("_fused_conv2d");
  check.require(!maps.empty(), "maps", "none", "hold the input");
  const at::Tensor& input = maps[0];
  const at::TensorList appended = maps.slice(1);
  if (input.dim() == 3 && appended.empty() && (!residual || residual->dim() == 3)) {
    const auto batched = residual ? std::optional(residual->unsqueeze(0)) : std::nullopt;
    return fused_conv2d_kernel({input.unsqueeze(0)}, weight, bias, in_channels, out_channels,
                               stride, padding, dilation, groups, negative_slope, batched,
                               resize_residual, multiple, dtype, max_pool, output_padding, upscale,
                               activation)
        .squeeze_(0);
  }
  const Layer layer{input,
                    weight,
                    bias.value_or(at::Tensor()),
                    in_channels,
                    out_channels,
                    stride,
                    padding,
                    dilation,
                    groups,
                    negative_slope,
                    residual.value_or(at::Tensor()),
                    resize_residual,
                    appended,
                    multiple,
                    dtype.value_or(weight.scalar_type()),
                    max_pool.value_or(at::IntArrayRef()),
                    output_padding.value_or(at::IntArrayRef()),
                    upscale,
                    parse_activation(check, activation)};
  check_layer(check, layer);
  const MapSizes product = product_sizes(check, layer);
  const MapSizes sum = sum_sizes(check, layer, product);
  MapSizes sizes = sum;
  for (const at::Tensor& map : appended) {
    check.require(are_equal(map.sym_size(0), sum[0]) && are_equal(map.sym_size(2), sum[2]) &&
                      are_equal(map.sym_size(3), sum[3]),
                  "appended", map.sym_sizes(), "agree in N, H and W with the product, ",
                  c10::SymIntArrayRef(sum));
    sizes[1] += map.sym_size(1);
  }
  sizes[1] = (sizes[1] + (multiple - 1)) / multiple * multiple;
  check_row_size(check, "input", sizes);
  check_row_size(check, "input",
                 {input.sym_size(0), layer.weight_inputs(), input.sym_size(2), input.sym_size(3)});
  if (input.is_meta() || sizes[0] == 0) return allocate_map(sizes, layer.dtype, input);
  return run_layer(layer, product, sum, sizes);
}

}  // namespace
}  // namespace convolution_ops

at::Tensor _fused_conv2d(at::TensorList maps, const at::Tensor& weight,
                         const std::optional<at::Tensor>& bias, int64_t in_channels,
                         int64_t out_channels, at::IntArrayRef stride, at::IntArrayRef padding,
                         at::IntArrayRef dilation, int64_t groups, double negative_slope,
                         const std::optional<at::Tensor>& residual, bool resize_residual,
                         int64_t multiple, std::optional<at::ScalarType> dtype,
                         at::OptionalIntArrayRef max_pool, at::OptionalIntArrayRef output_padding,
                         int64_t upscale, std::string_view activation) {
  return call<_fused_conv2d>(maps, weight, bias, in_channels, out_channels, stride, padding,
                             dilation, groups, negative_slope, residual, resize_residual, multiple,
                             dtype, max_pool, output_padding, upscale, activation);
}

template <>
Implementation<_fused_conv2d> implementation() {
  return {.kernel = convolution_ops::fused_conv2d_kernel,
          .autograd = inference_only<_fused_conv2d>};
}

}  // namespace sceneops
