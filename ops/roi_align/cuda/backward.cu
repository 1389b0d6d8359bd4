// The backward pass, a gather with no atomics. A block owns eight runs of four pixels in one row,
// for a band of channels, and takes the rois that reach them 32 at a time. A lane for each roi
// finds the bins that reach a run, a lane for each bin weighs them, and a lane for each quad of
// channels sums them. Rois crowd on objects, so the warps share out the bins rather than the runs.
// The order of every sum is fixed, so results repeat.

#include "ops/common/cuda/vector.cuh"
#include "ops/roi_align/cuda/roi_index.cuh"
#include "ops/roi_align/cuda/staging.h"

namespace sceneops::roi_align_ops {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRunPixels = 4;
constexpr int kRuns = kWarps;
constexpr int kTilePixels = kRuns * kRunPixels;
constexpr int kBandChannels = kWarpSize * kQuadChannels;
// Blocks that a multiprocessor should hold, which bounds the registers of all but float64.
constexpr int kResidentBlocks = 3;

template <class W>
struct TileParams {
  Pooling pooling;
  ChunkedAccessor grad;
  const W* rois;
  RoiIndex<W> index;
  void* grad_input;
  int tiles_across;
  int64_t tiles;  // Of all images and bands.
};

template <class W>
__global__ void __launch_bounds__(kThreads) index_rois(const TileParams<W> params) {
  for (int64_t roi = thread_in_grid(); roi < params.index.groups * kWarpSize;
       roi += threads_in_grid()) {
    params.index.enter(params.pooling, params.rois, roi);
  }
}

// The bins of one roi that may reach a run.
struct Patch {
  uint16_t roi;  // Counted from the first of its search.
  uint16_t first_row;
  uint16_t first_column;
  uint16_t columns;
  int size;
};

template <class T>
class TileGatherer {
  using W = OpMath<T>;
  using Run = Vector<W, kRunPixels>;
  // The bins whose loads are in flight together.
  static constexpr int kBinsAtOnce = sizeof(T) == sizeof(double) ? 4 : 8;

  struct WeighedBins {
    Run weights[kWarpSize];
    int64_t bytes[kWarpSize];
  };

 public:
  // A run's patches, laid end to end, are cut into batches of 32 bins.
  struct Shared {
    Run totals[kQuadChannels][kWarpSize][kRuns];
    WeighedBins bins[kWarps];
    Patch patches[kRuns][kWarpSize];
    int64_t batches[kRuns];
    FoundRois found;

    // Swizzled so that lanes reach different banks, whether they differ in quad or in run.
    __device__ __forceinline__ Run& total(int channel, int quad, int run) {
      return totals[channel][quad][run ^ quad % kRuns];
    }
  };

  __device__ __forceinline__ TileGatherer(const TileParams<W>& params, int64_t tile, Shared& shared)
      : params_(params), shared_(shared) {
    const int64_t line = tile / params.tiles_across;
    const int64_t plane = line / params.pooling.height;
    const int64_t band = plane / params.pooling.images;
    first_channel_ = band * kBandChannels;
    image_ = static_cast<int>(plane - band * params.pooling.images);
    row_ = static_cast<int>(line - plane * params.pooling.height);
    left_ = static_cast<int>(tile - line * params.tiles_across) * kTilePixels;
  }

  __device__ __forceinline__ void gather() {
    const Footprint tile =
        Footprint::of(image_, params_.pooling.height, rows(), {left_, left_ + kTilePixels});
    bool has_totals = false;
    for (int64_t first = 0; first < params_.pooling.rois; first += kSearchedRois) {
      const int count = params_.index.template search<kWarps>(tile, first, shared_.found);
      if (count > 0 && !has_totals) {
#pragma unroll
        for (int c = 0; c < kQuadChannels; ++c) own_total(c) = {};
        has_totals = true;
      }
      for (int done = 0; done < count; done += kWarpSize) {
        const int own = done + lane_index();
        list_patches(first, own < count ? shared_.found.numbers[own] : -1);
        __syncthreads();
        add_patches(first);
      }
    }
    write(has_totals);
  }

 private:
  __device__ __forceinline__ Span rows() const {
    return {row_, row_ + 1};
  }

  __device__ __forceinline__ Span columns(int run) const {
    const int begin = left_ + run * kRunPixels;
    return {begin, min(begin + kRunPixels, params_.pooling.width)};
  }

  // What this thread clears: neighbouring lanes have neighbouring runs.
  __device__ __forceinline__ Run& own_total(int channel) const {
    return shared_.total(channel, threadIdx.x / kRuns, threadIdx.x % kRuns);
  }

  // Each warp takes a run, and each lane brings a roi or -1.
  __device__ __forceinline__ void list_patches(int64_t first_roi, int roi) const {
    const int run = warp_index();
    Patch patch{};
    if (roi >= 0 && columns(run).size() > 0) {
      const Axis<W>* const axes = params_.index.axes + 2 * (first_roi + roi);
      const Span down = bins_reaching(axes[0], params_.pooling.pooled_height, rows());
      const Span across = bins_reaching(axes[1], params_.pooling.pooled_width, columns(run));
      const auto narrow = [](int value) { return static_cast<uint16_t>(value); };
      patch = {narrow(roi), narrow(down.begin), narrow(across.begin), narrow(across.size()),
               down.size() * across.size()};
    }
    shared_.patches[run][lane_index()] = patch;
    const int64_t bins = warp_inclusive_sum(int64_t{patch.size});
    if (lane_index() == kWarpSize - 1) shared_.batches[run] = ceil_div(bins, kWarpSize);
  }

  // Each warp takes an equal share of all runs' batches. Ends with a barrier.
  __device__ __forceinline__ void add_patches(int64_t first_roi) {
    // Here a lane is a run, and `begin` and `end` are the warp's batches of it.
    const int64_t batches = lane_index() < kRuns ? shared_.batches[lane_index()] : 0;
    const int64_t before = warp_inclusive_sum(batches) - batches;
    const int64_t share = ceil_div(shuffle(before, kRuns), kWarps);
    const int64_t begin = max<int64_t>(warp_index() * share - before, 0);
    const int64_t end = min((warp_index() + 1) * share - before, batches);

    // Only the warp's first run can have been begun by another, so that one comes last and waits.
    int waiting_run = -1;
    for (unsigned runs = ballot(begin < end); runs != 0;) {
      const int run = take_bit(runs);
      const int64_t first_batch = shuffle(begin, run);
      sum_batches(first_roi, run, first_batch, shuffle(end, run));
      if (first_batch == 0) {
        add_sums_to(run);
      } else {
        waiting_run = run;
      }
    }
    if (!__syncthreads_or(waiting_run >= 0)) return;
#pragma unroll 1
    for (int turn = 1; turn < kWarps; ++turn) {
      if (turn == warp_index() && waiting_run >= 0) add_sums_to(waiting_run);
      __syncthreads();
    }
  }

  __device__ __forceinline__ void sum_batches(int64_t first_roi, int run, int64_t first_batch,
                                              int64_t end_batch) {
#pragma unroll
    for (Run& sum : sums_) sum = {};
    const Patch* const patches = shared_.patches[run];
    // Where the lane's patch ends, counted from the start of the batch.
    int64_t end = warp_inclusive_sum(int64_t{patches[lane_index()].size}) - first_batch * kWarpSize;
    for (int left = static_cast<int>(end_batch - first_batch); left > 0; --left, end -= kWarpSize) {
      const int near_end = static_cast<int>(min<int64_t>(max<int64_t>(end, 0), kWarpSize));
      const int place = min(lane_index(), shuffle(near_end, kWarpSize - 1) - 1);
      const int owner = lanes_up_to(place, near_end);
      const Patch patch = patches[owner];
      const int bin = place + patch.size - shuffle(static_cast<int>(end), owner);
      add_bins(weigh_bins(first_roi, run, patch, bin, place == lane_index()));
    }
  }

  __device__ __forceinline__ void add_sums_to(int run) const {
#pragma unroll
    for (int c = 0; c < kQuadChannels; ++c) {
      Run total = shared_.total(c, lane_index(), run);
#pragma unroll
      for (int x = 0; x < kRunPixels; ++x) total[x] += sums_[c][x];
      shared_.total(c, lane_index(), run) = total;
    }
  }

  // How many lanes hold at most `limit`. Values rise from lane to lane, and the last is above it.
  static __device__ __forceinline__ int lanes_up_to(int limit, int value) {
    int count = 0;
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2) {
      if (shuffle(value, count + step - 1) <= limit) count += step;
    }
    return count;
  }

  // Each lane brings a bin. Lists those that have weight first, and returns their number.
  __device__ __forceinline__ int weigh_bins(int64_t first_roi, int run, Patch patch, int bin,
                                            bool is_wanted) {
    const Pooling& pooling = params_.pooling;
    const int64_t roi = first_roi + patch.roi;
    const int row = patch.first_row + bin / patch.columns;
    const int column = patch.first_column + bin % patch.columns;
    const Accessor& grad = params_.grad.first_chunk;
    const int64_t offset =
        roi * grad.image_stride + row * grad.row_stride + column * grad.column_stride;

    const Axis<W>* const axes = params_.index.axes + 2 * roi;
    W row_weight = 0;
    for_each_tap(Axis<W>(axes[0]), row, pooling.height, rows(),
                 [&](int /*pixel*/, W weight) { row_weight = weight; });
    Run weights{};
    bool has_weight = false;
    if (is_wanted && row_weight != 0) {
      const Span window = columns(run);
      for_each_tap(Axis<W>(axes[1]), column, pooling.width, window, [&](int pixel, W weight) {
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          weights[x] += pixel - window.begin == x ? row_weight * weight : 0;
        }
        has_weight = true;
      });
    }

    const unsigned weighty = ballot(has_weight);
    const int count = __popc(weighty);
    const int place = has_weight ? lanes_before(weighty) : count + lanes_before(~weighty);
    WeighedBins& bins = shared_.bins[warp_index()];
    __syncwarp();
    bins.weights[place] = weights;
    bins.bytes[place] = offset * int{sizeof(T)};
    __syncwarp();
    return count;
  }

  __device__ __forceinline__ void add_bins(int count) {
    const WeighedBins& bins = shared_.bins[warp_index()];
    // Lanes past the last channel repeat its quad, and their sums are never written.
    const int64_t last = (params_.pooling.channels - 1) / kQuadChannels * kQuadChannels;
    const auto channel =
        static_cast<uint64_t>(min(first_channel_ + lane_index() * kQuadChannels, last));
    const T* const source = params_.grad.template start<const T>(channel / kChunkChannels, 0) +
                            channel % kChunkChannels;
#pragma unroll 1
    for (int first = 0; first < count; first += kBinsAtOnce) {
      Words<T, kQuadChannels> quads[kBinsAtOnce];
#pragma unroll
      for (int i = 0; i < kBinsAtOnce; ++i) {
        quads[i] = load_words<kQuadChannels>(advanced(source, bins.bytes[first + i]));
      }
#pragma unroll
      for (int i = 0; i < kBinsAtOnce; ++i) {
        add_bin(bins.weights[first + i], bit_cast<Vector<T, kQuadChannels>>(quads[i]));
      }
    }
  }

  __device__ __forceinline__ void add_bin(Run weights, Vector<T, kQuadChannels> quad) {
    W values[kQuadChannels];
#pragma unroll
    for (int c = 0; c < kQuadChannels; ++c) values[c] = static_cast<W>(quad[c]);
#pragma unroll
    for (int x = 0; x < kRunPixels; ++x) {
      // So that an infinite bin spoils only the pixels that it read.
      if (weights[x] == 0) continue;
#pragma unroll
      for (int c = 0; c < kQuadChannels; ++c) sums_[c][x] += weights[x] * values[c];
    }
  }

  // Neighbouring lanes write neighbouring pieces, which for float64 are half a run each.
  __device__ __forceinline__ void write(bool has_totals) const {
    constexpr int kPiecePixels = min<int>(kRunPixels, kPieceBytes / sizeof(T));
#pragma unroll
    for (int first = 0; first < kTilePixels; first += kRuns * kPiecePixels) {
      write_piece<kPiecePixels>(first + threadIdx.x % kRuns * kPiecePixels, has_totals);
    }
  }

  template <int kPixels>
  __device__ __forceinline__ void write_piece(int offset, bool has_totals) const {
    const Pooling& pooling = params_.pooling;
    const int column = left_ + offset;
    const int quad = threadIdx.x / kRuns;
    const int64_t first = first_channel_ + quad * kQuadChannels;
    if (column >= pooling.width) return;
    T* target = static_cast<T*>(params_.grad_input) + column +
                ((image_ * pooling.channels + first) * pooling.height + row_) * pooling.width;
#pragma unroll
    for (int c = 0; c < kQuadChannels; ++c, target += pooling.pixels()) {
      if (first + c >= pooling.channels) return;
      const W* const source =
          shared_.total(c, quad, offset / kRunPixels).values + offset % kRunPixels;
      const auto totals = has_totals ? load_vector<kPixels>(source) : Vector<W, kPixels>{};
      Vector<T, kPixels> values;
#pragma unroll
      for (int x = 0; x < kPixels; ++x) values[x] = static_cast<T>(totals[x]);
      if (pooling.width % kPixels == 0) {
        store_vector(target, values);
      } else {
#pragma unroll
        for (int x = 0; x < kPixels; ++x) {
          if (column + x < pooling.width) target[x] = values[x];
        }
      }
    }
  }

  const TileParams<W>& params_;
  Shared& shared_;
  int64_t first_channel_;
  int image_;
  int row_;
  int left_;
  Run sums_[kQuadChannels];
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(double) ? 2 : kResidentBlocks)
    gather_tiles(const TileParams<OpMath<T>> params) {
  __shared__ typename TileGatherer<T>::Shared shared;
  for (int64_t tile = blockIdx.x; tile < params.tiles; tile += gridDim.x) {
    TileGatherer<T>(params, tile, shared).gather();
  }
}

}  // namespace

void pool_backward(const Gpu& gpu, const BackwardParams& params) {
  const Pooling& pooling = params.pooling;
  const int across = ceil_div(pooling.width, kTilePixels);
  const int64_t tiles =
      ceil_div(pooling.channels, kBandChannels) * pooling.images * pooling.height * across;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    using W = OpMath<T>;
    const StagingSource source{
        params.grad, {pooling.rois, pooling.channels, pooling.pooled_height, pooling.pooled_width}};
    const StagedCopies copies(gpu, {&source, 1}, sizeof(T));
    with_workspace([&](Workspace& workspace) {
      const RoiIndex<W> index(workspace, pooling.rois);
      if (workspace.is_sizing()) return;
      const TileParams<W> tiled{pooling, copies[0],         static_cast<const W*>(params.rois),
                                index,   params.grad_input, across,
                                tiles};
      launch(index_rois<W>, gpu, blocks_for(index.groups, kWarps), kThreads, 0, tiled);
      launch(gather_tiles<T>, gpu, blocks_for(tiles, 1), kThreads, 0, tiled);
    });
  });
}

}  // namespace sceneops::roi_align_ops
