// The operators of NeighborIndex. It keeps its points as integers, so that casting a model to a
// half type cannot set them apart from their BVH.

#include <ATen/ops/arange.h>

#include "ops/chamfer/chamfer.h"
#include "ops/chamfer/search.h"
#include "ops/common/spatial/flat_bvh.h"
#include "ops/common/torch/operator.h"

namespace sceneops {
namespace chamfer_ops {
namespace {

constexpr std::string_view kIndexName = "NeighborIndex";

// The clouds of (B, N, D) or (N, D) points.
c10::SymInt cloud_count(const at::Tensor& points) {
  return points.dim() == 3 ? points.sym_size(0) : 1;
}

at::ScalarType indexed_type(const at::Tensor& bits) {
  return bits.scalar_type() == at::kLong ? at::kDouble : at::kFloat;
}

// The int32 words of the seal and flat::PointBvh::bytes(), for symbolic sizes. A level that is not
// needed has no nodes, which takes no guard.
c10::SymInt tree_words(const at::Tensor& bits) {
  const bool is_wide = indexed_type(bits) == at::kDouble;
  const int64_t leaf_words =
      is_wide ? int64_t{sizeof(flat::Leaf<double>) / 4} : int64_t{sizeof(flat::Leaf<float>) / 4};
  const int64_t node_words =
      is_wide ? int64_t{sizeof(flat::Node<double>) / 4} : int64_t{sizeof(flat::Node<float>) / 4};
  const c10::SymInt size = bits.sym_size(-2);
  const auto groups_of = [&](int64_t span) { return (size + (span - 1)) / span; };
  c10::SymInt words = groups_of(flat::kFanOut) * (leaf_words + node_words);
  int64_t span = int64_t{flat::kFanOut} * flat::kFanOut;
  for (int level = 1; level < flat::kMaxLevels; ++level, span *= flat::kFanOut) {
    words += groups_of(span) * ((size.max(1) - 1) / span).min(1) * node_words;
  }
  return cloud_count(bits) * words + kSealWords;
}

at::Tensor as_batch(const at::Tensor& points) {
  return points.dim() == 2 ? points.unsqueeze(0) : points;
}

void check_indexed_shape(const ArgumentChecker& check, std::string_view name,
                         const at::Tensor& points) {
  check.require((points.dim() == 2 || points.dim() == 3) && is_at_least(points.sym_size(-1), 1) &&
                    is_at_most(points.sym_size(-1), kBvhDims),
                name, points.sym_sizes(), "have shape (N, D) or (B, N, D), with D from 1 to 3");
}

TensorPair index_kernel(const at::Tensor& points, const Lengths& lengths) {
  const ArgumentChecker check(kIndexName);
  check_indexed_shape(check, "points", points);
  const at::Tensor batch = as_batch(points);
  const CloudArguments clouds{batch, "points", lengths.value_or(at::Tensor()), "lengths"};
  check_clouds(check, clouds, kMaxPoints);
  const at::ScalarType type = opmath_type(points);
  at::Tensor bits =
      allocate(points.sym_sizes(), type == at::kDouble ? at::kLong : at::kInt, points);
  at::Tensor tree = allocate({tree_words(bits)}, at::kInt, points);
  if (points.is_meta()) return {bits, tree};
  check_length_values(check, {&clouds, 1});
  tree.narrow(0, 0, kSealWords).fill_(kTreeSeal);
  if (points.numel() == 0) return {bits, tree};

  const ContiguousClouds copy(as_batch(bits.view(type).copy_(points)), clouds.lengths);
  const TreeParams params{copy.view(), static_cast<int>(batch.size(0)),
                          static_cast<int>(batch.size(2)), static_cast<int>(bits.element_size()),
                          address<int32_t>(tree) + kSealWords};
  on_device(points.device(), [&](auto device) { build_tree(device, params); });
  return {bits, tree};
}

// One cloud takes its queries in any shape.
at::Tensor batched_like(const at::Tensor& rows, const at::Tensor& bits) {
  if (bits.dim() == 3) return rows;
  return rows.dim() <= 2 ? as_batch(rows.dim() == 1 ? rows.unsqueeze(0) : rows)
                         : rows.flatten(0, -2).unsqueeze(0);
}

// On a GPU it waits only for a tree that has been written to. Copying or unpickling counts once.
void check_seal(const at::Tensor& tree) {
  const bool is_suspect = !tree.is_inference() && tree._version() > 1;
  if (tree.is_cuda() && !(is_suspect && may_synchronize(tree.device()))) return;
  const int32_t seal = tree.is_cpu() ? *address<int32_t>(tree) : tree.select(0, 0).item<int32_t>();
  TORCH_CHECK_VALUE(seal == kTreeSeal, "sceneops::", kIndexName,
                    ": its buffers were changed by arithmetic, such as a moving average. Have that "
                    "copy the integer buffers, and build the index again");
}

struct Radii {
  double radius;
  double min_radius;
};

// A few queries take little longer than a launch, so this makes no view that it can do without.
TensorPair search_index(const at::Tensor& query, const at::Tensor& bits, const at::Tensor& tree,
                        const c10::SymInt& k, const Lengths& query_lengths, int64_t norm,
                        std::optional<Radii> radii) {
  const ArgumentChecker check(kIndexName);
  check_indexed_shape(check, "bits", bits);
  check.integers("bits", bits);
  check.floating("query", query);
  check.require_dtype(query.scalar_type() != at::kDouble || bits.scalar_type() == at::kLong,
                      "query", query, "not be wider than the float32 points of the index");
  check.same_device("query", query, "the index", bits);
  const bool fits = bits.dim() == 2
                        ? query.dim() >= 1
                        : query.dim() == 3 && are_equal(query.sym_size(0), bits.sym_size(0));
  check.require(fits && are_equal(query.sym_size(-1), bits.sym_size(-1)), "query",
                query.sym_sizes(), "have shape ", bits.dim() == 2 ? "(..., D)" : "(B, M, D)",
                " for an index of shape ", bits.sym_sizes());
  check.dtype("tree", tree, at::kInt);
  check.same_device("tree", tree, "bits", bits);
  // Symbolic sizes are compared when they have values.
  check.require(tree.dim() == 1 && (query.is_meta() || tree.sym_size(0) == tree_words(bits)),
                "tree", tree.sym_sizes(), "be the one that was built for ", bits.sym_sizes(),
                " points");
  const c10::SymInt count = query.sym_numel() / query.sym_size(-1);
  check.require(is_at_most(count, kMaxPoints), "query", query.sym_sizes(), "have at most ",
                kMaxPoints, " points");
  const at::ScalarType type = indexed_type(bits);
  check_options(check, norm, k, count, type, query.device());
  std::optional<Ball> ball;
  if (radii) ball = check_ball(kIndexName, radii->radius, radii->min_radius, type);
  const at::Tensor batch = query_lengths ? batched_like(query, bits) : query;
  const CloudArguments ragged{batch, "query", query_lengths.value_or(at::Tensor()),
                              "query_lengths"};
  check_lengths(check, ragged);
  c10::SymDimVector sizes(query.sym_sizes());
  sizes.back() = k;
  const Results results{allocate(sizes, type, query), allocate(sizes, at::kLong, query)};
  if (query.is_meta()) return {results.distances, results.indices};

  check_seal(tree);
  check_length_values(check, {&ragged, 1});
  if (query_lengths || k > bits.size(-2)) fill_with_padding(results);
  if (results.indices.numel() == 0 || bits.numel() == 0)
    return {results.distances, results.indices};
  const at::Tensor queries = contiguous_as(query, type);
  const at::Tensor lengths =
      query_lengths ? contiguous_as(*query_lengths, at::kLong) : at::Tensor();
  const at::Tensor points = bits.contiguous();
  const at::Tensor words =
      tree.is_contiguous() && is_aligned(tree) ? tree : tree.clone(at::MemoryFormat::Contiguous);
  const auto clouds = static_cast<int>(cloud_count(bits).expect_int());
  const SearchParams params{
      {{address<void>(queries), address<int64_t>(lengths),
        static_cast<int>(count.expect_int()) / clouds},
       address<void>(results.distances),
       address<int64_t>(results.indices)},
      {{address<void>(points), nullptr, static_cast<int>(bits.size(-2))}, nullptr, nullptr},
      clouds,
      bits.size(-1),
      static_cast<int>(bits.element_size()),
      static_cast<int>(norm),
      k.expect_int(),
      address<int32_t>(words) + kSealWords};
  launch_search(query.device(), params, ball);
  return {results.distances, results.indices};
}

TensorPair indexed_knn_kernel(const at::Tensor& query, const at::Tensor& bits,
                              const at::Tensor& tree, c10::SymInt k, const Lengths& query_lengths,
                              int64_t norm) {
  return search_index(query, bits, tree, k, query_lengths, norm, {});
}

TensorPair indexed_ball_kernel(const at::Tensor& query, const at::Tensor& bits,
                               const at::Tensor& tree, double radius, c10::SymInt k,
                               const Lengths& query_lengths, double min_radius) {
  return search_index(query, bits, tree, k, query_lengths, 2, Radii{radius, min_radius});
}

// The neighbours alone stand in for the cloud. So its size costs nothing, and
// DistributedDataParallel may write the index again before the backward pass.
struct IndexDerivative {
  static void setup_context(Context* ctx, const TensorPair& results, const at::Tensor& query,
                            const at::Tensor& bits, const auto&... rest) {
    at::Tensor points = as_batch(bits.view(indexed_type(bits)));
    at::Tensor idx = batched_like(std::get<1>(results), bits);
    if (points.sym_size(1) == 0) {
      points = points.clone();
    } else {
      const at::Tensor rows = idx.flatten(1).clamp(0, c10::Scalar(points.sym_size(1) - 1));
      points = points.gather(1, rows.unsqueeze(2).expand_symint({-1, -1, points.sym_size(2)}));
      idx = at::arange(c10::Scalar(rows.sym_size(1)), idx.options())
                .view_symint(idx.sym_sizes().slice(1))
                .masked_fill(idx.lt(0), -1);
    }
    ctx->save_for_backward({query, points, idx});
    ctx->saved_data["norm"] = norm_among(rest...);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    const at::Tensor& points = saved[1];
    const at::Tensor& idx = saved[2];
    const at::Tensor query =
        saved[0]
            .to(points.scalar_type())
            .reshape_symint({idx.sym_size(0), idx.sym_size(1), points.sym_size(2)});
    const TensorPair both = _knn_backward(grads[0].reshape_symint(idx.sym_sizes()), query, points,
                                          idx, ctx->saved_data["norm"].toInt());
    return {std::get<0>(both).view_symint(saved[0].sym_sizes())};
  }
};

}  // namespace
}  // namespace chamfer_ops

TensorPair _neighbor_index(const at::Tensor& points, const std::optional<at::Tensor>& lengths) {
  return call<_neighbor_index>(points, lengths);
}

template <>
Implementation<_neighbor_index> implementation() {
  return {.kernel = chamfer_ops::index_kernel,
          .autograd = [](const at::Tensor& points, const Lengths& lengths) {
            return without_autograd([&] { return _neighbor_index(points, lengths); });
          }};
}

TensorPair _indexed_knn(const at::Tensor& query, const at::Tensor& bits, const at::Tensor& tree,
                        c10::SymInt k, const std::optional<at::Tensor>& query_lengths,
                        int64_t norm) {
  return call<_indexed_knn>(query, bits, tree, k, query_lengths, norm);
}

template <>
Implementation<_indexed_knn> implementation() {
  return {.kernel = chamfer_ops::indexed_knn_kernel,
          .autograd = differentiate<_indexed_knn, chamfer_ops::IndexDerivative>};
}

TensorPair _indexed_ball_query(const at::Tensor& query, const at::Tensor& bits,
                               const at::Tensor& tree, double radius, c10::SymInt k,
                               const std::optional<at::Tensor>& query_lengths, double min_radius) {
  return call<_indexed_ball_query>(query, bits, tree, radius, k, query_lengths, min_radius);
}

template <>
Implementation<_indexed_ball_query> implementation() {
  return {.kernel = chamfer_ops::indexed_ball_kernel,
          .autograd = differentiate<_indexed_ball_query, chamfer_ops::IndexDerivative>};
}

}  // namespace sceneops
