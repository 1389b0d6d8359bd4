// The neighbour family's schemas and dispatch entries. Saved models leave default arguments out, so
// a default here is part of the file format.

#include "ops/chamfer/chamfer.h"

#include <torch/library.h>

#include "ops/chamfer/autograd.h"
#include "ops/chamfer/operators.h"
#include "registration/autocast.h"
#include "registration/devices.h"
#include "registration/schemas.h"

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

  static TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
                        Lengths query_lengths, Lengths point_lengths, int64_t norm) {
    const Autocaster<kDevice> cast;
    return sceneops::knn(cast.to_float32(query), cast.to_float32(points), k, query_lengths,
                         point_lengths, norm);
  }
};

template <c10::DeviceType kDevice>
void register_autocast(torch::Library& m) {
  m.impl("chamfer", &Autocast<kDevice>::chamfer);
  m.impl("knn", &Autocast<kDevice>::knn);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def(
      "chamfer(Tensor x, Tensor y, Tensor? x_lengths=None, Tensor? y_lengths=None, int norm=2) "
      "-> (Tensor dist1, Tensor dist2, Tensor idx1, Tensor idx2)",
      kCompilable);
  m.def(
      "knn(Tensor query, Tensor points, SymInt k, Tensor? query_lengths=None, "
      "Tensor? point_lengths=None, int norm=2) -> (Tensor dist, Tensor idx)",
      kCompilable);
  m.def(
      "_knn_backward(Tensor grad, Tensor query, Tensor points, Tensor idx, int norm) "
      "-> (Tensor, Tensor)",
      kCompilable);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  m.impl("chamfer", &autograd::chamfer);
  m.impl("knn", &autograd::knn);
  m.impl("_knn_backward", &autograd::knn_backward);
}

SCENEOPS_REGISTER_DEVICES(register_device)
SCENEOPS_REGISTER_AUTOCAST(register_autocast)

}  // namespace sceneops::chamfer_ops
