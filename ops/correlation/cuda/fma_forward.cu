// The forward stencil in float32 and float64.
//
// Shared-memory bandwidth, not arithmetic, limits this loop, so a thread keeps 72 sums in
// registers: two rows of four pixels, times a chunk of nine shifts. Its lower row takes the
// vertical shift before its upper row's, which makes both meet the same row of input2: 20 values
// read for 72 multiply-adds. The thread with the first shift wraps around, and gives its lower row
// the last.

#include "ops/correlation/cuda/forward.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kThreadRows = 2;

template <class T>
struct Job {
  TileGrid grid;
  ShiftGrid shifts;
  ChannelStream<T> stream;
  Finisher<T> finisher;
  Maps output;
  int patch_width;
  bool stores_runs;
  // The digits of a thread's index, lowest first. What remains is its group.
  Divider runs;
  Divider row_pairs;
  Divider chunks;
  Divider shift_rows;
  int groups;
};

template <class T, int kSpacing>
class Thread {
 public:
  __device__ __forceinline__ Thread(const Job<T>& job, const Tile& tile, const ShiftBlock& shifts)
      : job_(job), tile_(tile), shifts_(shifts), group_(threadIdx.x) {
    column_ = job.runs.take_digit(group_) * kRunPixels;
    row_ = job.row_pairs.take_digit(group_) * kThreadRows;
    chunk_ = job.chunks.take_digit(group_);
    u_ = job.shift_rows.take_digit(group_);
  }

  using Sums = T[kThreadRows][kSlots][kRunPixels];

  __device__ __forceinline__ void accumulate(Sums& sums) const {
    const ChannelStream<T>& stream = job_.stream;
    const int first_offset = stream.first.offset(group_, row_, column_);
    const int second_offset = stream.second.offset(group_, row_ + u_, window_column());
    const bool has_work = is_useful(0) || is_useful(1);
    const bool wraps = u_ == 0;
    stream.run(tile_, shifts_, [&](const T* first, const T* second, int count) {
      if (!has_work) return;
      first += first_offset;
      second += second_offset;
      const int lower_first = stream.first.offset(0, 1, 0);
      const int wrapped_second = stream.second.offset(0, job_.shift_rows.divisor(), 0);
      const int first_step = stream.first.offset(job_.groups, 0, 0);
      const int second_step = stream.second.offset(job_.groups, 0, 0);
#pragma unroll 2
      for (int channel = group_; channel < count; channel += job_.groups) {
        Window window;
        load_window(second, window);
        multiply(load_pack<kRunPixels>(first), window, sums[0]);
        if (wraps) load_window(second + wrapped_second, window);
        multiply(load_pack<kRunPixels>(first + lower_first), window, sums[1]);
        first += first_step;
        second += second_step;
      }
    });
  }

  __device__ __forceinline__ void store(Sums& sums) const {
    if (job_.groups > 1) return add_groups_and_store(sums);
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) finish(sums[r], r, 0);
  }

 private:
  static constexpr int kWindowRuns = 1 + kChunkSlots * kSpacing / kRunPixels;
  using Run = Pack<T, kRunPixels>;
  using Window = Run[kWindowRuns];

  __device__ __forceinline__ static void load_window(const T* source, Window& window) {
#pragma unroll
    for (int i = 0; i < kWindowRuns; ++i)
      window[i] = load_pack<kRunPixels>(source + i * kRunPixels);
  }

  __device__ __forceinline__ static void multiply(const Run& run, const Window& window,
                                                  T (&sums)[kSlots][kRunPixels]) {
#pragma unroll
    for (int x = 0; x < kRunPixels; ++x) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const int point = x + slot * kSpacing;
        sums[slot][x] = fma(run[x], window[point / kRunPixels][point % kRunPixels], sums[slot][x]);
      }
    }
  }

  __device__ __forceinline__ int window_column() const {
    return column_ + chunk_ * kChunkSlots * kSpacing;
  }

  // The vertical shift, within the block, of one of the thread's rows.
  __device__ __forceinline__ int shift_of(int r) const {
    return r == 0 ? u_ : (u_ == 0 ? job_.shift_rows.divisor() : u_) - 1;
  }

  __device__ __forceinline__ bool has_output(int r) const {
    return tile_.row + row_ + r < tile_.height && tile_.column + column_ < tile_.width &&
           shift_of(r) < shifts_.u_count;
  }

  __device__ __forceinline__ bool has_partner_row(int r) const {
    return is_inside(tile_.row + row_ + r + shifts_.row_offset + shift_of(r), tile_.height);
  }

  __device__ __forceinline__ bool is_useful(int r) const {
    return has_output(r) && has_partner_row(r);
  }

  // Each group has summed its own channels. They meet in shared memory, in a fixed order.
  __device__ __forceinline__ void add_groups_and_store(const Sums& sums) const {
    Run* const partial = dynamic_shared<Run>();
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kThreadRows * kSlots; ++k) {
      const T(&run)[kRunPixels] = sums[k / kSlots][k % kSlots];
      partial[k * blockDim.x + threadIdx.x] = {run[0], run[1], run[2], run[3]};
    }
    __syncthreads();
    const int group_size = job_.runs.divisor() * job_.row_pairs.divisor() * job_.chunks.divisor() *
                           job_.shift_rows.divisor();
#pragma unroll 1
    for (int k = group_; k < kThreadRows * kSlots; k += job_.groups) {
      const Run* term = partial + k * blockDim.x + threadIdx.x - group_ * group_size;
      T total[1][kRunPixels] = {};
#pragma unroll 4
      for (int group = 0; group < job_.groups; ++group, term += group_size) {
        const Run run = *term;
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) total[0][x] += run[x];
      }
      finish(total, k / kSlots, k % kSlots);
    }
  }

  // Writes consecutive slots of one of the thread's rows.
  template <int kCount>
  __device__ __forceinline__ void finish(T (&sums)[kCount][kRunPixels], int r,
                                         int first_slot) const {
    if (!has_output(r)) return;
    job_.finisher.divide_and_activate(all_of(sums));

    // Masked last, because an infinite feature times the zero padding is NaN.
    const int partner =
        tile_.column + shifts_.column_offset + window_column() + first_slot * kSpacing;
    const unsigned width = has_partner_row(r) ? tile_.width : 0;
    if (partner < 0 || partner + (kCount - 1) * kSpacing + kRunPixels + 0u > width) {
#pragma unroll
      for (int i = 0; i < kCount * kRunPixels; ++i) {
        const unsigned point = partner + i / kRunPixels * kSpacing + i % kRunPixels;
        if (point >= width) sums[i / kRunPixels][i % kRunPixels] = 0;
      }
    }

    const SlotRange slots = job_.shifts.template slots<kSpacing>(shifts_, chunk_);
    const int64_t plane =
        int64_t{shifts_.u_begin + shift_of(r)} * job_.patch_width + slots.first_shift + first_slot;
    const Maps output = tile_.view<T>(job_.output);
    T* target = output.at<T>(0, plane, tile_.row + row_ + r, tile_.column + column_);
    if (job_.stores_runs) {
#pragma unroll
      for (int i = 0; i < kCount; ++i, target += output.channel_stride) {
        if (slots.has(first_slot + i)) {
          store_pack(target, Run{sums[i][0], sums[i][1], sums[i][2], sums[i][3]});
        }
      }
    } else {
      const int pixels = tile_.width - tile_.column - column_;
#pragma unroll
      for (int i = 0; i < kCount; ++i, target += output.channel_stride) {
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          if (slots.has(first_slot + i) && x < pixels) target[x * tile_.step_x] = sums[i][x];
        }
      }
    }
  }

  const Job<T>& job_;
  const Tile& tile_;
  const ShiftBlock& shifts_;
  int group_;
  int column_;  // Within the tile.
  int row_;
  int chunk_;
  int u_;
};

template <class T, int kSpacing, int kThreads>
__global__ void __launch_bounds__(kThreads, 1) fma_forward(const Job<T> job) {
  const Tile tile = own_tile(job.grid);
  if (tile.image >= job.grid.images()) return;
  const ShiftBlock shifts = job.shifts.block(tile.part);
  const Thread<T, kSpacing> thread(job, tile, shifts);
  typename Thread<T, kSpacing>::Sums sums = {};
  thread.accumulate(sums);
  thread.store(sums);
}

// Eight lanes read one 128-byte line of banks. In a tile narrower than that they span several pairs
// of rows, which this pitch puts on different banks.
int conflict_free_pitch(int columns, int tile_width) {
  return tile_width == 8 || tile_width == 16 ? round_up_to_odd(columns, tile_width / 2) : columns;
}

template <class T>
cudaError_t launch_for(const StencilForward& task, const Plan& plan, const Gpu& gpu) {
  const Stencil& stencil = task.stencil;
  const ShiftGrid shifts(stencil, plan, plan.spacing);
  const TileGrid grid(stencil, plan, shifts.blocks());
  const auto box = [&](const Maps& maps, int rows, int columns) {
    return Box<T>::planar(maps, stencil, grid, {plan.channels, rows, columns},
                          conflict_free_pitch(columns, plan.tile_width));
  };
  const Job<T> job{
      .grid = grid,
      .shifts = shifts,
      .stream = {box(task.input1, plan.tile_height, plan.tile_width),
                 box(task.input2, plan.tile_height + plan.shift_rows - 1,
                     plan.tile_width + plan.chunks * kChunkSlots * plan.spacing),
                 stencil.channels, plan.channels, plan.buffers},
      .finisher = Finisher<T>(task.epilogue),
      .output = task.output,
      .patch_width = stencil.horizontal.count,
      .stores_runs = moves_runs<T>(task.output, stencil, grid),
      .runs = Divider(plan.tile_width / kRunPixels),
      .row_pairs = Divider(plan.tile_height / kThreadRows),
      .chunks = Divider(plan.chunks),
      .shift_rows = Divider(plan.shift_rows),
      .groups = plan.groups,
  };
  const int threads =
      job.runs.divisor() * job.row_pairs.divisor() * plan.chunks * plan.shift_rows * plan.groups;
  const size_t exchange_bytes = plan.groups > 1 ? threads * sizeof(typename Thread<T, 1>::Sums) : 0;
  void (*kernel)(Job<T>);
  if constexpr (sizeof(T) == 8) {
    kernel = plan.spacing == 1 ? fma_forward<T, 1, 256> : fma_forward<T, 2, 256>;
  } else if (plan.variant == 1) {
    kernel = plan.spacing == 1 ? fma_forward<T, 1, 640> : fma_forward<T, 2, 640>;
  } else if (plan.variant == 2) {
    kernel = plan.spacing == 1 ? fma_forward<T, 1, 384> : fma_forward<T, 2, 384>;
  } else {
    kernel = plan.spacing == 1 ? fma_forward<T, 1, 512> : fma_forward<T, 2, 512>;
  }
  return launch_tiles(kernel, gpu, threads, greater(job.stream.shared_bytes(), exchange_bytes),
                      job);
}

}  // namespace

cudaError_t launch_fma_forward(const StencilForward& task, const Plan& plan, const Gpu& gpu) {
  return with_wide_type(task.scalar, [&]<class T>(T) { return launch_for<T>(task, plan, gpu); });
}

}  // namespace sceneops::correlation_ops
