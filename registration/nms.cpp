// The NMS family's schemas and dispatch entries. Saved models leave default arguments out, so a
// default here is part of the file format.

#include "ops/nms/nms.h"

#include <torch/library.h>

#include "ops/nms/autograd.h"
#include "ops/nms/degrees.h"
#include "ops/nms/operators.h"
#include "registration/autocast.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::nms_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  using Device = Operators<kDevice>;
  m.impl("nms_padded", &Device::nms_padded);
  m.impl("box_iou_rotated", &Device::box_iou_rotated);
  // Only Python can give a fake tensor a size that depends on data.
  if constexpr (kDevice != c10::DeviceType::Meta) {
    m.impl("nms", &Device::nms);
    m.impl("batched_nms", &Device::batched_nms);
    m.impl("nms_rotated", &Device::nms_rotated);
  }
}

// The operators that return only indices widen their inputs anyway.
template <c10::DeviceType kDevice>
struct Autocast {
  static Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                               double iou_threshold, c10::SymInt max_output,
                               std::optional<double> score_threshold, bool class_agnostic) {
    const Autocaster<kDevice> cast;
    return sceneops::nms_padded(cast.to_float32(boxes), cast.to_float32(scores), iou_threshold,
                                max_output, score_threshold, class_agnostic);
  }

  static at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                    bool aligned) {
    const Autocaster<kDevice> cast;
    return sceneops::box_iou_rotated(cast.to_float32(boxes1), cast.to_float32(boxes2), aligned);
  }
};

template <c10::DeviceType kDevice>
void register_autocast(torch::Library& m) {
  m.impl("nms_padded", &Autocast<kDevice>::nms_padded);
  m.impl("box_iou_rotated", &Autocast<kDevice>::box_iou_rotated);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def(
      "nms_padded(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, "
      "float? score_threshold=None, bool class_agnostic=False) "
      "-> (Tensor boxes, Tensor scores, Tensor labels, Tensor indices, Tensor count)",
      kCompilable);
  m.def("box_iou_rotated(Tensor boxes1, Tensor boxes2, bool aligned=False) -> Tensor", kCompilable);
  m.def("_box_iou_degrees(Tensor boxes1, Tensor boxes2) -> Tensor", &box_iou_degrees);
  // Lets the fake kernels in Python share the one check.
  m.def("_check_nms(str name, Tensor boxes, Tensor scores, Tensor? idxs) -> ()", &check_nms);

  m.set_python_module("sceneops._nms");
  m.def("nms(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor", kSizedByData);
  m.def("batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
        kSizedByData);
  m.def(
      "nms_rotated(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs=None) -> Tensor",
      kSizedByData);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  // Indices have no derivative, so these need not pass through autograd at all.
  skip_autograd(m, {"nms", "batched_nms", "nms_rotated"});
  m.impl("box_iou_rotated", &autograd::box_iou_rotated);
  m.impl("nms_padded", &autograd::nms_padded);
}

SCENEOPS_REGISTER_DEVICES(register_device)
SCENEOPS_REGISTER_AUTOCAST(register_autocast)

}  // namespace sceneops::nms_ops
