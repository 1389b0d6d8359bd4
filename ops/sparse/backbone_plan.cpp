#include "ops/sparse/backbone_plan.h"

#include <cstring>

namespace sceneops::sparse_ops {

BackbonePlan::BackbonePlan(const ArgumentChecker& check, const at::Tensor& features,
                           at::IntArrayRef spatial_shape, const c10::SymInt& batch_size,
                           at::TensorList weights, at::TensorList biases, at::IntArrayRef table)
    : levels{{{spatial_shape.begin(), spatial_shape.end()}}}, values{{0, features.sym_size(1)}} {
  constexpr size_t kFlags = 4;
  const size_t axes = spatial_shape.size();
  const size_t width = kFlags + 3 * axes;
  check.require(!weights.empty(), "weights", "none", "hold a tensor for each layer");
  check.require(biases.size() == weights.size(), "biases", biases.size(), "hold ", weights.size(),
                " tensors, like weights");
  check.require(table.size() == width * weights.size(), "layers", table.size(), "hold ", width,
                " values for each of ", weights.size(), " layers");
  check.floating("weights", weights[0]);
  check.same_device("weights", weights[0], "features", features);

  for (size_t index = 0; index < weights.size(); ++index) {
    const at::IntArrayRef row = table.slice(index * width, width);
    const auto option = [&](size_t which) { return row.slice(kFlags + which * axes, axes); };
    Layer layer{0, row[1], row[2], row[3] != 0};
    check.between("a layer's input", layer.input, 0, std::ssize(values) - 1);
    check.between("a layer's residual", layer.residual, kAbsent, std::ssize(values) - 1);
    const size_t from = values[layer.input].level;

    const at::Tensor& weight = weights[index];
    check.require(weight.dim() == std::ssize(spatial_shape) + 2, "weights", weight.sym_sizes(),
                  "have the layout (out_channels, *kernel_size, in_channels)");
    at::DimVector kernel_size;
    for (const c10::SymInt& size : weight.sym_sizes().slice(1, axes)) {
      kernel_size.push_back(size.guard_int(__FILE__, __LINE__));
    }
    if (row[0] != 0) {
      layer.map = map_for(from, submanifold_window(check, axes, kernel_size, option(2)), nullptr);
    } else {
      const StridedLayer strided = strided_layer(check, levels[from].shape, batch_size, kernel_size,
                                                 option(0), option(1), option(2));
      layer.map = map_for(from, strided.window, &strided);
    }
    check_weight(check, weight, maps[layer.map].window.taps(), values[layer.input].channels);
    check.same_dtype_and_device("weights", weight, "the first", weights[0]);
    check.shape("biases", biases[index], {weight.sym_size(0)}, "a row of their layer's result");
    check.same_dtype_and_device("biases", biases[index], "weights", weight);

    const Value result{maps[layer.map].to, weight.sym_size(0), index + 1};
    if (layer.residual != kAbsent) {
      Value& added = values[layer.residual];
      check.require(added.level == result.level && are_equal(added.channels, result.channels),
                    "a layer's residual", c10::str("value ", layer.residual, " for layer ", index),
                    "have the sites and the channels of its result");
      added.last_reader = index;
    }
    values[layer.input].last_reader = maps[layer.map].last_reader = index;
    values.push_back(result);
    layers.push_back(layer);
  }
}

size_t BackbonePlan::map_for(size_t from, const Window& window, const StridedLayer* strided) {
  const auto found = std::ranges::find_if(maps, [&](const Map& map) {
    return map.from == from && (map.to != from) == (strided != nullptr) &&
           std::memcmp(&map.window, &window, sizeof(window)) == 0;
  });
  if (found != maps.end()) return found - maps.begin();
  maps.push_back({from, strided == nullptr ? from : levels.size(), window});
  if (strided != nullptr) {
    Level level{strided->result_shape};
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t span = (window.size[axis] - 1) * window.dilation[axis];
      level.spread[axis] = (levels[from].spread[axis] - 1 + span) / window.stride[axis] + 1;
      level.spread[axis] = min(level.spread[axis], kMostRows);
    }
    levels.push_back(level);
  }
  return maps.size() - 1;
}

}  // namespace sceneops::sparse_ops
