#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/detection/centers_kernels.h"

namespace sceneops::detection_ops {
namespace {

constexpr int kCircleThreads = 512;

template <class Unit>
struct CopyPatchUnit : PatchParams {
  __device__ void operator()(int64_t pixel, int64_t unit) const {
    const auto* const source = reinterpret_cast<const Unit*>(source_of(pixel));
    auto* const target = reinterpret_cast<Unit*>(static_cast<char*>(patches) + pixel * pixel_bytes);
    target[unit] = source ? source[unit] : Unit{};
  }
};

template <class T>
struct SumBranch : BranchSum<T> {
  __device__ void operator()(int64_t item) const {
    const OpMath<T> sum = warp_sum(this->part(item, lane_index(), kWarpSize));
    if (lane_index() == 0) static_cast<OpMath<T>*>(this->values)[item] = sum;
  }
};

template <class Entry>
struct BestOfBlock {
  static __device__ Entry best_of_warp(Entry entry) {
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
      const Entry other = shuffle(entry, lane_index() ^ step);
      if (other.precedes(entry)) entry = other;
    }
    return entry;
  }

  __device__ Entry operator()(Entry entry) const {
    constexpr int kWarps = kCircleThreads / kWarpSize;
    __shared__ Entry bests[kWarps];
    entry = best_of_warp(entry);
    __syncthreads();  // The round before has been read.
    if (lane_index() == 0) bests[warp_index()] = entry;
    __syncthreads();
    return best_of_warp(bests[lane_index() % kWarps]);
  }
};

// A block takes a list. Each score is read and written by one thread alone.
template <class T>
__global__ void __launch_bounds__(kCircleThreads) circles_kernel(const CircleNms<T> nms) {
  for (int64_t list = blockIdx.x; list < nms.lists(); list += gridDim.x) {
    nms.suppress(list, threadIdx.x, kCircleThreads, BestOfBlock<typename CircleNms<T>::Entry>());
  }
}

}  // namespace

void copy_patches(const Gpu& gpu, const PatchParams& params) {
  const auto copy = [&]<class Unit>(Unit) {
    for_each_in_rows(gpu, params.patch_pixels(), params.pixel_bytes / sizeof(Unit),
                     CopyPatchUnit<Unit>{params});
  };
  if (access_bytes(params.pixel_bytes, {params.features, params.patches}) == sizeof(uint4)) {
    copy(uint4{});
  } else {
    copy(uint16_t{});
  }
}

void sum_branches(const Gpu& gpu, const BranchParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item_by_warp(gpu, params.rows() * params.value_count, SumBranch<T>{{params}});
  });
}

void suppress_circles(const Gpu& gpu, const CircleParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    launch(circles_kernel<T>, gpu, blocks_for(params.lists(), 1), kCircleThreads, 0,
           CircleNms<T>{params});
  });
}

// There are few rows, so small blocks spread them over more multiprocessors.

void decode_centers(const Gpu& gpu, const DecodeCentersParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item<kWarpSize>(gpu, params.rows(), DecodeCenter<T>{params});
  });
}

void list_centers(const Gpu& gpu, const ListCentersParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item<kWarpSize>(gpu, params.lists() * params.most, ListCenter<T>{params});
  });
}

}  // namespace sceneops::detection_ops
