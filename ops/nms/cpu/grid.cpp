#include "ops/nms/cpu/grid.h"

#include <algorithm>
#include <bit>

namespace sceneops::nms_ops::cpu {

Grid::Grid(const HullList& hulls, int most)
    : x_(axis_for(hulls, &Outline::x1, &Outline::x2)),
      y_(axis_for(hulls, &Outline::y1, &Outline::y2)),
      // Cells that share a bucket fill its pack, which is screened as fast as a single hull.
      mask_(std::bit_ceil<uint32_t>(min(most / kFanOut + 1, 1 << 24)) - 1),
      // The golden ratio spreads the rows of any region evenly over the buckets.
      stride_(static_cast<uint32_t>(0.618034 * mask_) | 1),
      most_packs_(min(most / 3 + 64, 1 << 25)),
      first_packs_(mask_ + 1, kNoPack),
      free_slots_(mask_ + 1) {
  hulls_.reserve(2 * int64_t{most});
  for (int slot = 0; slot < hulls.size() && !is_overgrown(); ++slot) {
    insert(hulls[slot], cells_of(hulls[slot]));
  }
}

Grid::Axis Grid::axis_for(const HullList& hulls, float Outline::*low, float Outline::*high) {
  constexpr int kSamples = 32;
  float starts[kSamples];
  float lengths[kSamples];
  for (int i = 0; i < kSamples; ++i) {
    const Outline core = core_of(hulls[i * hulls.size() / kSamples]);
    starts[i] = core.*low;
    lengths[i] = core.*high - core.*low;
  }
  // Ranks, unlike means, are not moved by outliers. Most cores should touch one cell or two.
  float* const start = starts + kSamples / 2;
  float* const length = lengths + 3 * kSamples / 4;
  std::nth_element(starts, start, starts + kSamples);
  std::nth_element(lengths, length, lengths + kSamples);
  return {*start, 1 / std::clamp(3 * *length, 0x1p-100F, 0x1p100F)};
}

void Grid::extend(uint32_t bucket) {
  const int pack = hulls_.pack_count();
  const int end = free_slots_[bucket];
  (end == 0 ? first_packs_[bucket] : next_packs_[end / kFanOut - 1]) = pack;
  next_packs_.push_back(kNoPack);
  hulls_.add_pack();
  free_slots_[bucket] = pack * kFanOut;
}

}  // namespace sceneops::nms_ops::cpu
