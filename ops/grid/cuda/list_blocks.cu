#include "ops/grid/cuda/list_blocks.cuh"

namespace sceneops::grid_ops {

int list_blocks(const Gpu& gpu, const PointBoxes& boxes, const BlockList& list) {
  return listing::run(gpu, boxes, list);
}

}  // namespace sceneops::grid_ops
