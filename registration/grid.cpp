// The grid family's schemas and dispatch entries. Saved models leave default arguments out, so a
// default here is part of the file format. Positions are always widened, so autocast has no entry.

#include "ops/grid/grid.h"

#include <torch/library.h>

#include "ops/grid/autograd.h"
#include "ops/grid/composed.h"
#include "ops/grid/operators.h"
#include "ops/grid/stored_geometry.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::grid_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  m.impl("_grid_locate", &Operators<kDevice>::locate);
  m.impl("_grid_interpolate", &Operators<kDevice>::interpolate);
  m.impl("grid_cell_to_world", &composed::cell_to_world);
  m.impl("_grid_blend", &Operators<kDevice>::blend);
  // Only Python can give a fake tensor a size that depends on data.
  if constexpr (kDevice != c10::DeviceType::Meta) m.impl("grid_blocks", &composed::blocks);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def(
      "grid_query(Tensor x, Tensor slots, Tensor keys, Tensor meta, int grid_dim) "
      "-> (Tensor grid_indices, Tensor cell_indices, Tensor offsets, Tensor masks)",
      &composed::query, kCompilable);
  m.def(
      "grid_interpolate(Tensor embeddings, Tensor x, Tensor slots, Tensor keys, Tensor meta, "
      R"(int grid_dim, str interpolation="smooth_step", float cell_size=1.0, float[] origin=[], )"
      "bool mask_all_corners=False, Tensor? geometry=None) -> (Tensor features, Tensor masks)",
      &composed::interpolate, kCompilable);
  m.def(
      "_grid_locate(Tensor x, Tensor slots, Tensor keys, Tensor meta, int grid_dim) "
      "-> (Tensor, Tensor, Tensor)",
      kCompilable);
  m.def(
      "_grid_interpolate(Tensor embeddings, Tensor x, Tensor slots, Tensor keys, Tensor meta, "
      "int grid_dim, str interpolation, float cell_size, float[] origin, bool mask_all_corners, "
      "bool[2] keep) -> (Tensor, Tensor, Tensor, Tensor)",
      kCompilable);
  m.def(
      "_grid_blend(Tensor field, Tensor x, Tensor blocks, Tensor grad, Tensor? direction, "
      "Tensor? slopes, "
      "int grid_dim, str interpolation, float cell_size, float[] origin, bool[3] output_mask) "
      "-> (Tensor, Tensor, Tensor)",
      kCompilable);
  // As having side effects, or TorchScript would delete the call.
  m.def(
      torch::schema("_check_stored_geometry(Tensor stored, float cell_size, float[] origin) -> ()",
                    c10::AliasAnalysisKind::CONSERVATIVE),
      &check_stored_geometry);
  m.def(
      "grid_cell_to_world(Tensor cells, ScalarType dtype, float cell_size=1.0, float[] origin=[]) "
      "-> Tensor",
      kSynchronizing);
  // Lets the fake kernel in Python share the check.
  m.def(
      "_check_grid_blocks(Tensor points, int grid_dim, ScalarType dtype, int dilation, "
      "float cell_size, float[] origin, int extent, int[3] extents=[], int max_blocks=0) -> ()",
      &check_grid_blocks);

  m.set_python_module("sceneops._grid_fakes");
  m.def(
      "grid_blocks(Tensor points, int grid_dim, ScalarType dtype, int dilation=1, "
      "bool bidirectional=False, float cell_size=1.0, float[] origin=[], int extent=0, "
      "int[3] extents=[], int max_blocks=0) -> Tensor",
      kSizedByData);
}

SCENEOPS_REGISTER_DEVICES(register_device)

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  skip_autograd(m, {"grid_blocks", "grid_cell_to_world", "_grid_locate"});
  m.impl("_grid_interpolate", &autograd::interpolate);
  m.impl("_grid_blend", &autograd::blend);
}

}  // namespace sceneops::grid_ops
