#pragma once

#include <vector>

#include "ops/sparse/host.h"

namespace sceneops::sparse_ops {

// The checked layers of _sparse_backbone, and the sites and maps that they share. Value 0 is the
// input, and value i + 1 the result of layer i.
struct BackbonePlan {
  // The sites of the input, or of a strided layer's result.
  struct Level {
    c10::SymDimVector shape;
    // The most sites along each axis that can stem from one site of the input.
    int64_t spread[kAxes] = {1, 1, 1};
  };

  struct Map {
    size_t from;  // Levels. They are the same in a submanifold layer.
    size_t to;
    Window window;
    size_t last_reader = 0;
  };

  struct Value {
    size_t level;
    c10::SymInt channels;
    size_t last_reader = 0;
  };

  struct Layer {
    size_t map;
    int64_t input;
    int64_t residual;  // Or kAbsent.
    bool relu;
  };

  BackbonePlan(const ArgumentChecker& check, const at::Tensor& features,
               at::IntArrayRef spatial_shape, const c10::SymInt& batch_size, at::TensorList weights,
               at::TensorList biases, at::IntArrayRef table);

  // Each comes in the order of its first use.
  std::vector<Level> levels;
  std::vector<Map> maps;
  std::vector<Value> values;
  std::vector<Layer> layers;

 private:
  size_t map_for(size_t from, const Window& window, const StridedLayer* strided);
};

}  // namespace sceneops::sparse_ops
