// The neighbour family's schemas and dispatch entries. Saved models leave default arguments out, so
// a default here is part of the file format.

#include "ops/chamfer/chamfer.h"

#include <torch/library.h>

#include "ops/chamfer/autograd.h"
#include "ops/chamfer/operators.h"
#include "registration/autocast.h"

namespace sceneops::chamfer_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  m.impl("chamfer", &Operators<kDevice>::chamfer);
  m.impl("knn", &Operators<kDevice>::knn);
  m.impl("_knn_backward", &Operators<kDevice>::knn_backward);
}

// A network's half-precision points may then meet float32 ones.
template <c10::DeviceType kDevice>
struct Autocast {
  using Lengths = const std::optional<at::Tensor>&;

  static ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y, Lengths x_lengths,
                               Lengths y_lengths, int64_t norm) {
    const Autocaster<kDevice> cast;
    return sceneops::chamfer(cast.to_float32(x), cast.to_float32(y), x_lengths, y_lengths, norm);
  }

  static TensorPair knn(const at::Tensor& query, const at::Tensor& points, int64_t k,
                        Lengths query_lengths, Lengths point_lengths, int64_t norm) {
    const Autocaster<kDevice> cast;
    return sceneops::knn(cast.to_float32(query), cast.to_float32(points), k, query_lengths,
                         point_lengths, norm);
  }

  static void register_in(torch::Library& m) {
    m.impl("chamfer", &chamfer);
    m.impl("knn", &knn);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  m.def(
      "chamfer(Tensor x, Tensor y, Tensor? x_lengths=None, Tensor? y_lengths=None, int norm=2) "
      "-> (Tensor dist1, Tensor dist2, Tensor idx1, Tensor idx2)",
      tags);
  m.def(
      "knn(Tensor query, Tensor points, int k, Tensor? query_lengths=None, "
      "Tensor? point_lengths=None, int norm=2) -> (Tensor dist, Tensor idx)",
      tags);
  m.def(
      "_knn_backward(Tensor grad, Tensor query, Tensor points, Tensor idx, int norm) "
      "-> (Tensor, Tensor)",
      tags);
}

TORCH_LIBRARY_IMPL(sceneops, CPU, m) {
  register_device<c10::DeviceType::CPU>(m);
}

#ifdef SCENEOPS_WITH_CUDA
TORCH_LIBRARY_IMPL(sceneops, CUDA, m) {
  register_device<c10::DeviceType::CUDA>(m);
}
#endif

TORCH_LIBRARY_IMPL(sceneops, Meta, m) {
  register_device<c10::DeviceType::Meta>(m);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  m.impl("chamfer", &autograd::chamfer);
  m.impl("knn", &autograd::knn);
  m.impl("_knn_backward", &autograd::knn_backward);
}

TORCH_LIBRARY_IMPL(sceneops, AutocastCPU, m) {
  Autocast<c10::DeviceType::CPU>::register_in(m);
}

TORCH_LIBRARY_IMPL(sceneops, AutocastCUDA, m) {
  Autocast<c10::DeviceType::CUDA>::register_in(m);
}

}  // namespace sceneops::chamfer_ops
