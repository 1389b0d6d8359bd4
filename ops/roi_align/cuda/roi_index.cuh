// Finds the rois that reach a rectangle of pixels.

#pragma once

#include <climits>

#include "ops/common/cuda/scan.cuh"
#include "ops/roi_align/sampling.h"

namespace sceneops::roi_align_ops {

// A rectangle of pixels, with the images stacked one below the other. Ends are exclusive.
struct alignas(16) Footprint {
  int top;
  int bottom;
  int left;
  int right;

  static __device__ __forceinline__ Footprint none() { return {INT_MAX, 0, INT_MAX, 0}; }

  static __device__ __forceinline__ Footprint of(int64_t image, int height, Span rows,
                                                 Span columns) {
    const int above = static_cast<int>(image) * height;
    return {above + rows.begin, above + rows.end, columns.begin, columns.end};
  }

  // By value, so that it is loaded in one piece.
  __device__ __forceinline__ bool meets(Footprint other) const {
    return max(top, other.top) < min(bottom, other.bottom) &&
           max(left, other.left) < min(right, other.right);
  }
};

__device__ __forceinline__ Footprint bounds_of_warp(Footprint bounds) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    const auto partner = [&](int value) { return __shfl_xor_sync(kFullMask, value, distance); };
    bounds = {min(bounds.top, partner(bounds.top)), max(bounds.bottom, partner(bounds.bottom)),
              min(bounds.left, partner(bounds.left)), max(bounds.right, partner(bounds.right))};
  }
  return bounds;
}

// One search covers 32 groups of 32 rois.
constexpr int kSearchedRois = kWarpSize * kWarpSize;

// In shared memory.
struct FoundRois {
  unsigned members[kWarpSize];
  uint16_t numbers[kSearchedRois];  // Rising, and counted from the first roi of the search.
};

// The bounds of a group rule out at once the rois of other images.
template <class W>
struct RoiIndex {
  int64_t groups;
  Footprint* footprints;  // (groups, 32)
  Footprint* bounds;      // (groups)
  Axis<W>* axes;          // (rois, 2): rows, then columns.

  RoiIndex(Workspace& workspace, int64_t rois)
      : groups(ceil_div(rois, kWarpSize)),
        footprints(workspace.take<Footprint>(groups * kWarpSize)),
        bounds(workspace.take<Footprint>(groups)),
        axes(workspace.take<Axis<W>>(2 * rois)) {}

  // The lanes of a warp enter the rois of one group.
  __device__ __forceinline__ void enter(const Pooling& pooling, const W* rois,
                                        int64_t number) const {
    Footprint footprint = Footprint::none();
    if (number < pooling.rois) {
      const Roi<W> roi = read_roi(pooling, rois, number);
      axes[2 * number] = roi.rows;
      axes[2 * number + 1] = roi.columns;
      const Span rows = reach(roi.rows, pooling.pooled_height, pooling.height);
      const Span columns = reach(roi.columns, pooling.pooled_width, pooling.width);
      if (rows.size() > 0 && columns.size() > 0) {
        footprint = Footprint::of(roi.image, pooling.height, rows, columns);
      }
    }
    footprints[number] = footprint;
    footprint = bounds_of_warp(footprint);
    if (lane_index() == 0) bounds[number / kWarpSize] = footprint;
  }

  // The whole block lists the rois from `first` on that meet the rectangle. Returns their count.
  template <int kWarps>
  __device__ __forceinline__ int search(Footprint rectangle, int64_t first,
                                        FoundRois& found) const {
    constexpr int kWarpGroups = kWarpSize / kWarps;
    const int64_t own_group = first / kWarpSize + lane_index();
    const unsigned near = ballot(own_group < groups && rectangle.meets(bounds[own_group]));
    if (near == 0) return 0;

    bool meets[kWarpGroups];
#pragma unroll
    for (int i = 0; i < kWarpGroups; ++i) {
      meets[i] = has_bit(near, i * kWarps + warp_index()) &&
                 rectangle.meets(footprints[first + i * kWarps * kWarpSize + threadIdx.x]);
    }
#pragma unroll
    for (int i = 0; i < kWarpGroups; ++i) {
      const unsigned members = ballot(meets[i]);
      if (lane_index() == 0) found.members[i * kWarps + warp_index()] = members;
    }
    __syncthreads();  // Also the end of all use of the last list.
    const unsigned members = found.members[lane_index()];
    const int end = warp_inclusive_sum(__popc(members));
#pragma unroll
    for (int i = 0; i < kWarpGroups; ++i) {
      const int group = i * kWarps + warp_index();
      const int place = shuffle(end - __popc(members), group) + lanes_before(ballot(meets[i]));
      if (meets[i]) found.numbers[place] = static_cast<uint16_t>(group * kWarpSize + lane_index());
    }
    __syncthreads();
    return shuffle(end, kWarpSize - 1);
  }
};

}  // namespace sceneops::roi_align_ops
