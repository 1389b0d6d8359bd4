// _sparse_backbone: the fixed-capacity form. Each level's number of sites stays on the GPU, and no
// tensor whose length depends on it leaves the operator.

#include <deque>

#include "ops/common/torch/deferred_checks.h"
#include "ops/common/torch/inference_only.h"
#include "ops/sparse/backbone_plan.h"
#include "ops/sparse/operands.h"
#include "ops/sparse/site_set.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

// The default capacity, in rows of the input. A level of a LiDAR sweep has up to twice as many, and
// one of scattered sites 3.4 times.
constexpr int64_t kRoom = 4;

// The most sites that a level can have, for so many rows of the input.
int64_t most_sites(const BackbonePlan::Level& level, int64_t rows) {
  for (const int64_t spread : level.spread) rows = min(rows * spread, kMostRows);
  return rows;
}

struct Backbone {
  // Writes `dense` unless a level overflows, and returns the last sites.
  SiteSet run(SiteSet inputs, int64_t capacity, const at::Tensor& dense) const {
    const Operands operands(dense);
    std::vector<at::Tensor> values{inputs.sort_rows(contiguous_as(features, operands.type()),
                                                    operands.padded(features.size(1)))};
    std::vector<at::Tensor> maps;
    std::deque<SiteSet> levels;
    levels.push_back(std::move(inputs));
    for (size_t index = 0; index < plan.layers.size(); ++index) {
      const BackbonePlan::Layer& layer = plan.layers[index];
      const BackbonePlan::Map& map = plan.maps[layer.map];
      if (map.to == levels.size()) {
        const BackbonePlan::Level& level = plan.levels[map.to];
        levels.emplace_back(levels[map.from], map.window, grid_of(level.shape, dense.size(0)),
                            min(capacity, most_sites(level, features.size(0))));
      }
      const SiteSet& sites = levels[map.to];
      if (layer.map == maps.size()) {
        check.result_fits("weights", weights[index].sizes(),
                          {sites.rows().capacity, map.window.taps()}, sizeof(int), dense.device());
        maps.push_back(sites.neighbors_in(levels[map.from], map.window));
      }
      const at::Tensor residual = layer.residual == kAbsent ? at::Tensor() : values[layer.residual];
      values.push_back(convolved(values[layer.input], operands.weight(weights[index]),
                                 maps[layer.map], operands.rows(biases[index]), residual,
                                 layer.relu, sites.rows().count));

      if (map.last_reader == index) maps[layer.map].reset();
      for (const int64_t value : {layer.input, layer.residual}) {
        if (value != kAbsent && plan.values[value].last_reader == index) values[value].reset();
      }
    }
    SiteSet& last = levels[plan.values.back().level];
    const OutputBuffer result(dense, operands.type(), at::MemoryFormat::ChannelsLast);
    const int64_t depth = grid_of(plan.levels[plan.values.back().level].shape, 1).size[0];
    last.densify(values.back(), result.tensor().unflatten(1, {dense.size(1) / depth, depth}));
    result.copy_back();
    return std::move(last);
  }

  const ArgumentChecker& check;
  const BackbonePlan& plan;
  const at::Tensor& features;
  at::TensorList weights;
  at::TensorList biases;
};

at::Tensor backbone_kernel(const at::Tensor& features, const at::Tensor& sites,
                           const std::optional<at::Tensor>& mask, at::IntArrayRef spatial_shape,
                           c10::SymInt batch_size, at::TensorList weights, at::TensorList biases,
                           at::IntArrayRef layers, std::optional<int64_t> capacity) {
  const ArgumentChecker check("_sparse_backbone");
  const c10::SymIntArrayRef grid_shape = c10::fromIntArrayRefUnchecked(spatial_shape);
  for (const int64_t size : spatial_shape) check.between("spatial_shape", size, 1, INT32_MAX);
  check_sparse_tensor(check, features, sites, grid_shape, batch_size);
  const at::Tensor rows_used = mask.value_or(at::Tensor());
  if (rows_used.defined()) {
    check.shape("mask", rows_used, {sites.sym_size(0)}, "a column of sites");
    check.dtype("mask", rows_used, at::kBool);
    check.same_device("mask", rows_used, "sites", sites);
  }
  if (capacity) check.between("capacity", *capacity, 1, kMostRows);
  const BackbonePlan plan(check, features, spatial_shape, batch_size, weights, biases, layers);
  const Grid last = grid_of(plan.levels[plan.values.back().level].shape, 1);
  const c10::SymDimVector shape{batch_size, plan.values.back().channels * last.size[0],
                                last.size[1], last.size[2]};
  check.result_fits("spatial_shape", spatial_shape, shape, weights[0].element_size(),
                    features.device());
  at::Tensor dense = allocate_map(shape, weights[0].scalar_type(), features);
  if (features.is_meta()) return dense;

  const Backbone backbone{check, plan, features, weights, biases};
  const auto run = [&](int64_t room) {
    return backbone.run({check, sites, grid_of(grid_shape, batch_size), rows_used}, room, dense);
  };
  int64_t room = capacity.value_or(min(kRoom * sites.size(0), kMostRows));
  if (features.is_cuda() && DeferredChecks::are_collected()) {
    run(room).defer();
  } else if (!may_synchronize(features.device())) {
    run(capacity.value_or(kMostRows)).defer();  // Nobody could run it again.
  } else {
    for (; !run(room).wait(); room = min(kRoom * room, kMostRows)) {
      check.require(room < kMostRows, "sites", sites.sizes(), "lead to at most ", kMostRows,
                    " sites in each level");
    }
  }
  return dense;
}

}  // namespace
}  // namespace sparse_ops

at::Tensor _sparse_backbone(const at::Tensor& features, const at::Tensor& sites,
                            const std::optional<at::Tensor>& mask, at::IntArrayRef spatial_shape,
                            c10::SymInt batch_size, at::TensorList weights, at::TensorList biases,
                            at::IntArrayRef layers, std::optional<int64_t> capacity) {
  return call<_sparse_backbone>(features, sites, mask, spatial_shape, batch_size, weights, biases,
                                layers, capacity);
}

template <>
Implementation<_sparse_backbone> implementation() {
  return {.kernel = sparse_ops::backbone_kernel, .autograd = inference_only<_sparse_backbone>};
}

}  // namespace sceneops
