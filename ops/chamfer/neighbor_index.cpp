// The operators of NeighborIndex. It keeps its points as integers, so that casting a model to a
// half type, or averaging its floating-point state, cannot set them apart from their BVH.

#include <ATen/ops/arange.h>

#include "ops/chamfer/chamfer.h"
#include "ops/chamfer/search.h"
#include "ops/common/spatial/flat_bvh.h"
#include "ops/common/torch/operator.h"

namespace sceneops {
namespace chamfer_ops {
namespace {

constexpr std::string_view kIndexName = "NeighborIndex";

// The int32 words of the BVHs of (B, N, D) points: flat::PointBvh::bytes(), for symbolic sizes. A
// level that is not needed has no nodes, which takes no guard.
c10::SymInt tree_words(const at::Tensor& points) {
  const bool is_wide = opmath_type(points) == at::kDouble;
  const int64_t leaf_words = (is_wide ? sizeof(flat::Leaf<double>) : sizeof(flat::Leaf<float>)) / 4;
  const int64_t node_words = (is_wide ? sizeof(flat::Node<double>) : sizeof(flat::Node<float>)) / 4;
  const c10::SymInt size = points.sym_size(1);
  const auto groups_of = [&](int64_t span) { return (size + (span - 1)) / span; };
  c10::SymInt words = groups_of(flat::kFanOut) * (leaf_words + node_words);
  int64_t span = int64_t{flat::kFanOut} * flat::kFanOut;
  for (int level = 1; level < flat::kMaxLevels; ++level, span *= flat::kFanOut) {
    words += groups_of(span) * ((size.max(1) - 1) / span).min(1) * node_words;
  }
  return points.sym_size(0) * words;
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
  at::Tensor tree = allocate({tree_words(batch)}, at::kInt, points);
  if (points.is_meta()) return {bits, tree};
  check_length_values(check, {&clouds, 1});
  if (points.numel() == 0) return {bits, tree};

  const ContiguousClouds copy(as_batch(bits.view(type).copy_(points)), clouds.lengths);
  const TreeParams params{copy.view(), static_cast<int>(batch.size(0)),
                          static_cast<int>(batch.size(2)), static_cast<int>(bits.element_size()),
                          tree.mutable_data_ptr()};
  on_device(points.device(), [&](auto device) { build_tree(device, params); });
  return {bits, tree};
}

at::Tensor indexed_points(const at::Tensor& bits) {
  return as_batch(bits.view(bits.scalar_type() == at::kLong ? at::kDouble : at::kFloat));
}

// One cloud takes its queries in any shape.
at::Tensor batched_like(const at::Tensor& rows, const at::Tensor& bits) {
  if (bits.dim() == 3) return rows;
  return rows.dim() <= 2 ? as_batch(rows.dim() == 1 ? rows.unsqueeze(0) : rows)
                         : rows.flatten(0, -2).unsqueeze(0);
}

struct Radii {
  double radius;
  double min_radius;
};

TensorPair search_index(const at::Tensor& query, const at::Tensor& bits, const at::Tensor& tree,
                        const c10::SymInt& k, const Lengths& query_lengths, int64_t norm,
                        std::optional<Radii> radii) {
  const ArgumentChecker check(kIndexName);
  check_indexed_shape(check, "bits", bits);
  check.integers("bits", bits);
  const at::Tensor points = indexed_points(bits);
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

  const at::Tensor queries = batched_like(query.to(points.scalar_type()), bits);
  const Arguments arguments{
      kIndexName,
      {{{queries, "query", query_lengths.value_or(at::Tensor()), "query_lengths"},
        {points, "the index", {}, ""}}},
      norm,
      k};
  check_arguments(arguments);
  std::optional<Ball> ball;
  if (radii) ball = check_ball(kIndexName, radii->radius, radii->min_radius, points);
  c10::SymDimVector sizes(query.sym_sizes());
  sizes.back() = k;
  const Results results = allocate_results(sizes, points);
  // Symbolic sizes are compared when they have values.
  check.require(tree.dim() == 1 && (query.is_meta() || tree.sym_size(0) == tree_words(points)),
                "tree", tree.sym_sizes(), "be the one that was built for ", bits.sym_sizes(),
                " points");
  if (query.is_meta()) return {results.distances, results.indices};

  const at::Tensor words =
      tree.is_contiguous() && is_aligned(tree) ? tree : tree.clone(at::MemoryFormat::Contiguous);
  run_search(arguments, results, {}, ball, address<void>(words));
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

struct IndexDerivative {
  static void setup_context(Context* ctx, const TensorPair& results, const at::Tensor& query,
                            const at::Tensor& bits, const auto&... rest) {
    ctx->save_for_backward({query, bits, std::get<1>(results)});
    ctx->saved_data["norm"] = norm_among(rest...);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    const at::Tensor& query = saved[0];
    const at::Tensor& bits = saved[1];
    at::Tensor points = indexed_points(bits);
    at::Tensor idx = batched_like(saved[2], bits);
    if (points.sym_size(1) != 0) {
      // The neighbours alone stand in for the cloud, whose size then costs nothing.
      const at::Tensor rows = idx.flatten(1).clamp(0, c10::Scalar(points.sym_size(1) - 1));
      points = points.gather(1, rows.unsqueeze(2).expand_symint({-1, -1, points.sym_size(2)}));
      idx = at::arange(c10::Scalar(rows.sym_size(1)), idx.options())
                .view_symint(idx.sym_sizes().slice(1))
                .masked_fill(idx.lt(0), -1);
    }
    const TensorPair both = _knn_backward(batched_like(grads[0], bits),
                                          batched_like(query.to(points.scalar_type()), bits),
                                          points, idx, ctx->saved_data["norm"].toInt());
    return {std::get<0>(both).view_symint(query.sym_sizes())};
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
