// Random positions in live blocks. On Meta, placing stops once the result has its shape.

#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {

template <c10::DeviceType kDevice>
at::Tensor place_samples(Part picks, Part fractions, Part slots, Part keys, Part live, Part meta,
                         int64_t grid_dim, double cell_size, at::ArrayRef<double> origin) {
  const Grid grid("grid_uniform_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_places(grid, picks, fractions);
  at::Tensor positions = at::empty_symint(fractions.sym_sizes(), fractions.options());
  if constexpr (kDevice != c10::DeviceType::Meta) {
    const Volume volume = grid.volume();
    if (picks.size(0) == 0) return positions;
    const at::Tensor inputs[] = {live.cumsum(0, at::kInt), picks.contiguous(),
                                 fractions.contiguous()};
    const at::Tensor fault = at::zeros({}, keys.options().dtype(at::kInt));
    Kernels<kDevice>::place_samples(
        keys.device(), {volume, address<int>(inputs[0]), address<int64_t>(inputs[1]),
                        address<void>(inputs[2]), fractions.scalar_type() == at::kDouble,
                        picks.size(0), address<void>(positions), address<int>(fault)});
    const int found = may_synchronize(keys.device()) ? fault.item().toInt() : PlaceJob::kNone;
    require_float32_reach(grid.check, found != PlaceJob::kBeyondFloat32);
    TORCH_CHECK_VALUE(found != PlaceJob::kNoBlocks,
                      "sceneops::grid_uniform_sample: the grid has no blocks to sample");
  }
  return positions;
}

// Torch's own operators draw the numbers, so seeds, compilers and CUDA graphs treat them as usual.
inline at::Tensor uniform_sample(c10::SymInt num_samples, Part slots, Part keys, Part live,
                                 Part meta, int64_t grid_dim, at::ScalarType dtype,
                                 double cell_size, at::ArrayRef<double> origin) {
  const ArgumentChecker check("grid_uniform_sample");
  check.require(is_at_least(num_samples, 0), "num_samples", num_samples, "not be negative");
  check_position_dtype(check, dtype);
  check.result_fits("num_samples", num_samples, {num_samples, kAxes},
                    static_cast<int64_t>(c10::elementSize(dtype)), keys.device());
  const at::Tensor picks =
      at::randint_symint(int64_t{1} << 62, {num_samples}, keys.options().dtype(at::kLong));
  const at::Tensor fractions = at::rand_symint({num_samples, kAxes}, keys.options().dtype(dtype));
  return _grid_place_samples(picks, fractions, slots, keys, live, meta, grid_dim, cell_size,
                             origin);
}

}  // namespace sceneops::grid_ops::reconstruction
