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

template <class T>
struct Job {
  TileGrid grid;
  ShiftGrid shifts;
  ChannelStream<T, BundleLayout<T>> stream;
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
  int group_threads;
};

template <class T, int kSpacing, int kThreadRows, bool kSplit>
class Thread {
 public:
  __device__ __forceinline__ Thread(const Job<T>& job, const Tile& tile, const ShiftBlock& shifts)
      : job_(job), tile_(tile), shifts_(shifts), group_(afresh(threadIdx.x)) {
    first_r_ = kThreadRows == 1 ? group_ & 1 : 0;
    group_ >>= 2 - kThreadRows;
    column_ = job.runs.take_digit(group_) * kRunPixels;
    row_ = job.row_pairs.take_digit(group_) * 2;
    chunk_ = job.chunks.take_digit(group_);
    u_ = job.shift_rows.take_digit(group_);
  }

  using Sums = T[kThreadRows][kSlots][kRunPixels];

  // Groups take the bundles of channels in turn. Channels past the last are zero.
  __device__ __forceinline__ void accumulate(Sums& sums) const {
    const auto& stream = job_.stream;
    const Layout& tile = stream.first.layout();
    const Layout& region = stream.second.layout();
    const bool has_work = is_useful(first_r_) || is_useful(first_r_ + kThreadRows - 1);
    const bool wraps = kSplit ? __any_sync(kWholeWarp, u_ == 0) : u_ == 0;
    const int own_offset = tile.offset(group_ * kBundleChannels, row_ + first_r_, column_);
    const int window_offset =
        stream.second_offset() + region.offset(group_ * kBundleChannels, row_ + first_r_ + shift_of(first_r_), window_column());
    const int to_lower_window = (1 + shift_of(1) - u_) * region.row_stride();
    stream.run(tile_, shifts_, [&](int buffer, int count) {
      const T* own = dynamic_shared<T>() + buffer + own_offset;
      const T* window = dynamic_shared<T>() + buffer + window_offset;
#pragma unroll 1
      for (int left = has_work ? count - group_ * kBundleChannels : 0; left > 0;
           left -= job_.groups * kBundleChannels) {
        if constexpr (kSplit) {
          with_constant(wraps, [&](auto two) { add_bundle(two.value, own, own + tile.row_stride(), window, window + to_lower_window, sums); });
        } else {
          add_bundle(wraps, own, own + tile.row_stride(), window, window + to_lower_window, sums);
        }
        own += job_.groups * tile.bundle_stride();
        window += job_.groups * region.bundle_stride();
      }
    });
  }

  __device__ __forceinline__ void store(const Sums& sums) const {
    if (job_.groups > 1) return add_groups_and_store(sums);
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) finish(sums[r], first_r_ + r, 0);
  }

 private:
  static constexpr int kWindowRuns = 1 + kChunkSlots * kSpacing / kRunPixels;
  using Layout = BundleLayout<T>;
  using Run = Pack<T, kRunPixels>;
  using Window = Run[kWindowRuns];

  __device__ __forceinline__ static void add_bundle(bool wraps, const T* upper, const T* lower,
                                                    const T* upper_window, const T* lower_window,
                                                    Sums& sums) {
#pragma unroll
    for (int channel = 0; channel < kBundleChannels; ++channel) {
      const int offset = channel * Layout::kChannelStride;
      Window window;
      Layout::load_runs(upper_window + offset, window);
      multiply(load_pack<kRunPixels>(upper + offset), window, sums[0]);
      if constexpr (kThreadRows == 2) {
        if (wraps) Layout::load_runs(lower_window + offset, window);
        multiply(load_pack<kRunPixels>(lower + offset), window, sums[1]);
      }
    }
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

  // Where a sum goes in its vector when groups exchange them. Vectors sit in aligned registers, so
  // this also settles each sum's register bank: not that of the window value it is fed from, which
  // would stall the multiply-add.
  __device__ __forceinline__ static int exchange_lane(int slot, int x) {
    return x ^ (slot * kSpacing + 1) % 2;
  }

  // Each group has summed its own channels. They meet in shared memory, in a fixed order.
  __device__ __forceinline__ void add_groups_and_store(const Sums& sums) const {
    Run* const partial = dynamic_shared<Run>() + threadIdx.x;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kThreadRows * kSlots; ++k) {
      Run run;
#pragma unroll
      for (int x = 0; x < kRunPixels; ++x) run[exchange_lane(k % kSlots, x)] = sums[k / kSlots][k % kSlots][x];
      partial[k * blockDim.x] = run;
    }
    __syncthreads();
#pragma unroll 1
    for (int k = group_; k < kThreadRows * kSlots; k += job_.groups) {
      const Run* term = partial + k * blockDim.x - group_ * job_.group_threads;
      Run sum{};
#pragma unroll 4
      for (int group = 0; group < job_.groups; ++group, term += job_.group_threads) {
        const Run run = *term;
        zip([](T& total, T value) { total += value; }, sum.values, run.values);
      }
      T total[1][kRunPixels];
#pragma unroll
      for (int x = 0; x < kRunPixels; ++x) {
        total[0][x] = exchange_lane(k % kSlots, 0) == 0 ? sum[x] : sum[x ^ 1];
      }
      finish(total, first_r_ + k / kSlots, k % kSlots);
    }
  }

  // Writes consecutive slots of one of the thread's rows.
  template <int kCount>
  __device__ __forceinline__ void finish(const T (&sums)[kCount][kRunPixels], int r,
                                         int first_slot) const {
    if (!has_output(r)) return;
    T values[kCount][kRunPixels];
    job_.finisher.divide(sums, values);
    job_.finisher.activate(values);

    // Masked last, because an infinite feature times the zero padding is NaN.
    const int partner =
        tile_.column + shifts_.column_offset + window_column() + first_slot * kSpacing;
    const unsigned width = has_partner_row(r) ? tile_.width : 0;
    if (partner < 0 || partner + (kCount - 1) * kSpacing + kRunPixels + 0u > width) {
#pragma unroll
      for (int i = 0; i < kCount * kRunPixels; ++i) {
        const unsigned point = partner + i / kRunPixels * kSpacing + i % kRunPixels;
        if (point >= width) values[i / kRunPixels][i % kRunPixels] = 0;
      }
    }

    const SlotRange slots = job_.shifts.template slots<kSpacing>(shifts_, chunk_);
    const int64_t plane =
        int64_t{shifts_.u_begin + shift_of(r)} * job_.patch_width + (slots.first_shift + first_slot);
    const LatticeView<T> output = tile_.view<T>(job_.output);
    T* target = output.at(plane, row_ + r, column_);
    if (job_.stores_runs) {
#pragma unroll
      for (int i = 0; i < kCount; ++i, target += output.channel_stride) {
        if (slots.has(first_slot + i)) {
          store_pack(target, Run{values[i][0], values[i][1], values[i][2], values[i][3]});
        }
      }
    } else {
      const int pixels = tile_.width - tile_.column - column_;
#pragma unroll
      for (int i = 0; i < kCount; ++i, target += output.channel_stride) {
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          if (slots.has(first_slot + i) && x < pixels) target[x * tile_.step_x] = values[i][x];
        }
      }
    }
  }

  const Job<T>& job_;
  const Tile& tile_;
  const ShiftBlock& shifts_;
  int group_;
  int first_r_;
  int column_;  // Within the tile.
  int row_;
  int chunk_;
  int u_;
};

template <class T, int kSpacing, int kThreads, int kThreadRows, bool kSplit>
__global__ void __launch_bounds__(kThreads, 1) fma_forward(const Job<T> job) {
  const Tile tile = own_tile(job.grid);
  if (tile.image >= job.grid.images()) return;
  const ShiftBlock shifts = job.shifts.block(tile.part);
  typename Thread<T, kSpacing, kThreadRows, kSplit>::Sums sums = {};
  Thread<T, kSpacing, kThreadRows, kSplit>(job, tile, shifts).accumulate(sums);
  Thread<T, kSpacing, kThreadRows, kSplit>(job, tile, shifts).store(sums);
}

template <class T>
cudaError_t launch_for(const StencilForward& task, const Plan& plan, const Gpu& gpu) {
  const Stencil& stencil = task.stencil;
  const ShiftGrid shifts(stencil, plan, plan.spacing);
  const TileGrid grid(stencil, plan, shifts.blocks());
  const int kThreadRows = sizeof(T) == 4 && plan.variant >= 4 ? 1 : 2;
  const int group_threads = plan.tile_width / kRunPixels * plan.tile_height / kThreadRows *
                            plan.chunks * plan.shift_rows;
  const int threads = group_threads * plan.groups;
  const Job<T> job{
      .grid = grid,
      .shifts = shifts,
      .stream = make_channel_stream<T>(task, plan, grid, plan.spacing, threads,
                                       [&](const Maps& /*input*/, BoxSizes sizes) {
                                         return BundleLayout<T>(sizes, plan.tile_width / kRunPixels, 2);
                                       }),
      .finisher = Finisher<T>(task.epilogue),
      .output = task.output,
      .patch_width = stencil.horizontal.count,
      .stores_runs = moves_runs<T>(task.output, stencil, grid),
      .runs = Divider(plan.tile_width / kRunPixels),
      .row_pairs = Divider(plan.tile_height / 2),
      .chunks = Divider(plan.chunks),
      .shift_rows = Divider(plan.shift_rows),
      .groups = plan.groups,
      .group_threads = group_threads,
  };
  const size_t exchange_bytes = plan.groups > 1 ? threads * sizeof(T) * 36 * kThreadRows : 0;
  void (*kernel)(Job<T>);
#define K(...) kernel = plan.spacing == 1 ? fma_forward<T, 1, __VA_ARGS__> : fma_forward<T, 2, __VA_ARGS__>
  if constexpr (sizeof(T) == 8) { K(256, 2, false); }
  else if (plan.variant == 0) { K(512, 2, false); }
  else if (plan.variant == 1) { K(640, 2, false); }
  else if (plan.variant == 2) { K(512, 2, true); }
  else if (plan.variant == 3) { K(384, 2, true); }
  else if (plan.variant == 4) { K(896, 1, false); }
  else { K(640, 1, false); }
  return launch_tiles(kernel, gpu, threads, greater(job.stream.shared_bytes(), exchange_bytes),
                      job);
}

}  // namespace

cudaError_t launch_fma_forward(const StencilForward& task, const Plan& plan, const Gpu& gpu) {
  return with_wide_type(task.scalar, [&]<class T>(T) { return launch_for<T>(task, plan, gpu); });
}

}  // namespace sceneops::correlation_ops
