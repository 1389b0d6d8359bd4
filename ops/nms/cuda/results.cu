// The kernels that write floating-point results: padded detections, and the IoUs of rotated boxes.

#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/cuda/screen.cuh"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads) detections_kernel(const DetectionRows rows) {
  for (int64_t row = thread_in_grid(); row < rows.layout.images * rows.max_output;
       row += threads_in_grid()) {
    rows.write(row / rows.max_output, static_cast<int>(row % rows.max_output));
  }
}

template <class T>
struct BoxRows {
  const T* rows;
  int64_t count;
  int64_t iou_stride;

  __device__ RotatedBox<T> operator[](int64_t index) const {
    return RotatedBox<T>::from_row(rows + index * RotatedBox<T>::kColumns);
  }
};

// A thread holds one box, and meets 32 boxes that its block shares.
template <class T>
struct IouJob {
  BoxRows<T> held;
  BoxRows<T> shared;
  bool is_first_held;
  T* ious;
};

template <class T>
__global__ void __launch_bounds__(kThreads) aligned_ious_kernel(const IouJob<T> job) {
  for (int64_t i = thread_in_grid(); i < job.held.count; i += threads_in_grid()) {
    job.ious[i] = job.held[i].iou(job.shared[i]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) all_ious_kernel(const IouJob<T> job) {
  __shared__ RotatedBox<T> others[kWarpSize];
  __shared__ Outline outlines[kWarpSize];
  const int64_t index = thread_in_grid();
  const RotatedBox<T> box = job.held[min(index, job.held.count - 1)];
  const Outline outline = box.outline();
  for (int64_t first = blockIdx.y * kWarpSize; first < job.shared.count;
       first += gridDim.y * kWarpSize) {
    const int count = static_cast<int>(min<int64_t>(job.shared.count - first, kWarpSize));
    __syncthreads();
    if (const int i = threadIdx.x; i < count) {
      others[i] = job.shared[first + i];
      outlines[i] = others[i].outline();
    }
    __syncthreads();
    if (index >= job.held.count) continue;

    // The few pairs that touch come afterwards, so that lanes work on them together.
    T* ious = job.ious + index * job.held.iou_stride + first * job.shared.iou_stride;
    unsigned touching = 0;
    for (int i = 0; i < count; ++i) {
      touching |= exceeds(overlap(outline, outlines[i]), 0, 0) ? 1U << i : 0;
      ious[i * job.shared.iou_stride] = 0;
    }
    while (touching != 0) {
      const int i = take_bit(touching);
      const RotatedBox<T> other = others[i];
      const RotatedBox<T> box1 = job.is_first_held ? box : other;
      const RotatedBox<T> box2 = job.is_first_held ? other : box;
      ious[i * job.shared.iou_stride] = box1.iou(box2);
    }
  }
}

}  // namespace

cudaError_t write_detections(const Gpu& gpu, const DetectionRows& rows) {
  return launch(detections_kernel, gpu, blocks_for(rows.layout.images * rows.max_output, kThreads),
                kThreads, 0, rows);
}

cudaError_t write_rotated_ious(const Gpu& gpu, const IouProblem& problem) {
  return dispatch_float(problem.boxes1.element_bytes, [&]<class T>(T) {
    const BoxRows<T> first{problem.boxes1.as<T>(), problem.count1, problem.count2};
    const BoxRows<T> second{static_cast<const T*>(problem.boxes2), problem.count2, 1};
    auto* ious = static_cast<T*>(problem.ious);
    if (problem.is_aligned) {
      return launch(aligned_ious_kernel<T>, gpu, blocks_for(first.count, kThreads), kThreads, 0,
                    IouJob<T>{first, second, true, ious});
    }
    // Lanes along a row write together, unless rows are too short to occupy a warp.
    const IouJob<T> job = second.count < min<int64_t>(first.count, kWarpSize)
                              ? IouJob<T>{first, second, true, ious}
                              : IouJob<T>{second, first, false, ious};
    constexpr int64_t kMostGridRows = 65535;
    const dim3 blocks(ceil_div(job.held.count, kThreads),
                      min(ceil_div(job.shared.count, kWarpSize), kMostGridRows));
    return launch(all_ious_kernel<T>, gpu, blocks, kThreads, 0, job);
  });
}

}  // namespace sceneops::nms_ops::cuda
