#include "ops/correlation/cuda/plan.h"

#include <algorithm>

#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {
namespace {

int even_share(int count, int most) {
  return ceil_div(count, ceil_div(count, most));
}

Plan base(const PlanRequest& r, bool mma, int wq, int hq, int th) {
  const Stencil& s = r.stencil;
  Plan p{};
  p.spacing = 1;
  for (int k = 2; k <= (mma ? 4 : 2); ++k) {
    if (s.horizontal.step % k == 0) p.spacing = k;
  }
  p.tile_width = round_up(even_share(ceil_div(s.width, s.horizontal.step / p.spacing), 32), wq);
  p.tile_height = round_up(even_share(ceil_div(s.height, s.vertical.step), th), hq);
  p.shift_rows = even_share(s.vertical.count, 9);
  p.chunks = 1;
  p.groups = 1;
  p.buffers = 2;
  return p;
}

}  // namespace

Plan plan_fma_forward(const PlanRequest& r) {
  Plan p = base(r, false, 4, 2, 6);
  p.channels = 8;
  p.buffers = 3;
  if (r.stencil.images * r.stencil.pixels() < 16000 && r.stencil.shifts() < 100) {
    p.tile_height = 2;
    p.groups = 3;
    p.channels = 24;
    p.buffers = 2;
  }
  return p;
}

Plan plan_fma_backward(const PlanRequest& r) {
  Plan p = base(r, false, 4, 2, 16);
  p.channels = r.scalar == Scalar::kFloat64 ? 8 : 16;
  return p;
}

Plan plan_mma_forward(const PlanRequest& r) {
  Plan p = base(r, true, 8, 2, 4);
  p.channels = 32;
  return p;
}

Plan plan_mma_backward(const PlanRequest& r) {
  Plan p = base(r, true, 8, 4, 8);
  p.channels = 32;
  return p;
}

}  // namespace sceneops::correlation_ops
