#include "ops/common/cpu/parallel.h"
#include "ops/sparse/cpu/pooling.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {

void run_step(Cpu /*cpu*/, Rows rows, int64_t columns, const Step& step) {
  const auto run = [&]<class RowStep>(const RowStep& chosen) {
    balanced_ranges(rows.size(), /*item_cost=*/8 + 4 * columns, [&](int64_t begin, int64_t end) {
      if constexpr (requires { typename RowStep::Value; }) {
        for_simd_level(
            [&](auto level) { cpu::pool_rows<decltype(level)::value>(chosen, begin, end); });
      } else {
        const RowStep own = chosen;  // No store can change a copy, so it stays in registers.
        for (int64_t row = begin; row < end; ++row) own(row, 0, columns);
      }
    });
  };
  std::visit(run, step);
}

}  // namespace sceneops::sparse_ops
