// What the host files of centers.h share.

#pragma once

#include "ops/detection/centers_kernels.h"
#include "ops/detection/host.h"

namespace sceneops::detection_ops {

// `maps` starts with the batch, and ends with the height and the width.
inline void check_picks(const ArgumentChecker& check, const at::Tensor& picks,
                        const c10::SymInt& classes, std::string_view name, const at::Tensor& maps) {
  check_values(check, name, {maps.sym_size(0), classes, maps.sym_size(-2), maps.sym_size(-1)});
  check.require(picks.dim() == 3 && are_equal(picks.sym_size(0), maps.sym_size(0)) &&
                    is_at_most(picks.sym_size(2), kMaxValues),
                "picks", picks.sym_sizes(), "have shape (", maps.sym_size(0),
                ", T, K), with K at most ", kMaxValues);
  check.dtype("picks", picks, at::kLong);
  check.same_device("picks", picks, name, maps);
}

// For contiguous picks.
inline Picks picks_of(const at::Tensor& picks, int64_t classes, const at::Tensor& maps) {
  return {.picks = address<int64_t>(picks),
          .images = picks.size(0),
          .tasks = picks.size(1),
          .length = picks.size(2),
          .classes = static_cast<int>(classes),
          .height = static_cast<int>(maps.size(-2)),
          .width = static_cast<int>(maps.size(-1))};
}

}  // namespace sceneops::detection_ops
