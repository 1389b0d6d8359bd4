// Turns random numbers into positions in live blocks, on both devices.

#pragma once

#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops::reconstruction {

struct PlaceJob {
  Volume volume;
  const int* ranks;  // The inclusive running count of live blocks.
  const int64_t* picks;
  const void* fractions;
  bool is_double;
  int64_t count;
  void* positions;

  template <class Real>
  SCENEOPS_INLINE void run(int64_t sample) const {
    const int blocks = ranks[volume.table.capacity - 1];
    const auto rank = static_cast<int>(static_cast<uint64_t>(picks[sample]) % greater(blocks, 1));
    int index = 0;
    for (int last = volume.table.capacity - 1; index < last;) {
      const int middle = index + (last - index) / 2;
      if (ranks[middle] > rank) {
        last = middle;
      } else {
        index = middle + 1;
      }
    }
    const BlockPlace place = volume.place_of(index);
    const Real* const fraction = static_cast<const Real*>(fractions) + sample * kAxes;
    const auto position_at = [&](int axis, double part) {
      return static_cast<Real>(blocks > 0 ? volume.in_world(place, axis, part * volume.side())
                                          : NAN);
    };
    Real position[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) position[axis] = position_at(axis, fraction[axis]);
    // A few in a million round into the next block.
    const BlockPlace rounded = BlockPlace::holding(volume, position);
    for (int axis = 0; axis < kAxes; ++axis) {
      static_cast<Real*>(positions)[sample * kAxes + axis] =
          rounded.block[axis] == place.block[axis] ? position[axis] : position_at(axis, 0.5);
    }
  }
};

}  // namespace sceneops::grid_ops::reconstruction
