// Groups points by their coordinates, in one cooperative launch.

#include "ops/common/cuda/sort.cuh"
#include "ops/voxel/coordinate_keys.h"
#include "ops/voxel/cuda/launchers.h"

namespace sceneops::voxel_ops::cuda {
namespace {

struct GroupJob {
  GroupJob(const GroupingJob& grouping, int blocks, Carver& memory, int* count)
      : grouping(grouping),
        sort(memory, static_cast<int>(grouping.coors.rows), blocks),
        column_maxima(memory.take<uint64_t>(grouping.coors.columns)),
        block_marks(memory.take<int>(blocks)),
        count(count) {}

  GroupingJob grouping;
  SortMemory sort;
  uint64_t* column_maxima;
  int* block_marks;
  int* count;
};

// Of up to 32 columns. Each thread keeps to one, and then a warp finishes each.
template <class T>
__device__ __forceinline__ void find_maxima(const GroupJob& job, int64_t first_column,
                                            int columns) {
  __shared__ T found[kCooperativeThreads];
  const Matrix& coors = job.grouping.coors;
  const int rows_at_once = kCooperativeThreads / columns;
  const int first_row = threadIdx.x / columns;
  const int64_t column = first_column + threadIdx.x % columns;
  T largest = 0;
  walk(
      share_of(job.sort.points, blockIdx.x, gridDim.x), first_row, rows_at_once, T{0},
      [&](int point) { return coors.row<const T>(point)[column]; },
      [&](int, T value) { largest = greater(largest, value); });
  found[threadIdx.x] = largest;
  __syncthreads();
  if (warp_index() < columns) {
    largest = 0;
    for (int row = lane_index(); row < rows_at_once; row += kWarpSize) {
      largest = greater(largest, found[row * columns + warp_index()]);
    }
    for (int step = 1; step < kWarpSize; step *= 2) {
      largest = greater(largest, from_lane(largest, lane_index() ^ step));
    }
    auto* const maxima = reinterpret_cast<unsigned long long*>(job.column_maxima);
    if (lane_index() == 0) atomicMax(maxima + first_column + warp_index(), largest);
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads) group_kernel(const GroupJob job) {
  const GroupingJob& to = job.grouping;
  const int64_t columns = to.coors.columns;
  job.sort.clear_team_counts(0);
  for (int64_t i = thread_in_grid(); i < columns; i += threads_in_grid()) job.column_maxima[i] = 0;
  sync_grid();
  for (int64_t first = 0; first < columns; first += kWarps) {
    find_maxima<T>(job, first, static_cast<int>(lesser<int64_t>(columns - first, kWarps)));
  }
  sync_grid();

  const CoordinateKeys<T> keys{to.coors, job.column_maxima};
  const SortedPoints sorted(keys, job.sort, [&](int point) { to.point_to_voxel[point] = -1; });
  const MarkScan starts(
      sorted.size(), job.block_marks, [&](int position) { return sorted.entry(position); },
      [](Entry) {});
  for (int64_t i = sorted.size() + thread_in_grid(); i < job.sort.points; i += threads_in_grid()) {
    to.order[i] = -1;
  }
  sync_grid();

  const int voxels = starts.visit([&](int position, Entry entry, int starts_before) {
    to.order[position] = entry.point;
    to.point_to_voxel[entry.point] = entry.is_marked ? starts_before : starts_before - 1;
    if (entry.is_marked) to.offsets[starts_before] = position;
  });
  if (thread_in_grid() == 0) {
    to.offsets[voxels] = sorted.size();
    *job.count = voxels;
  }
  sync_grid();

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

cudaError_t launch_group(const Gpu& gpu, const GroupingJob& job, Carver& memory, int* count) {
  const int blocks = cooperative_blocks(gpu, job.coors.rows);
  const GroupJob with_memory(job, blocks, memory, count);
  if (memory.is_only_counting()) return cudaSuccess;
  return with_integer(job.coors.element_bytes, [&]<class T>(T) {
    return launch_cooperative(group_kernel<T>, gpu, blocks, kCooperativeThreads, with_memory);
  });
}

}  // namespace sceneops::voxel_ops::cuda
