// Groups points by their coordinates. Unless they are many, that is one cooperative launch.

#include <vector>

#include "ops/common/cuda/radix_sort.cuh"
#include "ops/voxel/coordinate_keys.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace {

struct GroupKernelParams {
  GroupKernelParams(const GroupParams& grouping, int blocks, Workspace& workspace, int* count)
      : grouping(grouping),
        sort(workspace, static_cast<int>(grouping.coors.rows), blocks, grouping.point_to_voxel),
        column_maxima(workspace.take<uint64_t>(grouping.coors.columns)),
        block_flags(workspace.take<int>(blocks)),
        count(count) {}

  GroupParams grouping;
  SortMemory sort;
  uint64_t* column_maxima;
  int* block_flags;
  int* count;
};

// Of up to 32 columns. Each thread keeps to one, and then a warp finishes each.
template <class T>
__device__ __forceinline__ void find_maxima(const GroupKernelParams& params, int64_t first_column,
                                            int columns) {
  __shared__ T found[kCooperativeThreads];
  const Matrix& coors = params.grouping.coors;
  const int rows_at_once = kCooperativeThreads / columns;
  const int first_row = threadIdx.x / columns;
  const int64_t column = first_column + threadIdx.x % columns;
  T largest = 0;
  strided_loop(
      share_of(params.sort.points, blockIdx.x, gridDim.x), first_row, rows_at_once, T{0},
      [&](int point) { return coors.row<const T>(point)[column]; },
      [&](int, T value) { largest = max(largest, value); });
  found[threadIdx.x] = largest;
  __syncthreads();
  if (warp_index() < columns) {
    largest = 0;
    for (int row = lane_index(); row < rows_at_once; row += kWarpSize) {
      largest = max(largest, found[row * columns + warp_index()]);
    }
    for (int step = 1; step < kWarpSize; step *= 2) {
      largest = max(largest, shuffle(largest, lane_index() ^ step));
    }
    auto* const maxima = reinterpret_cast<unsigned long long*>(params.column_maxima);
    if (lane_index() == 0) atomicMax(maxima + first_column + warp_index(), largest);
  }
  __syncthreads();
}

// The largest value in each column, which decides how many bits the keys have.
template <class T>
__device__ __forceinline__ void find_all_maxima(const GroupKernelParams& params) {
  const int64_t columns = params.grouping.coors.columns;
  for (int64_t i = thread_in_grid(); i < columns; i += threads_in_grid()) {
    params.column_maxima[i] = 0;
  }
  grid_sync();
  for (int64_t first = 0; first < columns; first += kCooperativeWarps) {
    find_maxima<T>(params, first,
                   static_cast<int>(min<int64_t>(columns - first, kCooperativeWarps)));
  }
}

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads)
    maxima_kernel(const GroupKernelParams params) {
  find_all_maxima<T>(params);
}

// CUB needs the number of key bits on the host, so this takes one more synchronisation.
template <class T>
void presort_coordinates(const Gpu& gpu, int blocks, GroupKernelParams& params) {
  const Matrix& coors = params.grouping.coors;
  launch_cooperative(maxima_kernel<T>, gpu, blocks, kCooperativeThreads, params);
  std::vector<uint64_t> maxima(coors.columns);
  check(cudaMemcpyAsync(maxima.data(), params.column_maxima, maxima.size() * sizeof(uint64_t),
                        cudaMemcpyDeviceToHost, gpu.stream));
  synchronize(gpu);
  presort<CoordinateKeys<T>>(gpu, {coors, params.column_maxima}, {coors, maxima.data()},
                             params.sort);
}

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads)
    group_kernel(const GroupKernelParams params) {
  const GroupParams& to = params.grouping;
  const int64_t columns = to.coors.columns;
  if (!params.sort.is_for_cub) {
    params.sort.clear_team_counts(0);
    find_all_maxima<T>(params);
    grid_sync();
  }

  const CoordinateKeys<T> keys{to.coors, params.column_maxima};
  const SortedPoints sorted(keys, params.sort);
  const FlagScan starts(
      sorted.size(), params.block_flags, [&](int position) { return sorted.entry(position); },
      [](Entry) {});
  for (int64_t i = sorted.size() + thread_in_grid(); i < params.sort.points;
       i += threads_in_grid()) {
    to.order[i] = -1;
  }
  grid_sync();

  const int voxels = starts.visit([&](int position, Entry entry, int starts_before) {
    to.order[position] = entry.point;
    to.point_to_voxel[entry.point] = entry.is_flagged ? starts_before : starts_before - 1;
    if (entry.is_flagged) to.offsets[starts_before] = position;
  });
  if (thread_in_grid() == 0) {
    to.offsets[voxels] = sorted.size();
    *params.count = voxels;
  }
  grid_sync();

  for (int64_t voxel = thread_in_grid(); voxel < voxels; voxel += threads_in_grid()) {
    const auto start = static_cast<int>(to.offsets[voxel]);
    const auto end = static_cast<int>(to.offsets[voxel + 1]);
    const T* __restrict__ source = to.coors.row<const T>(sorted.point(start));
    T* __restrict__ target = static_cast<T*>(to.voxel_coors) + voxel * columns;
    to.num_points[voxel] = end - start;
    for (int64_t column = 0; column < columns; ++column) target[column] = source[column];
  }
}

}  // namespace

int group(const Gpu& gpu, const GroupParams& params) {
  const int blocks = cooperative_blocks(gpu, params.coors.rows);
  const PinnedBuffer<int> count(gpu);
  int* const count_on_device = count.on_device();
  with_workspace([&](Workspace& workspace) {
    GroupKernelParams kernel_params(params, blocks, workspace, count_on_device);
    if (workspace.is_sizing()) return;
    dispatch_int(params.coors.element_bytes, [&]<class T>(T) {
      if (kernel_params.sort.is_for_cub) presort_coordinates<T>(gpu, blocks, kernel_params);
      launch_cooperative(group_kernel<T>, gpu, blocks, kCooperativeThreads, kernel_params);
    });
  });
  return count.wait();
}

}  // namespace sceneops::voxel_ops
