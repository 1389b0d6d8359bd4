// The IoUs of rotated boxes: of aligned pairs, or as a whole matrix.

#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/cuda/prefilter.cuh"
#include "ops/nms/kernels.h"
#include "ops/nms/rotated_box.h"

namespace sceneops::nms_ops {
namespace cuda {
namespace {

constexpr int kThreads = 128;

template <class T>
struct BoxRows {
  const T* rows;
  int64_t count;
  int64_t iou_stride;

  __device__ RotatedBox<T> operator[](int64_t index) const {
    return RotatedBox<T>::from_row(rows + index * RotatedBox<T>::kColumns);
  }
};

template <class T>
struct AlignedIou {
  BoxRows<T> first;
  BoxRows<T> second;
  T* ious;

  __device__ void operator()(int64_t i) const { ious[i] = first[i].iou(second[i]); }
};

// A thread holds one box, and tests it against 32 at a time that its block shares.
template <class T>
struct MatrixParams {
  BoxRows<T> held;
  BoxRows<T> shared;
  bool is_first_held;
  T* ious;
};

template <class T>
__global__ void __launch_bounds__(kThreads) all_ious_kernel(const MatrixParams<T> params) {
  __shared__ RotatedBox<T> others[kWarpSize];
  __shared__ Aabb aabbs[kWarpSize];
  const int64_t index = thread_in_grid();
  const RotatedBox<T> box = params.held[min(index, params.held.count - 1)];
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
    T* ious = params.ious + index * params.held.iou_stride + first * params.shared.iou_stride;
    unsigned touching = 0;
    for (int i = 0; i < count; ++i) {
      touching |= exceeds(overlap(aabb, aabbs[i]), 0, 0) ? 1U << i : 0;
      ious[i * params.shared.iou_stride] = 0;
    }
    while (touching != 0) {
      const int i = take_bit(touching);
      const RotatedBox<T> other = others[i];
      const RotatedBox<T> box1 = params.is_first_held ? box : other;
      const RotatedBox<T> box2 = params.is_first_held ? other : box;
      ious[i * params.shared.iou_stride] = box1.iou(box2);
    }
  }
}

template <class T>
void launch_ious(const Gpu& gpu, const IouParams& params) {
  const BoxRows<T> first{params.boxes1.row<T>(0), params.boxes1.rows, params.boxes2.rows};
  const BoxRows<T> second{params.boxes2.row<T>(0), params.boxes2.rows, 1};
  auto* ious = static_cast<T*>(params.ious);
  if (params.is_aligned) {
    return for_each_item<kThreads>(gpu, first.count, AlignedIou<T>{first, second, ious});
  }
  // Lanes lie along a row, for coalesced stores, unless rows are too short to fill a warp.
  const MatrixParams<T> matrix = second.count < min<int64_t>(first.count, kWarpSize)
                                     ? MatrixParams<T>{first, second, true, ious}
                                     : MatrixParams<T>{second, first, false, ious};
  constexpr int64_t kMaxGridRows = 65535;
  const dim3 blocks(ceil_div(matrix.held.count, kThreads),
                    min(ceil_div(matrix.shared.count, kWarpSize), kMaxGridRows));
  launch(all_ious_kernel<T>, gpu, blocks, kThreads, 0, matrix);
}

}  // namespace
}  // namespace cuda

void rotated_ious(const Gpu& gpu, const IouParams& params) {
  dispatch_float(params.boxes1.element_bytes,
                 [&]<class T>(T) { cuda::launch_ious<T>(gpu, params); });
}

}  // namespace sceneops::nms_ops
