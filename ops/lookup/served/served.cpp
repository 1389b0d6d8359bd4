#include "ops/lookup/served/served.h"

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/lookup/host.h"
#include "ops/lookup/served/kernels.h"

namespace sceneops {
namespace lookup_ops {
namespace {

using OptionalMap = std::optional<at::Tensor>;

constexpr auto kNhwc = at::MemoryFormat::ChannelsLast;
// They keep the size of scores_if_small() from being 0 or 1, on which a compiler would specialise.
constexpr int64_t kSpareScores = 8;

// Returns its channels.
int64_t check_map(const ArgumentChecker& check, std::string_view name, const at::Tensor& map,
                  int64_t multiple = 1) {
  check.feature_map(name, map);
  const int64_t channels = map.sym_size(1).guard_int(__FILE__, __LINE__);
  check.require(channels % multiple == 0, name, map.sym_sizes(), "have a multiple of ", multiple,
                " channels");
  return channels;
}

c10::SymDimVector with_channels(const at::Tensor& map, int64_t channels) {
  return {map.sym_size(0), channels, map.sym_size(2), map.sym_size(3)};
}

// Both devices read whole packs.
at::Tensor packed(const OptionalMap& map) {
  if (!map.has_value()) return {};
  const at::Tensor dense = contiguous_as(*map, kernel_type(*map), kNhwc);
  return is_aligned(dense) ? dense : dense.clone(kNhwc);
}

at::Tensor instance_norm_kernel(const at::Tensor& map, double eps, bool relu,
                                const OptionalMap& residual) {
  const ArgumentChecker check("_instance_norm");
  const int64_t channels = check_map(check, "map", map, kPackWidth);
  check.between("the channels of map", channels, 0, kMostNormChannels);
  check.require(eps >= 0, "eps", eps, "not be negative");
  if (residual.has_value()) {
    check.shape("residual", *residual, map.sym_sizes(), "map");
    check.same_dtype_and_device("residual", *residual, "map", map);
  }
  at::Tensor result = allocate_map(map.sym_sizes(), map.scalar_type(), map);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = packed(map);
  const at::Tensor added = packed(residual);
  const at::Tensor statistics = allocate({map.size(0), 2, channels}, opmath_type(map), map);
  const OutputBuffer buffer(result, kernel_type(map), kNhwc);
  const NormParams params{dtype_of(source),
                          map.size(0),
                          map.size(2) * map.size(3),
                          static_cast<int>(channels),
                          eps,
                          relu,
                          address<void>(source),
                          address<void>(added),
                          address<void>(statistics),
                          address<void>(buffer.tensor())};
  on_device(map.device(), [&](auto device) { normalize(device, params); });
  buffer.copy_back();
  return result;
}

// Returns the shape of their correlation pyramid.
c10::SymDimVector check_pair(const ArgumentChecker& check, const at::Tensor& first,
                             const at::Tensor& features, int64_t levels) {
  const int64_t channels = check_map(check, "first", first);
  const c10::SymInt places = count_places(check, first.sym_sizes().slice(2), levels);
  check.shape("features", features, {first.sym_size(0), places, channels},
              "a feature pyramid of a map like first");
  check.same_dtype_and_device("features", features, "first", first);
  return {first.sym_size(0), first.sym_size(2), first.sym_size(3), places};
}

// The pyramid in `scores`, or undefined if they hold none.
at::Tensor pyramid_in(const at::Tensor& scores, c10::SymIntArrayRef shape) {
  const at::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(shape);
  if (scores.numel() != c10::multiply_integers(sizes) + kSpareScores) return {};
  return scores.narrow(0, 0, scores.numel() - kSpareScores).view(sizes);
}

at::Tensor scores_if_small_kernel(const at::Tensor& first, const at::Tensor& features,
                                  int64_t levels, int64_t most_bytes) {
  const ArgumentChecker check("_scores_if_small");
  const c10::SymDimVector shape = check_pair(check, first, features, levels);
  check.between("most_bytes", most_bytes, 0, int64_t{1} << 36);
  const c10::SymInt count = shape[0] * shape[1] * shape[2] * shape[3];
  const c10::SymInt fits = (c10::SymInt(most_bytes / first.element_size()) / count.max(1)).min(1);
  at::Tensor scores = allocate({count * fits + kSpareScores}, first.scalar_type(), first);
  if (scores.is_meta()) return scores;

  scores.slice(0, -kSpareScores).zero_();
  const at::Tensor pyramid = pyramid_in(scores, shape);
  if (pyramid.defined()) write_scores(first, features, pyramid);
  return scores;
}

at::Tensor lookup_flow_kernel(const at::Tensor& first, const at::Tensor& features,
                              const at::Tensor& scores, const at::Tensor& flow, int64_t levels,
                              int64_t radius, int64_t channels) {
  const ArgumentChecker check("_lookup_flow");
  const c10::SymDimVector shape = check_pair(check, first, features, levels);
  check.require(scores.dim() == 1, "scores", scores.sym_sizes(), "have one axis");
  check.same_dtype_and_device("scores", scores, "first", first);
  Query query{first, features, flow, first.sym_sizes().slice(2), levels, radius, /*is_flow=*/true};
  const int64_t least = query.check_shapes(check)[1].expect_int();
  check.between("channels", channels, least, 2 * least + 64);
  at::Tensor result = allocate_map(with_channels(first, channels), first.scalar_type(), first);
  if (result.is_meta()) return result;

  if (const at::Tensor pyramid = pyramid_in(scores, shape); pyramid.defined()) {
    query.first.reset();
    query.table = pyramid;
  }
  query.look_up_into(result, /*is_nhwc=*/true);
  return result;
}

at::Tensor gru_gate_kernel(const at::Tensor& state, const at::Tensor& gates,
                           const at::Tensor& context, const OptionalMap& candidate,
                           bool keeps_input) {
  const ArgumentChecker check("_gru_gate");
  const int64_t channels = check_map(check, "state", state, kPackWidth);
  const int64_t hidden = check_map(check, "gates", gates, int64_t{2} * kPackWidth) / 2;
  check.between("half the channels of gates", hidden, 0, channels);
  const auto check_terms = [&](std::string_view name, const at::Tensor& terms, int64_t count) {
    check.shape(name, terms, with_channels(state, count * hidden), "state but for its channels");
    check.same_dtype_and_device(name, terms, "state", state);
  };
  check_terms("gates", gates, 2);
  check_terms("context", context, 3);
  if (candidate.has_value()) check_terms("candidate", *candidate, 1);
  at::Tensor result = allocate_map(with_channels(state, keeps_input ? channels : hidden),
                                   state.scalar_type(), state);
  if (result.is_meta() || result.numel() == 0) return result;

  const std::array maps{packed(state), packed(gates), packed(context), packed(candidate)};
  const OutputBuffer buffer(result, kernel_type(state), kNhwc);
  const GateParams params{dtype_of(maps[0]),
                          state.numel() / channels,
                          hidden,
                          channels,
                          result.size(1),
                          address<void>(maps[0]),
                          address<void>(maps[1]),
                          address<void>(maps[2]),
                          address<void>(maps[3]),
                          address<void>(buffer.tensor())};
  on_device(state.device(), [&](auto device) { apply_gate(device, params); });
  buffer.copy_back();
  return result;
}

at::Tensor upsample_eightfold_kernel(const at::Tensor& flow, const OptionalMap& logits,
                                     c10::SymIntArrayRef size, const at::Tensor& valid) {
  const ArgumentChecker check("_upsample_eightfold");
  check.require(check_map(check, "flow", flow) == 2, "flow", flow.sym_sizes(), "have 2 channels");
  if (logits.has_value()) {
    check.shape("logits", *logits, with_channels(flow, int64_t{kNeighbours} * kUpscale * kUpscale),
                "flow but for its channels");
    check.floating("logits", *logits);
    check.same_device("logits", *logits, "flow", flow);
    check.require_dtype(opmath_type(*logits) == opmath_type(flow), "logits", *logits,
                        "be float64 exactly if flow is");
  }
  // A compiler cannot prove the upper bound, which is checked once the sizes have values.
  const auto fits = [&](size_t axis) {
    const c10::SymInt most = flow.sym_sizes()[2 + axis] * kUpscale;
    return is_at_least(size[axis], 0) && is_at_most(size[axis] - most, 0);
  };
  check.require(size.size() == 2 && fits(0) && fits(1), "size", size,
                "be a height and a width of at most eight times those of flow");
  check.shape("valid", valid, {flow.sym_size(0)}, "one for each image");
  check.dtype("valid", valid, at::kBool);
  check.same_device("valid", valid, "flow", flow);
  at::Tensor result = allocate({flow.sym_size(0), 2, size[0], size[1]}, opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  const at::Tensor choices = logits.has_value() ? logits->to(kernel_type(*logits)) : at::Tensor();
  const at::Tensor flags = valid.contiguous();
  const UpsampleParams params{dtype_of(choices.defined() ? choices : source),
                              accessor_of(source),
                              accessor_of(choices),
                              sizes_of(source),
                              sizes_of(result),
                              address<bool>(flags),
                              address<void>(result)};
  on_device(flow.device(), [&](auto device) { upsample(device, params); });
  return result;
}

}  // namespace

at::Tensor instance_norm(const at::Tensor& map, double eps, bool relu,
                         const OptionalMap& residual) {
  return call<instance_norm>(map, eps, relu, residual);
}

at::Tensor scores_if_small(const at::Tensor& first, const at::Tensor& features, int64_t levels,
                           int64_t most_bytes) {
  return call<scores_if_small>(first, features, levels, most_bytes);
}

at::Tensor lookup_flow(const at::Tensor& first, const at::Tensor& features,
                       const at::Tensor& scores, const at::Tensor& flow, int64_t levels,
                       int64_t radius, int64_t channels) {
  return call<lookup_flow>(first, features, scores, flow, levels, radius, channels);
}

at::Tensor gru_gate(const at::Tensor& state, const at::Tensor& gates, const at::Tensor& context,
                    const OptionalMap& candidate, bool keeps_input) {
  return call<gru_gate>(state, gates, context, candidate, keeps_input);
}

at::Tensor upsample_eightfold(const at::Tensor& flow, const OptionalMap& logits,
                              c10::SymIntArrayRef size, const at::Tensor& valid) {
  return call<upsample_eightfold>(flow, logits, size, valid);
}

}  // namespace lookup_ops

template <>
Implementation<lookup_ops::instance_norm> implementation() {
  return {.kernel = lookup_ops::instance_norm_kernel,
          .autograd = inference_only<lookup_ops::instance_norm>};
}

template <>
Implementation<lookup_ops::scores_if_small> implementation() {
  return {.kernel = lookup_ops::scores_if_small_kernel,
          .autograd = inference_only<lookup_ops::scores_if_small>};
}

template <>
Implementation<lookup_ops::lookup_flow> implementation() {
  return {.kernel = lookup_ops::lookup_flow_kernel,
          .autograd = inference_only<lookup_ops::lookup_flow>};
}

template <>
Implementation<lookup_ops::gru_gate> implementation() {
  return {.kernel = lookup_ops::gru_gate_kernel, .autograd = inference_only<lookup_ops::gru_gate>};
}

template <>
Implementation<lookup_ops::upsample_eightfold> implementation() {
  return {.kernel = lookup_ops::upsample_eightfold_kernel,
          .autograd = inference_only<lookup_ops::upsample_eightfold>};
}

}  // namespace sceneops
