// Voxelization in one cooperative launch. A stable sort by cell puts each voxel's points in order.
// Counting the voxels' first points along the input then numbers them as they first appear.

#include "ops/common/cuda/sort.cuh"
#include "ops/common/divider.h"
#include "ops/voxel/cuda/launchers.h"

namespace sceneops::voxel_ops::cuda {
namespace {

constexpr int kLocateThreads = 256;

struct LocateJob {
  Clouds clouds;
  Cell* cells;
};

template <class T>
__global__ void __launch_bounds__(kLocateThreads) locate_kernel(const LocateJob job) {
  if (const int64_t point = thread_in_grid(); point < job.clouds.points.rows) {
    job.cells[point] = job.clouds.grid.as<T>().cell_of(job.clouds.points.row<const T>(point));
  }
}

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
struct AssignJob {
  AssignJob(const Clouds& clouds, const Assignment& assignment, int blocks, Carver& memory)
      : keys(clouds),
        to(assignment),
        sort(memory, static_cast<int>(clouds.points.rows), blocks),
        is_first(memory.take<bool>(sort.points)),
        firsts_before(memory.take<int>(sort.points + 1)),
        starts(memory.take<int>(sort.points + 1)),
        block_starts(memory.take<int>(blocks)),
        block_firsts(memory.take<int>(blocks)) {}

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
    return static_cast<int>(lesser<int64_t>(before[keys.clouds.length] - *before, to.max_voxels));
  }

  // The point is the slot-th of the cell whose first point is `first`.
  __device__ __forceinline__ void assign(int point, int slot, int first, int cell_points) const {
    const int cloud = keys.length.divide(first);
    const int voxel = firsts_before[first] - firsts_before[cloud * keys.clouds.length];
    const bool is_kept = voxel < to.max_voxels;
    const int64_t row = cloud * to.max_voxels + voxel;
    if (is_kept && slot == 0) {
      to.coors[row] = keys.row(point).cell;
      to.num_points[row] = lesser(cell_points, to.max_points);
    }
    to.point_to_voxel[point] = is_kept ? voxel : -1;
    if (is_kept && slot < to.max_points) to.places[point] = row * to.max_points + slot;
  }

  __device__ __forceinline__ void finish_clouds() const {
    const int clouds = keys.last.cloud + 1;
    for (int64_t cloud = thread_in_grid(); cloud < clouds; cloud += threads_in_grid()) {
      to.counts[cloud] = voxels_in(cloud);
    }
    if (!to.fills_spare_rows) return;
    for (int64_t row = thread_in_grid(); row < clouds * to.max_voxels; row += threads_in_grid()) {
      if (row % to.max_voxels < voxels_in(row / to.max_voxels)) continue;
      to.coors[row] = {-1, -1, -1};
      to.num_points[row] = 0;
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads) assign_kernel(const AssignJob<T> job) {
  const int points = job.sort.points;
  job.sort.clear_team_counts(0);
  for (int64_t point = thread_in_grid(); point < points; point += threads_in_grid()) {
    job.is_first[point] = false;
    job.to.places[point] = -1;
  }
  sync_grid();

  const SortedPoints sorted(job.keys, job.sort,
                            [&](int point) { job.to.point_to_voxel[point] = -1; });
  const MarkScan starts(
      sorted.size(), job.block_starts, [&](int position) { return sorted.entry(position); },
      [&](Entry entry) {
        if (entry.is_marked) job.is_first[entry.point] = true;
      });
  sync_grid();

  const int cells = starts.visit([&](int position, Entry entry, int starts_before) {
    if (entry.is_marked) job.starts[starts_before] = position;
  });
  const MarkScan firsts(
      points, job.block_firsts,
      [&](int point) {
        return Entry{point, job.is_first[point]};
      },
      [](Entry) {});
  if (thread_in_grid() == 0) {
    job.starts[cells] = sorted.size();
    job.firsts_before[points] = cells;
  }
  sync_grid();

  firsts.visit([&](int point, Entry, int before) { job.firsts_before[point] = before; });
  sync_grid();

  job.finish_clouds();
  starts.visit([&](int position, Entry entry, int starts_before) {
    const int cell = entry.is_marked ? starts_before : starts_before - 1;
    const int start = job.starts[cell];
    job.assign(entry.point, position - start, sorted.point(start), job.starts[cell + 1] - start);
  });
}

}  // namespace

cudaError_t launch_locate(const Gpu& gpu, const Clouds& clouds, Cell* cells) {
  return with_real(clouds.points.element_bytes, [&]<class T>(T) {
    return launch(locate_kernel<T>, gpu, ceil_div(clouds.points.rows, kLocateThreads),
                  kLocateThreads, 0, LocateJob{clouds, cells});
  });
}

cudaError_t launch_assign(const Gpu& gpu, const Clouds& clouds, const Assignment& assignment,
                          Carver& memory) {
  const int blocks = cooperative_blocks(gpu, clouds.points.rows);
  return with_real(clouds.points.element_bytes, [&]<class T>(T) {
    const AssignJob<T> job(clouds, assignment, blocks, memory);
    if (memory.is_only_counting()) return cudaSuccess;
    return launch_cooperative(assign_kernel<T>, gpu, blocks, kCooperativeThreads, job);
  });
}

}  // namespace sceneops::voxel_ops::cuda
