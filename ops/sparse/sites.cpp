// The checks and the sorted index of a set of sites.

#include <tuple>

#include "ops/common/torch/deferred_checks.h"
#include "ops/sparse/host.h"

namespace sceneops::sparse_ops {

void check_grid(const ArgumentChecker& check, std::string_view name,
                c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size) {
  auto cells = max<int64_t>(batch_size.maybe_as_int().value_or(1), 1);
  for (const c10::SymInt& size : spatial_shape) {
    check.require(is_at_least(size, 1) && is_at_most(size, INT32_MAX), name, spatial_shape,
                  "have sizes between 1 and ", INT32_MAX);
    check.require(!__builtin_mul_overflow(cells, size.maybe_as_int().value_or(1), &cells), name,
                  spatial_shape, "have fewer than 2^63 cells in a batch of ", batch_size);
  }
}

void check_sites(const ArgumentChecker& check, const at::Tensor& sites,
                 c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size) {
  const int64_t axes = std::ssize(spatial_shape);
  check.require(axes == 2 || axes == 3, "spatial_shape", spatial_shape, "have 2 or 3 sizes");
  check.require(sites.dim() == 2 && are_equal(sites.sym_size(1), 1 + axes), "sites",
                sites.sym_sizes(), "have shape (N, ", 1 + axes, ") as batch, ",
                axes == 3 ? "z, y, x" : "y, x");
  check.dtype("sites", sites, at::kInt);
  check_row_count(check, "sites", sites);
  check.require(is_at_least(batch_size, 0) && is_at_most(batch_size, INT32_MAX), "batch_size",
                batch_size, "lie between 0 and ", INT32_MAX);
  check_grid(check, "spatial_shape", spatial_shape, batch_size);
}

Grid grid_of(c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size) {
  Grid grid{static_cast<int>(spatial_shape.size()), batch_size.expect_int(), {1, 1, 1}};
  for (int axis = 0; axis < grid.axes; ++axis) {
    grid.size[kAxes - grid.axes + axis] = spatial_shape[axis].expect_int();
  }
  return grid;
}

SortedSites::SortedSites(const ArgumentChecker& check, const at::Tensor& sites, const Grid& grid)
    : grid_(grid), keys_(allocate({sites.size(0)}, at::kLong, sites)) {
  const int64_t count = sites.size(0);
  run_step(sites, count, 1, WriteKey{grid, address<int>(sites), address<int64_t>(keys_)});
  if (sites.is_cpu()) {
    rows_ = allocate({count}, at::kLong, sites);
    sort_keys(Cpu(), address<int64_t>(keys_), address<int64_t>(rows_), count);
  } else {
    std::tie(keys_, rows_) = keys_.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  }

  const at::Tensor passed = allocate({count}, at::kBool, sites);
  run_step(sites, count, 1, CheckKey{address<int64_t>(keys_), address<bool>(passed)});
  if (!may_synchronize(sites.device())) {
    DeferredChecks::defer(passed);
    return;
  }
  if (passed.all().item<bool>()) return;

  const auto place = passed.to(at::kByte).argmin().item<int64_t>();
  const auto row = rows_[place].item<int64_t>();
  const at::Tensor values = sites[row].to(at::kCPU, at::kLong);
  const at::IntArrayRef site(address<int64_t>(values), values.numel());
  check.require(keys_[place].item<int64_t>() != kNoKey, "sites", c10::str(site, " in row ", row),
                "lie within batch_size ", grid.batch_size, " and spatial_shape ",
                at::IntArrayRef(grid.size).slice(kAxes - grid.axes));
  check.require(
      false, "sites",
      c10::str(site, " repeated in rows ", rows_[place - 1].item<int64_t>(), " and ", row),
      "be distinct");
}

}  // namespace sceneops::sparse_ops
