#include "ops/convolution/joining.h"

#include <ATen/ops/hardswish.h>
#include <ATen/ops/relu6.h>
#include <ATen/ops/silu.h>

#include <utility>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::convolution_ops {
namespace {

NearestAxis nearest_axis(int64_t from, int64_t to) {
  return {from == to ? 0 : static_cast<float>(from) / static_cast<float>(to),
          static_cast<int>(from - 1)};
}

Epilogue epilogue_of(const Finish& finish, const at::Tensor& output) {
  Epilogue epilogue{};
  epilogue.channels = static_cast<int>(finish.channels);
  epilogue.activation = finish.activation;
  epilogue.negative_slope = finish.negative_slope;
  if (finish.bias.defined()) {
    epilogue.bias = address<void>(finish.bias);
    epilogue.bias_dtype = dtype_of(finish.bias);
  }
  if (finish.residual.defined()) {
    epilogue.residual = accessor_of(finish.residual);
    epilogue.residual_dtype = dtype_of(finish.residual);
    epilogue.rows = nearest_axis(finish.residual.size(2), output.size(2));
    epilogue.columns = nearest_axis(finish.residual.size(3), output.size(3));
  }
  return epilogue;
}

// The CPU kernel takes one dtype, and is slow to gather from many planes.
at::Tensor for_cpu(const at::Tensor& map, at::ScalarType type) {
  constexpr int64_t kMostPlanes = 8;
  const bool is_planar = map.stride(1) > 1 && map.size(1) > kMostPlanes;
  return is_planar ? contiguous_as(map, type, at::MemoryFormat::ChannelsLast) : map.to(type);
}

// Joins each run of pieces that one launch takes, unrounded, at the size of `output`.
std::vector<Piece> join_groups(const std::vector<Piece>& pieces, const at::Tensor& output) {
  std::vector<Piece> groups;
  for (auto first = pieces.begin(); first != pieces.end();) {
    const auto last = first + min<int64_t>(pieces.end() - first, kMaxParts);
    std::vector<Piece> group(std::exchange(first, last), last);
    int64_t channels = 0;
    for (const Piece& piece : group) channels += piece.channels;
    const MapSizes sizes{output.size(0), channels, output.size(2), output.size(3)};
    groups.push_back({allocate_map(sizes, opmath_type(output), output), channels});
    join_into(groups.back().map, std::move(group));
  }
  return groups;
}

void activate_on_cpu(at::Tensor map, Activation activation) {
  if (activation == Activation::kRelu6) at::relu6_(map);
  if (activation == Activation::kSilu) at::silu_(map);
  if (activation == Activation::kHardswish) at::hardswish_(map);
}

}  // namespace

void check_map(const ArgumentChecker& check, std::string_view argument, const at::Tensor& map,
               std::string_view other_name, const at::Tensor& other) {
  check.feature_map(argument, map);
  check.same_device(argument, map, other_name, other);
}

void check_options(const ArgumentChecker& check, at::ScalarType dtype, int64_t multiple) {
  TORCH_CHECK_TYPE(
      dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat || dtype == at::kDouble,
      "sceneops::", check.operator_name(),
      ": dtype must be float16, bfloat16, float32 or float64, but got ",
      ArgumentChecker::dtype_name(dtype));
  check.between("multiple", multiple, 1, kMostRowElements);
}

void check_row_size(const ArgumentChecker& check, std::string_view argument,
                    const MapSizes& sizes) {
  check.require(
      is_at_most(sizes[1] * sizes[3], kMostRowElements) && is_at_most(sizes[2], kMostRowElements),
      argument, c10::SymIntArrayRef(sizes), "give maps whose H and C * W are at most 2^30");
}

void join_into(const at::Tensor& output, std::vector<Piece> pieces, Finish finish) {
  if (output.numel() == 0) return;
  while (std::ssize(pieces) > kMaxParts) pieces = join_groups(pieces, output);
  const at::ScalarType type = kernel_type(output);
  if (output.is_cpu()) {
    for (Piece& piece : pieces) piece.map = for_cpu(piece.map, type);
    if (finish.residual.defined()) finish.residual = for_cpu(finish.residual, type);
  }
  if (finish.bias.defined()) {
    finish.bias = contiguous_as(finish.bias, output.is_cpu() ? type : finish.bias.scalar_type());
  }

  const OutputBuffer buffer(output, type, at::MemoryFormat::ChannelsLast);
  JoinParams params{};
  params.output = address<void>(buffer.tensor());
  params.dtype = dtype_of(buffer.tensor());
  params.sizes = sizes_of(output);
  params.epilogue = epilogue_of(finish, output);
  int end = 0;
  for (const auto& [map, count, upscale] : pieces) {
    const int begin = std::exchange(end, end + static_cast<int>(count));
    params.parts[params.part_count++] = {accessor_of(map),
                                         dtype_of(map),
                                         begin,
                                         end,
                                         static_cast<int>(map.size(1) / (upscale * upscale)),
                                         Divider(static_cast<int>(upscale))};
  }
  on_device(output.device(), [&](auto device) { join(device, params); });
  if (output.is_cpu() && finish.activation != Activation::kLeakyRelu) {
    activate_on_cpu(buffer.tensor().narrow(1, 0, finish.channels), finish.activation);
  }
  buffer.copy_back();
}

}  // namespace sceneops::convolution_ops
