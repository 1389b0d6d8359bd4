// _prepare_images, which takes a served model's input to its first convolution in one pass.

#include "ops/image/prepare_images.h"

#include <ATen/ops/empty.h>

#include <string>
#include <vector>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/deferred_checks.h"
#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/image/has_unit_range.h"
#include "ops/image/kernels.h"

namespace sceneops {
namespace image_ops {
namespace {

// A (N, 3, H, 3) tensor has its channels first.
bool has_channels_last(const at::Tensor& images) {
  return images.scalar_type() == at::kByte && images.sym_size(1) != kColors;
}

// Checks a batch, and returns its N, H and W.
c10::SymDimVector check_batch(const ArgumentChecker& check, const at::Tensor& images) {
  const c10::SymIntArrayRef sizes = images.sym_sizes();
  if (images.scalar_type() != at::kByte) check.floating("images", images);
  const bool is_last = images.dim() == 4 && has_channels_last(images);
  check.require(images.dim() == 4 && are_equal(sizes[is_last ? 3 : 1], kColors), "images", sizes,
                "have the shape (N, 3, H, W), or (N, H, W, 3) in uint8");
  c10::SymDimVector shape{sizes[0], sizes[is_last ? 1 : 2], sizes[is_last ? 2 : 3]};
  check.require(is_at_least(shape[1], 1) && is_at_least(shape[2], 1), "images", sizes,
                "have pixels");
  return shape;
}

Batch batch_of(const at::Tensor& images, bool bgr) {
  const bool is_last = has_channels_last(images);
  Accessor pixels = accessor_of(is_last ? images.permute({0, 3, 1, 2}) : images);
  if (is_last && bgr) {
    pixels.data = pixels.at<uint8_t>(0, kColors - 1, 0, 0);
    pixels.channel_stride = -pixels.channel_stride;
  }
  return {pixels, !images.is_floating_point()};
}

void report(std::string_view name, at::TensorList batches, const at::Tensor& in_range) {
  if (std::ranges::none_of(batches, &at::Tensor::is_floating_point)) return;
  if (!waits_for_checks(in_range.device())) return DeferredChecks::defer(in_range);
  if (in_range.all().item<bool>()) return;
  for (size_t i = 0; i < batches.size(); ++i) {
    // This raises, with the range that came.
    has_unit_range(std::string(name) + (batches.size() > 1 ? std::to_string(i + 1) : ""),
                   batches[i]);
  }
}

std::tuple<at::Tensor, at::Tensor> prepare_kernel(
    std::string_view name, at::TensorList images, c10::SymIntArrayRef size,
    c10::SymIntArrayRef padded_size, c10::ArrayRef<double> mean, c10::ArrayRef<double> deviation,
    bool bgr, int64_t channels, at::ScalarType dtype, bool repeat_edge) {
  const ArgumentChecker check("_prepare_images");
  check.between("the number of batches in images", std::ssize(images), 1, kMaxBatches);
  const at::Tensor& first = images.front();
  const c10::SymDimVector shape = check_batch(check, first);
  check.require(std::ranges::equal(check_batch(check, images.back()), shape, are_equal), "images",
                images.back().sym_sizes(), "all have the number and size of the first, ",
                first.sym_sizes());
  check.same_device("images", images.back(), "the first", first);
  check.require(size.size() == 2 && is_at_least(size[0], 1) && is_at_least(size[1], 1), "size",
                size, "be a positive height and width");
  check.require(padded_size.size() == 2 && is_at_least(padded_size[0], 1) &&
                    is_at_least(padded_size[1], 1) && is_at_least(padded_size[0] - size[0], 0) &&
                    is_at_least(padded_size[1] - size[1], 0),
                "padded_size", padded_size, "be a height and width of at least ", size);
  check.require(mean.size() == kColors, "mean", mean, "have 3 numbers");
  check.require(deviation.size() == kColors, "std", deviation, "have 3 numbers");
  check.require(channels >= kColors, "channels", channels, "be at least 3");

  const c10::SymDimVector sizes{shape[0] * std::ssize(images), channels, padded_size[0],
                                padded_size[1]};
  check.result_fits("padded_size, with channels,", padded_size, sizes,
                    static_cast<int64_t>(c10::elementSize(dtype)), first.device());
  at::Tensor result =
      at::empty_symint(sizes, first.options().dtype(dtype), at::MemoryFormat::ChannelsLast);
  check.floating("the result", result);
  at::Tensor in_range = allocate({shape[0]}, at::kBool, first);
  if (first.is_meta() || result.numel() == 0) return {result, in_range};

  const OutputBuffer buffer(result, kernel_type(result), at::MemoryFormat::ChannelsLast);
  PrepareParams params{.dtype = dtype_of(buffer.tensor()),
                       .batches = {},
                       .images = in_range.size(0),
                       .source = {shape[1].expect_int(), shape[2].expect_int()},
                       .resized = {size[0].expect_int(), size[1].expect_int()},
                       .padded = {result.size(2), result.size(3)},
                       .repeats_edge = repeat_edge,
                       .mean = {mean[0], mean[1], mean[2]},
                       .scale = {1 / deviation[0], 1 / deviation[1], 1 / deviation[2]},
                       .channels = channels,
                       .result = address<void>(buffer.tensor()),
                       .in_range = address<bool>(in_range.fill_(true))};
  std::vector<at::Tensor> batches = images.vec();
  for (size_t i = 0; i < batches.size(); ++i) {
    if (batches[i].is_floating_point()) batches[i] = batches[i].to(opmath_type(result));
    params.batches[i] = batch_of(batches[i], bgr);
  }
  on_device(first.device(), [&](auto device) { prepare(device, params); });
  buffer.copy_back();
  report(name, batches, in_range);
  return {result, in_range};
}

}  // namespace

std::tuple<at::Tensor, at::Tensor> prepare_images(
    std::string_view name, at::TensorList images, c10::SymIntArrayRef size,
    c10::SymIntArrayRef padded_size, c10::ArrayRef<double> mean, c10::ArrayRef<double> deviation,
    bool bgr, int64_t channels, at::ScalarType dtype, bool repeat_edge) {
  return call<prepare_images>(name, images, size, padded_size, mean, deviation, bgr, channels,
                              dtype, repeat_edge);
}

}  // namespace image_ops

template <>
Implementation<image_ops::prepare_images> implementation() {
  return {.kernel = image_ops::prepare_kernel,
          .autograd = inference_only<image_ops::prepare_images>};
}

}  // namespace sceneops
