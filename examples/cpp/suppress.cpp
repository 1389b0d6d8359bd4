// Calls an operator directly: of three boxes, the first lies inside the better second one.

#include <ATen/ops/tensor.h>

#include <iostream>

#include "ops/nms/nms.h"

int main() {
  const at::Tensor boxes = at::tensor({0, 0, 4, 4, 0, 0, 4, 5, 8, 8, 9, 9}).view({3, 4});
  const at::Tensor scores = at::tensor({0.5F, 0.9F, 0.7F});
  const at::Tensor kept = sceneops::nms(boxes.to(at::kFloat), scores, 0.5);
  std::cout << "kept " << at::IntArrayRef(kept.const_data_ptr<int64_t>(), kept.numel()) << '\n';
}
