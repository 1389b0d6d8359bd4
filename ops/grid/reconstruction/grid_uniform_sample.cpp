// grid_uniform_sample. Torch's own operators draw the numbers, so seeds, compilers and CUDA graphs
// treat them as usual; _grid_place_samples turns them into positions.

#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

at::Tensor uniform_sample_composite(c10::SymInt num_samples, const at::Tensor& slots,
                                    const at::Tensor& keys, const at::Tensor& live,
                                    const at::Tensor& meta, int64_t grid_dim, at::ScalarType dtype,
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

at::Tensor place_samples_kernel(const at::Tensor& picks, const at::Tensor& fractions,
                                const at::Tensor& slots, const at::Tensor& keys,
                                const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                                double cell_size, at::ArrayRef<double> origin) {
  const Grid grid("grid_uniform_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
  const ArgumentChecker& check = grid.check;
  const at::ScalarType type = fractions.scalar_type();
  check.require(picks.dim() == 1, "picks", picks.sym_sizes(), "have shape (N,)");
  check.dtype("picks", picks, at::kLong);
  check.shape("fractions", fractions, {picks.sym_size(0), kAxes}, "a position for each pick");
  check.require_dtype(type == at::kFloat || type == at::kDouble, "fractions", fractions,
                      "have dtype float32 or float64");
  grid.check_device("picks", picks);
  grid.check_device("fractions", fractions);

  at::Tensor positions = allocate(fractions.sym_sizes(), type, fractions);
  if (fractions.is_meta()) return positions;
  const Volume volume = grid.volume();
  if (picks.size(0) == 0) return positions;

  const at::Tensor inputs[] = {live.cumsum(0, at::kInt), picks.contiguous(),
                               fractions.contiguous()};
  const at::Tensor status = at::zeros({}, keys.options().dtype(at::kInt));
  const PlaceSamplesParams params{volume,
                                  address<int>(inputs[0]),
                                  address<int64_t>(inputs[1]),
                                  address<void>(inputs[2]),
                                  dtype_of(fractions),
                                  picks.size(0),
                                  address<void>(positions),
                                  address<int>(status)};
  on_device(keys.device(), [&](auto device) { place_samples(device, params); });
  if (!may_synchronize(keys.device())) return positions;
  const int reported = status.item().toInt();
  require_float32_reach(check, reported != PlaceSamplesParams::kBeyondFloat32);
  TORCH_CHECK_VALUE(reported != PlaceSamplesParams::kNoBlocks,
                    "sceneops::grid_uniform_sample: the grid has no blocks to sample");
  return positions;
}

}  // namespace
}  // namespace grid_ops

at::Tensor grid_uniform_sample(c10::SymInt num_samples, const at::Tensor& slots,
                               const at::Tensor& keys, const at::Tensor& live,
                               const at::Tensor& meta, int64_t grid_dim, at::ScalarType dtype,
                               double cell_size, at::ArrayRef<double> origin) {
  return call<grid_uniform_sample>(std::move(num_samples), slots, keys, live, meta, grid_dim, dtype,
                                   cell_size, origin);
}

template <>
Implementation<grid_uniform_sample> implementation() {
  return {.composite_implicit = grid_ops::uniform_sample_composite};
}

at::Tensor _grid_place_samples(const at::Tensor& picks, const at::Tensor& fractions,
                               const at::Tensor& slots, const at::Tensor& keys,
                               const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                               double cell_size, at::ArrayRef<double> origin) {
  return call<_grid_place_samples>(picks, fractions, slots, keys, live, meta, grid_dim, cell_size,
                                   origin);
}

template <>
Implementation<_grid_place_samples> implementation() {
  return {.kernel = grid_ops::place_samples_kernel, .skips_autograd = true};
}

}  // namespace sceneops
