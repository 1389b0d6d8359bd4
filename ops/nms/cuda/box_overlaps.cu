// The overlaps of rotated and 3-D boxes: of aligned pairs, or as a whole matrix.

#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/cuboid.h"
#include "ops/nms/cuda/prefilter.cuh"

namespace sceneops::nms_ops {
namespace cuda {
namespace {

constexpr int kThreads = 128;

template <class Of>
struct BoxRows {
  const typename Of::Value* rows;
  int64_t count;
  int64_t iou_stride;

  __device__ typename Of::Box operator[](int64_t index) const {
    return Of::Box::from_row(rows + index * Of::Box::kColumns);
  }
};

template <class Of>
struct AlignedIou {
  BoxRows<Of> first;
  BoxRows<Of> second;
  typename Of::Value* ious;

  __device__ void operator()(int64_t i) const { ious[i] = Of::of(first[i], second[i]); }
};

// A thread holds one box, and tests it against 32 at a time that its block shares.
template <class Of>
struct MatrixParams {
  BoxRows<Of> held;
  BoxRows<Of> shared;
  bool is_first_held;
  typename Of::Value* ious;
};

template <class Of>
__global__ void __launch_bounds__(kThreads) all_ious_kernel(const MatrixParams<Of> params) {
  __shared__ typename Of::Box others[kWarpSize];
  __shared__ Aabb aabbs[kWarpSize];
  const int64_t index = thread_in_grid();
  const typename Of::Box box = params.held[min(index, params.held.count - 1)];
  const Aabb aabb = box.aabb();
  for (int64_t first = blockIdx.y * kWarpSize; first < params.shared.count;
       first += gridDim.y * kWarpSize) {
    const int count = static_cast<int>(min<int64_t>(params.shared.count - first, kWarpSize));
    __syncthreads();
    if (const int i = threadIdx.x; i < count) {
      others[i] = params.shared[first + i];
      aabbs[i] = others[i].aabb();
    }
    __syncthreads();
    if (index >= params.held.count) continue;

    // The few pairs that touch are computed in a second loop, where the lanes diverge less.
    auto* ious = params.ious + index * params.held.iou_stride + first * params.shared.iou_stride;
    unsigned touching = 0;
    for (int i = 0; i < count; ++i) {
      touching |= exceeds(overlap(aabb, aabbs[i]), 0, 0) ? 1U << i : 0;
      ious[i * params.shared.iou_stride] = 0;
    }
    while (touching != 0) {
      const int i = take_bit(touching);
      const typename Of::Box other = others[i];
      const typename Of::Box box1 = params.is_first_held ? box : other;
      const typename Of::Box box2 = params.is_first_held ? other : box;
      ious[i * params.shared.iou_stride] = Of::of(box1, box2);
    }
  }
}

template <class Of>
void launch_ious(const Gpu& gpu, const IouParams& params) {
  using T = typename Of::Value;
  const BoxRows<Of> first{params.boxes1.row<T>(0), params.boxes1.rows, params.boxes2.rows};
  const BoxRows<Of> second{params.boxes2.row<T>(0), params.boxes2.rows, 1};
  auto* ious = static_cast<T*>(params.ious);
  if (params.is_aligned) {
    return for_each_item<kThreads>(gpu, first.count, AlignedIou<Of>{first, second, ious});
  }
  // Lanes lie along a row, for coalesced stores, unless rows are too short to fill a warp.
  const MatrixParams<Of> matrix = second.count < min<int64_t>(first.count, kWarpSize)
                                      ? MatrixParams<Of>{first, second, true, ious}
                                      : MatrixParams<Of>{second, first, false, ious};
  constexpr int64_t kMaxGridRows = 65535;
  const dim3 blocks(ceil_div(matrix.held.count, kThreads),
                    min(ceil_div(matrix.shared.count, kWarpSize), kMaxGridRows));
  launch(all_ious_kernel<Of>, gpu, blocks, kThreads, 0, matrix);
}

}  // namespace
}  // namespace cuda

void rotated_ious(const Gpu& gpu, const IouParams& params) {
  dispatch_measure(params, [&]<class Of>(Of) { cuda::launch_ious<Of>(gpu, params); });
}

}  // namespace sceneops::nms_ops
