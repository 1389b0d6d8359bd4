#include "ops/lookup/host.h"

#include <ATen/ops/constant_pad_nd.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::lookup_ops {
namespace {

// A whole float32 position is then exact, and all places fit in an int.
constexpr int64_t kMostSide = 1 << 23;
constexpr int64_t kMostPixels = 1 << 30;
constexpr int64_t kMostChannels = 1 << 20;
constexpr int64_t kMostRadius = 1 << 10;
// Rows of scores then start on whole sectors, and suit the tensor cores.
constexpr int kPlaceMultiple = 16;

void check_extent(const ArgumentChecker& check, std::string_view name, c10::SymIntArrayRef size) {
  const bool sides_fit = std::ranges::all_of(
      size, [](const auto& side) { return is_at_least(side, 0) && is_at_most(side, kMostSide); });
  check.require(sides_fit && (size.size() == 1 || is_at_most(size[0] * size[1], kMostPixels)), name,
                size, "have sides from 0 to ", kMostSide, " and at most ", kMostPixels, " pixels");
}

}  // namespace

c10::SymInt count_places(const ArgumentChecker& check, c10::SymIntArrayRef size, int64_t levels) {
  check.require(size.size() == 1 || size.size() == 2, "size", size,
                "be the second map's height and width, or for stereo its width");
  check_extent(check, "the second map", size);
  check.between("levels", levels, 1, kMostLevels);
  c10::SymInt places = 0;
  for (int64_t level = 0; level < levels; ++level) {
    const int64_t step = int64_t{1} << level;
    places += size.size() == 1 ? size[0] / step : (size[0] / step) * (size[1] / step);
  }
  return (places + (kPlaceMultiple - 1)) / kPlaceMultiple * kPlaceMultiple;
}

Levels levels_of(c10::SymIntArrayRef size, int64_t levels) {
  const at::IntArrayRef sides = C10_AS_INTARRAYREF_SLOW(size);
  Levels result{};
  result.count = static_cast<int>(levels);
  result.is_stereo = sides.size() == 1;
  result.height = result.is_stereo ? 1 : static_cast<int>(sides[0]);
  result.width = static_cast<int>(sides.back());
  for (int i = 0; i < levels; ++i) {
    result.starts[i + 1] = result.starts[i] + result[i].height * result[i].width;
  }
  result.places = round_up(result.starts[levels], kPlaceMultiple);
  return result;
}

double scale_for(const c10::SymInt& channels) {
  return 1 / std::sqrt(max<int64_t>(channels.guard_int(__FILE__, __LINE__), 1));
}

c10::SymDimVector Query::check_shapes(const ArgumentChecker& check) const {
  const c10::SymInt places = count_places(check, size, levels);
  const bool is_stereo = size.size() == 1;
  check.between("radius", radius, 0, kMostRadius);
  const c10::SymIntArrayRef shape = coords.sym_sizes();
  check.require(shape.size() == 4 && (shape[1] == 2 || (is_stereo && shape[1] == 1)), "coords",
                shape, "have shape (B, 2, H, W)", is_stereo ? " or (B, 1, H, W)" : "");
  check_extent(check, "coords", shape.slice(2));
  const std::string_view name = first.defined() ? "features" : "pyramid";
  check.floating(name, table);
  check.floating("coords", coords);
  check.same_device("coords", coords, name, table);
  check.require_dtype(coords.scalar_type() != at::kDouble || table.scalar_type() == at::kDouble,
                      "coords", coords, "be float64 only if ", name, " is");

  c10::SymDimVector expected{shape[0], shape[2], shape[3], places};
  if (first.defined()) {
    check.require(first.dim() == 4 && is_at_most(first.sym_size(1), kMostChannels), "first",
                  first.sym_sizes(), "have shape (B, C, H, W), with C at most ", kMostChannels);
    check.shape("first", first, {shape[0], first.sym_size(1), shape[2], shape[3]},
                "coords but for its channels");
    check.same_dtype_and_device("first", first, name, table);
    expected = {shape[0], shape[2], places, first.sym_size(1)};
    if (!is_stereo) expected.erase(expected.begin() + 1);
  }
  check.shape(name, table, expected, "one for these coords, this size and these levels");

  const int64_t side = 2 * radius + 1;
  c10::SymDimVector result{shape[0], levels * side * (is_stereo ? 1 : side), shape[2], shape[3]};
  check.result_fits("radius", radius, result, table.element_size(), table.device());
  return result;
}

void Query::look_up_into(const at::Tensor& result, bool is_nhwc, Slope slope) const {
  if (result.numel() == 0) return;
  if (table.numel() == 0) {
    result.zero_();
    return;
  }
  const Operands operands(*this, kernel_type(table));
  const OutputBuffer buffer(
      result, kernel_type(table),
      is_nhwc ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  LookupParams params{operands.params, address<void>(buffer.tensor()),
                      is_nhwc ? static_cast<int>(result.size(1)) : 0};
  params.slope = slope;
  on_device(table.device(), [&](auto device) { look_up(device, params); });
  buffer.copy_back();
}

Operands::Operands(const Query& query, at::ScalarType type)
    : table(query.table), coords(query.coords.to(opmath_type(query.table))) {
  params.images = coords.size(0);
  params.height = static_cast<int>(coords.size(2));
  params.width = static_cast<int>(coords.size(3));
  params.levels = levels_of(query.size, query.levels);
  params.radius = static_cast<int>(query.radius);
  params.coords = accessor_of(coords);
  params.is_flow = query.is_flow;
  if (query.first.defined()) {
    const int64_t channels = query.first.size(1);
    const auto piece = static_cast<int64_t>(kPieceBytes / at::elementSize(type));
    const int64_t spare = table.is_cpu() ? 0 : round_up(channels, piece) - channels;
    const auto prepared = [&](const at::Tensor& rows) {
      return aligned(contiguous_as(spare > 0 ? at::constant_pad_nd(rows, {0, spare}) : rows, type));
    };
    first = prepared(query.first.permute({0, 2, 3, 1}));
    table = prepared(table);
    params.first = address<void>(first);
    params.features = address<void>(table);
    params.channels = static_cast<int>(channels + spare);
    params.scale = scale_for(channels);
  } else {
    table = table.contiguous();
    params.pyramid = address<void>(table);
  }
  params.dtype = dtype_of(table);
}

}  // namespace sceneops::lookup_ops
