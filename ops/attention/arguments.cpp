#include "ops/attention/arguments.h"

#include <ATen/ops/constant_pad_nd.h>

#include <numeric>

#include "ops/common/torch/deferred_checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::attention_ops {
namespace {

constexpr int64_t kMostPixels = (int64_t{1} << kPixelBits) - 1;
constexpr int64_t kMostChannels = 1 << 20;
constexpr int64_t kMostSamples = 1 << 20;
constexpr int64_t kMostItems = int64_t{1} << 30;

// Remembers a tensor as it is now, without keeping it alive.
class Seen {
 public:
  explicit Seen(const at::Tensor& tensor = at::Tensor())
      : tensor_(tensor.getIntrusivePtr()), version_(version_of(tensor)) {}

  bool is(const at::Tensor& tensor) const {
    return tensor_._unsafe_get_target() == tensor.unsafeGetTensorImpl() &&
           version_ == version_of(tensor);
  }

 private:
  static int64_t version_of(const at::Tensor& tensor) {
    return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
  }

  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor_;
  int64_t version_;
};

// A model's layers share one tensor of shapes, so only the first waits to read it. The kernels
// never rely on this: they read and check the shapes themselves.
struct CheckedLevels {
  Seen shapes;
  Seen starts;
  int64_t pixels = -1;
};

std::vector<int64_t> values_of(const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kCPU, at::kLong).contiguous();
  return {address<int64_t>(values), address<int64_t>(values) + values.numel()};
}

void read_levels(const ArgumentChecker& check, const Arguments& given, Level* levels) {
  const std::vector<int64_t> sizes =
      given.shapes.defined() ? values_of(given.shapes) : C10_AS_INTARRAYREF_SLOW(given.sizes).vec();
  std::vector<int64_t> starts;
  int64_t total = 0;
  for (size_t i = 0; i < sizes.size(); i += 2) {
    check.between("shapes", sizes[i], 0, kMostPixels);
    check.between("shapes", sizes[i + 1], 0, kMostPixels);
    levels[i / 2] = {static_cast<int>(sizes[i]), static_cast<int>(sizes[i + 1]),
                     static_cast<int>(total), 0};
    starts.push_back(total);
    total += sizes[i] * sizes[i + 1];
  }
  check.require(total == given.value.size(1), "shapes",
                c10::str(total, " in ", at::IntArrayRef(sizes)), "have the ", given.value.size(1),
                " pixels of value in all");
  if (!given.starts.defined()) return;
  const std::vector<int64_t> given_starts = values_of(given.starts);
  check.require(given_starts == starts, "starts", at::IntArrayRef(given_starts),
                "follow from shapes, as ", at::IntArrayRef(starts));
}

void check_reals(const ArgumentChecker& check, std::string_view name, const at::Tensor& tensor,
                 const at::Tensor& value) {
  check.floating(name, tensor);
  check.same_device(name, tensor, "value", value);
  check.require_dtype((tensor.scalar_type() == at::kDouble) == (value.scalar_type() == at::kDouble),
                      name, tensor, "be float64 exactly if value is");
}

void check_integers(const ArgumentChecker& check, std::string_view name, const at::Tensor& tensor,
                    const at::Tensor& value) {
  check.integers(name, tensor);
  if (!tensor.is_cpu()) check.same_device(name, tensor, "value", value);
}

}  // namespace

c10::SymDimVector Arguments::check_shapes(const ArgumentChecker& check) const {
  check.require(value.dim() == 4, "value", value.sym_sizes(), "have shape (B, S, heads, channels)");
  check.floating("value", value);
  const c10::SymInt channels = value.sym_size(2) * value.sym_size(3);
  check.require(is_at_most(value.sym_size(1), kMostPixels) && is_at_most(channels, kMostChannels),
                "value", value.sym_sizes(), "have at most ", kMostPixels, " pixels and ",
                kMostChannels, " channels in all heads");
  int64_t levels = std::ssize(sizes) / 2;
  if (shapes.defined()) {
    check.require(sizes.empty(), "sizes", sizes, "be empty if shapes is given");
    check.require(shapes.dim() == 2 && are_equal(shapes.sym_size(1), 2), "shapes",
                  shapes.sym_sizes(), "have shape (L, 2), a height and a width for each level");
    check_integers(check, "shapes", shapes, value);
    levels = shapes.sym_size(0).guard_int(__FILE__, __LINE__);
  }
  check.require(sizes.size() % 2 == 0, "shapes", sizes, "have a height and a width for each level");
  check.between("the number of levels", levels, 1, kMostLevels);
  if (starts.defined()) {
    check.shape("starts", starts, {levels}, "a column of shapes");
    check_integers(check, "starts", starts, value);
  }

  for (const int64_t count : points) check.between("points", count, 0, kMostSamples);
  check.require(points.empty() || std::ssize(points) == levels, "points", points,
                "have a count for each of the ", levels, " levels");
  const int64_t fourth = points.empty() ? levels : std::reduce(points.begin(), points.end());
  const c10::SymIntArrayRef shape = locations.sym_sizes();
  check.require(shape.size() == (points.empty() ? 6 : 5) &&
                    are_equal(shape[0], value.sym_size(0)) &&
                    are_equal(shape[2], value.sym_size(2)) && are_equal(shape[3], fourth) &&
                    are_equal(shape.back(), 2),
                "locations", shape, "have shape (", value.sym_size(0), ", Q, ", value.sym_size(2),
                ", ", fourth, points.empty() ? ", P, 2)" : ", 2)");
  check.require(is_at_most(points.empty() ? shape[3] * shape[4] : shape[3], kMostSamples) &&
                    is_at_most(shape[0] * shape[1] * shape[2], kMostItems),
                "locations", shape, "have at most ", kMostItems, " heads of queries, and ",
                kMostSamples, " points in each");
  check.shape("weights", weights, shape.slice(0, shape.size() - 1),
              "locations without its last axis");
  check_reals(check, "locations", locations, value);
  check_reals(check, "weights", weights, value);
  return {shape[0], shape[1], channels};
}

Operands::Operands(const ArgumentChecker& check, const Arguments& given, bool may_defer)
    : given_type_(given.value.scalar_type()), given_channels_(given.value.size(3)) {
  take_levels(check, given, may_defer);
  value_ = padded(given.value);
  const auto reals = [&](const at::Tensor& tensor) {
    return tensor.scalar_type() == value_.scalar_type() ? tensor.contiguous()
                                                        : contiguous_opmath(tensor);
  };
  locations_ = aligned(reals(given.locations));
  weights_ = reals(given.weights);

  params_.dtype = dtype_of(value_);
  params_.batch_size = value_.size(0);
  params_.pixels = static_cast<int>(value_.size(1));
  params_.heads = value_.size(2);
  params_.channels = value_.size(3);
  params_.queries = weights_.size(1);
  params_.is_discrete = given.is_discrete;
  for (int level = 0; level < params_.level_count; ++level) {
    params_.samples +=
        static_cast<int>(given.points.empty() ? weights_.size(4) : given.points[level]);
    params_.levels[level].sample_end = params_.samples;
  }
  params_.value = address<void>(value_);
  params_.locations = reals_of(locations_);
  params_.weights = reals_of(weights_);
}

void Operands::take_levels(const ArgumentChecker& check, const Arguments& given, bool may_defer) {
  const at::Tensor& shapes = given.shapes;
  params_.level_count =
      static_cast<int>(shapes.defined() ? shapes.size(0) : given.sizes.size() / 2);
  const c10::Device device = given.value.device();
  const bool may_wait = may_synchronize(device) && !DeferredChecks::are_collected();
  if (!shapes.defined() || shapes.is_cpu()) {
    // Nothing depends on `starts`, so it goes unread where that would spoil a graph.
    Arguments readable = given;
    if (given.starts.defined() && given.starts.is_cuda() && !may_wait) readable.starts.reset();
    return read_levels(check, readable, params_.levels);
  }

  thread_local CheckedLevels checked;
  const int64_t pixels = given.value.size(1);
  const bool has_starts = given.starts.defined();
  if (!may_wait) {
    if (may_defer) passed_ = allocate({}, at::kBool, given.value);
  } else if (!checked.shapes.is(shapes) || (has_starts && !checked.starts.is(given.starts)) ||
             checked.pixels != pixels) {
    read_levels(check, given, params_.levels);
    checked = {Seen(shapes), Seen(given.starts), pixels};
  }
  shapes_ = contiguous_as(shapes, at::kLong);
  if (has_starts && given.starts.is_cuda()) starts_ = contiguous_as(given.starts, at::kLong);
  params_.shapes = address<int64_t>(shapes_);
  params_.starts = address<int64_t>(starts_);
  params_.passed = address<bool>(passed_);
}

void Operands::defer_check() const {
  if (!passed_.defined()) return;
  DeferredChecks::defer_or_assert(
      passed_, "sceneops::deformable_attention: shapes or starts disagree with value");
}

at::Tensor Operands::padded(const at::Tensor& tensor) const {
  if (tensor.is_cpu()) return contiguous_opmath(tensor);
  const int64_t spare =
      round_up(given_channels_, kPieceBytes / tensor.element_size()) - given_channels_;
  return aligned((spare > 0 ? at::constant_pad_nd(tensor, {0, spare}) : tensor).contiguous());
}

at::Tensor Operands::unpadded(const at::Tensor& tensor) const {
  const bool is_padded = tensor.size(-1) != given_channels_;
  return contiguous_as(is_padded ? tensor.narrow(-1, 0, given_channels_) : tensor, given_type_);
}

Reals reals_of(const at::Tensor& tensor) {
  return {address<void>(tensor), tensor.scalar_type() == opmath_type(tensor)};
}

}  // namespace sceneops::attention_ops
