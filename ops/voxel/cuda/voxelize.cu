// Voxelization in one cooperative launch. A stable sort by cell puts each voxel's points in order.
// Counting the voxels' first points along the input then numbers them as they first appear.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/radix_sort.cuh"
#include "ops/common/divider.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace {

template <class T>
struct FindCell : CellParams {
  __device__ __forceinline__ void operator()(int64_t point) const {
    cells[point] = clouds.grid.as<T>().cell_of(clouds.points.row<const T>(point));
  }
};

// The columns are cloud, z, y and x.
template <class T>
struct CellKeys {
  struct Row {
    int cloud;
    Cell cell;

    SCENEOPS_INLINE bool is_valid() const { return cell.z >= 0; }

    SCENEOPS_INLINE uint64_t operator[](int64_t column) const {
      return static_cast<unsigned>(column == 0   ? cloud
                                   : column == 1 ? cell.z
                                   : column == 2 ? cell.y
                                                 : cell.x);
    }
  };

  explicit CellKeys(const Clouds& clouds)
      : clouds(clouds),
        length(clouds.length),
        last{clouds.count() - 1, {last_along(2), last_along(1), last_along(0)}} {}

  int last_along(int axis) const { return static_cast<int>(clouds.grid.as<T>().cells[axis]) - 1; }

  SCENEOPS_INLINE int64_t columns() const { return 1 + kAxes; }
  SCENEOPS_INLINE uint64_t largest(int64_t column) const { return last[column]; }

  SCENEOPS_INLINE Row row(int point) const {
    return {length.divide(point), clouds.grid.as<T>().cell_of(clouds.points.row<const T>(point))};
  }

  Clouds clouds;
  Divider length;
  Row last;
};

template <class T>
struct AssignKernelParams {
  AssignKernelParams(const Clouds& clouds, const Assignment& assignment, int blocks,
                     Workspace& workspace)
      : keys(clouds),
        to(assignment),
        sort(workspace, static_cast<int>(clouds.points.rows), blocks, to.point_to_voxel),
        is_first(workspace.take<bool>(sort.points)),
        firsts_before(workspace.take<int>(sort.points + 1)),
        starts(workspace.take<int>(sort.points + 1)),
        block_starts(workspace.take<int>(blocks)),
        block_firsts(workspace.take<int>(blocks)) {}

  CellKeys<T> keys;
  Assignment to;
  SortMemory sort;
  bool* is_first;  // Whether a point is the first of its cell.
  int* firsts_before;
  int* starts;  // Where each cell's points start, in the sorted order.
  int* block_starts;
  int* block_firsts;

  __device__ __forceinline__ int voxels_in(int64_t cloud) const {
    const int* const before = firsts_before + cloud * keys.clouds.length;
    return static_cast<int>(min<int64_t>(before[keys.clouds.length] - *before, to.max_voxels));
  }

  // The point is the slot-th of the cell whose first point is `first`.
  __device__ __forceinline__ void assign(int point, int slot, int first, int cell_points) const {
    const int cloud = keys.length.divide(first);
    const int voxel = firsts_before[first] - firsts_before[cloud * keys.clouds.length];
    const bool is_kept = voxel < to.max_voxels;
    const int64_t row = cloud * to.max_voxels + voxel;
    if (is_kept && slot == 0) {
      to.coors[row] = keys.row(point).cell;
      to.num_points[row] = min(cell_points, to.max_points);
    }
    to.point_to_voxel[point] = is_kept ? voxel : -1;
    if (is_kept && slot < to.max_points) to.places[point] = row * to.max_points + slot;
  }

  __device__ __forceinline__ void finish_padded_clouds() const {
    const int clouds = keys.last.cloud + 1;
    for (int64_t cloud = thread_in_grid(); cloud < clouds; cloud += threads_in_grid()) {
      to.counts[cloud] = voxels_in(cloud);
    }
    for (int64_t row = thread_in_grid(); row < clouds * to.max_voxels; row += threads_in_grid()) {
      if (row % to.max_voxels < voxels_in(row / to.max_voxels)) continue;
      to.coors[row] = {-1, -1, -1};
      to.num_points[row] = 0;
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads)
    assign_kernel(const AssignKernelParams<T> params) {
  const int points = params.sort.points;
  params.sort.clear_team_counts(0);
  for (int64_t point = thread_in_grid(); point < points; point += threads_in_grid()) {
    params.is_first[point] = false;
    params.to.places[point] = -1;
  }
  grid_sync();

  const SortedPoints sorted(params.keys, params.sort);
  const FlagScan starts(
      sorted.size(), params.block_starts, [&](int position) { return sorted.entry(position); },
      [&](Entry entry) {
        if (entry.is_flagged) params.is_first[entry.point] = true;
      });
  grid_sync();

  const int cells = starts.visit([&](int position, Entry entry, int starts_before) {
    if (entry.is_flagged) params.starts[starts_before] = position;
  });
  // The host waits for one cloud's count, and queues the copy while the rest of this kernel runs.
  if (!params.to.fills_spare_rows && thread_in_grid() == 0) {
    *params.to.counts = static_cast<int>(min<int64_t>(cells, params.to.max_voxels));
  }
  const FlagScan firsts(
      points, params.block_firsts,
      [&](int point) {
        return Entry{point, params.is_first[point]};
      },
      [](Entry) {});
  if (thread_in_grid() == 0) {
    params.starts[cells] = sorted.size();
    params.firsts_before[points] = cells;
  }
  grid_sync();

  firsts.visit([&](int point, Entry, int before) { params.firsts_before[point] = before; });
  grid_sync();

  if (params.to.fills_spare_rows) params.finish_padded_clouds();
  starts.visit([&](int position, Entry entry, int starts_before) {
    const int cell = entry.is_flagged ? starts_before : starts_before - 1;
    const int start = params.starts[cell];
    params.assign(entry.point, position - start, sorted.point(start),
                  params.starts[cell + 1] - start);
  });
}

}  // namespace

void find_cells(const Gpu& gpu, const CellParams& params) {
  dispatch_float(params.clouds.points.element_bytes, [&]<class T>(T) {
    for_each_item(gpu, params.clouds.points.rows, FindCell<T>{params});
  });
}

void assign_voxels(const Gpu& gpu, const AssignParams& params) {
  const int blocks = cooperative_blocks(gpu, params.clouds.points.rows);
  dispatch_float(params.clouds.points.element_bytes, [&]<class T>(T) {
    with_workspace([&](Workspace& workspace) {
      AssignKernelParams<T> kernel_params(params.clouds, params.to, blocks, workspace);
      if (workspace.is_sizing()) return;
      const CellKeys<T>& keys = kernel_params.keys;
      if (kernel_params.sort.is_for_cub) presort(gpu, keys, keys, kernel_params.sort);
      launch_cooperative(assign_kernel<T>, gpu, blocks, kCooperativeThreads, kernel_params);
    });
  });
}

int assign_and_count(const Gpu& gpu, AssignParams params, const std::function<void()>& queue_more) {
  const PinnedBuffer<int> count(gpu, -1);
  params.to.counts = count.on_device();
  assign_voxels(gpu, params);
  queue_more();
  return count.poll();
}

}  // namespace sceneops::voxel_ops
