// Turns random numbers into positions in live blocks, on both devices.

#pragma once

#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops::reconstruction {

struct PlaceJob {
  enum Fault : int { kNone, kNoBlocks, kBeyondFloat32 };

  Volume volume;
  const int* ranks;  // The inclusive running count of live blocks.
  const int64_t* picks;
  const void* fractions;
  bool is_double;
  int64_t count;
  void* positions;
  int* fault;  // It starts as kNone. A sample that has one is NaN.

  template <class Real>
  SCENEOPS_INLINE void run(int64_t sample) const {
    const int blocks = ranks[volume.table.capacity - 1];
    const auto rank = static_cast<int>(static_cast<uint64_t>(picks[sample]) % max(blocks, 1));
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
    const Fault own_fault = blocks == 0                                          ? kNoBlocks
                            : is_double || volume.is_within_float32_reach(place) ? kNone
                                                                                 : kBeyondFloat32;
    if (own_fault != kNone) *fault = own_fault;
    const Real* const fraction = static_cast<const Real*>(fractions) + sample * kAxes;
    const auto position_at = [&](int axis, double part) {
      return static_cast<Real>(
          own_fault == kNone ? volume.in_world(place, axis, part * volume.side()) : NAN);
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
