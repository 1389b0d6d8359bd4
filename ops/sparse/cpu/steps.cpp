#include "ops/common/cpu/parallel.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {

void run_step(Cpu cpu, int64_t rows, int64_t columns, const Step& step) {
  const auto run = [&](const auto& chosen) {
    for_each_item(cpu, rows, /*item_cost=*/8 + 4 * columns,
                  [=](int64_t row) { chosen(row, 0, columns); });
  };
  std::visit(run, step);
}

}  // namespace sceneops::sparse_ops
