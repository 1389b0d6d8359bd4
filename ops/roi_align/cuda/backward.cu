// The backward pass, a gather with no atomics. A block owns a tile of pixels for one chunk of
// channels. Each of its warps finds the rois of its share that reach the tile, and sums their bins
// in registers, two channels a lane. The order of every sum is fixed, so results repeat.

#include <climits>

#include "ops/common/bits.h"
#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/scalar.cuh"
#include "ops/common/cuda/threads.cuh"
#include "ops/roi_align/cuda/launchers.h"

namespace sceneops::roi_align_ops {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileRows = 4;
constexpr int kTileColumns = 8;
constexpr int kTilePixels = kTileRows * kTileColumns;
constexpr int kLaneChannels = kChunkChannels / kWarpSize;
// Half of a warp weighs so many rows of bins, while the other half weighs columns.
constexpr int kHalfWarp = kWarpSize / 2;
// The bins whose loads are in flight together.
constexpr int kBinsAtOnce = 8;
// Blocks that a multiprocessor should hold, which bounds the registers of all but float64.
constexpr int kResidentBlocks = 4;
static_assert(kTilePixels == kWarpSize && kTileRows <= kTileColumns);

// A rectangle of pixels, with the images stacked one below the other. Ends are exclusive.
struct alignas(16) Footprint {
  int top;
  int bottom;
  int left;
  int right;

  static __device__ __forceinline__ Footprint none() { return {INT_MAX, 0, INT_MAX, 0}; }

  static __device__ __forceinline__ Footprint of(int64_t image, int height, Span rows,
                                                 Span columns) {
    const int above = static_cast<int>(image) * height;
    return {above + rows.begin, above + rows.end, columns.begin, columns.end};
  }

  // By value, so that it is loaded in one piece.
  __device__ __forceinline__ bool meets(Footprint other) const {
    return greater(top, other.top) < lesser(bottom, other.bottom) &&
           greater(left, other.left) < lesser(right, other.right);
  }
};

// A warp tests a group of 32 rois at once, after a test of their bounds that rules out the groups
// of other images. Consecutive rois often overlap, so they are dealt to different warps' groups.
template <class W>
struct RoiIndex {
  int groups;             // More would not fit in any memory.
  Footprint* footprints;  // (groups, 32)
  Footprint* bounds;      // (groups)
  Axis<W>* axes;          // (rois, 2): rows, then columns.

  static int64_t groups_for(int64_t rois) { return ceil_div(rois, kThreads) * kWarps; }

  static int64_t bytes_for(int64_t rois) {
    return static_cast<int64_t>(groups_for(rois) * (kWarpSize + 1) * sizeof(Footprint) +
                                rois * 2 * sizeof(Axis<W>));
  }

  static RoiIndex within(void* scratch, int64_t rois) {
    const int64_t groups = groups_for(rois);
    auto* const footprints = static_cast<Footprint*>(scratch);
    Footprint* const bounds = footprints + groups * kWarpSize;
    return {static_cast<int>(groups), footprints, bounds,
            reinterpret_cast<Axis<W>*>(bounds + groups)};
  }

  static __device__ __forceinline__ int64_t roi_at(unsigned group, int member) {
    return int64_t{group / kWarps} * kThreads + (member * kWarps + group % kWarps);
  }
};

template <class W>
struct BackwardJob {
  Pooling pooling;
  ChunkedMaps grad;
  const W* rois;
  RoiIndex<W> index;
  void* grad_input;
  int tiles_down;
  int tiles_across;
  int64_t tiles;  // Of all images and chunks.
};

__device__ __forceinline__ Footprint bounds_of_warp(Footprint bounds) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    const auto partner = [&](int value) { return __shfl_xor_sync(kWholeWarp, value, distance); };
    bounds = {
        lesser(bounds.top, partner(bounds.top)), greater(bounds.bottom, partner(bounds.bottom)),
        lesser(bounds.left, partner(bounds.left)), greater(bounds.right, partner(bounds.right))};
  }
  return bounds;
}

template <class W>
__global__ void __launch_bounds__(kThreads) index_rois(const BackwardJob<W> job) {
  const Pooling& pooling = job.pooling;
  const RoiIndex<W>& index = job.index;
  for (int64_t group = int64_t{blockIdx.x} * kWarps + warp_index(); group < index.groups;
       group += int64_t{gridDim.x} * kWarps) {
    const int64_t number = index.roi_at(group, lane_index());
    Footprint footprint = Footprint::none();
    if (number < pooling.rois) {
      const Roi<W> roi = read_roi(pooling, job.rois, number);
      index.axes[2 * number] = roi.rows;
      index.axes[2 * number + 1] = roi.columns;
      const Span rows = reach(roi.rows, pooling.pooled_height, pooling.height);
      const Span columns = reach(roi.columns, pooling.pooled_width, pooling.width);
      if (rows.size() > 0 && columns.size() > 0) {
        footprint = Footprint::of(roi.image, pooling.height, rows, columns);
      }
    }
    index.footprints[group * kWarpSize + lane_index()] = footprint;
    const Footprint bounds = bounds_of_warp(footprint);
    if (lane_index() == 0) index.bounds[group] = bounds;
  }
}

template <class T>
class TileGatherer {
  using W = Wide<T>;
  using Channels = Pack<W, kLaneChannels>;
  // What one row or column of bins gives to each row or column of the tile.
  using Weights = Pack<W, kTileColumns>;

 public:
  struct Shared {
    Weights weights[kWarps][kWarpSize];
    Channels totals[kTilePixels][kWarpSize + 1];
  };

  __device__ __forceinline__ TileGatherer(const BackwardJob<W>& job, int64_t tile, Shared& shared)
      : job_(job), shared_(shared) {
    const int64_t strip = tile / job.tiles_across;
    const int64_t plane = strip / job.tiles_down;
    chunk_ = plane / job.pooling.images;
    image_ = plane - chunk_ * job.pooling.images;
    const int top = static_cast<int>(strip - plane * job.tiles_down) * kTileRows;
    const int left = static_cast<int>(tile - strip * job.tiles_across) * kTileColumns;
    rows_ = {top, lesser(top + kTileRows, job.pooling.height)};
    columns_ = {left, lesser(left + kTileColumns, job.pooling.width)};
  }

  __device__ __forceinline__ void gather() {
    add_rois();
    add_up_warps();
    write_totals();
    __syncthreads();
  }

 private:
  __device__ __forceinline__ Footprint footprint() const {
    return Footprint::of(image_, job_.pooling.height, rows_, columns_);
  }

  __device__ __forceinline__ void add_rois() {
    const RoiIndex<W>& index = job_.index;
    for (int first = warp_index(); first < index.groups; first += kThreads) {
      const int own = first + lane_index() * kWarps;
      unsigned groups =
          __ballot_sync(kWholeWarp, own < index.groups && footprint().meets(index.bounds[own]));
      for (; groups != 0; groups &= groups - 1) {
        const int group = first + lowest_bit(groups) * kWarps;
        unsigned members = __ballot_sync(
            kWholeWarp,
            footprint().meets(index.footprints[int64_t{group} * kWarpSize + lane_index()]));
        for (; members != 0; members &= members - 1) {
          add_roi(index.roi_at(group, lowest_bit(members)));
        }
      }
    }
  }

  __device__ __forceinline__ void add_roi(int64_t roi) {
    const Pooling& pooling = job_.pooling;
    const Maps& grad = job_.grad.maps;
    // Lanes past the last channel repeat it, and their sums are never written.
    const int channel =
        lesser(lane_index() * kLaneChannels, static_cast<int>(grad.column_stride) - kLaneChannels);
    const T* const bins = job_.grad.template start<const T>(chunk_, roi) + channel;
    for (int first_row = 0; first_row < pooling.pooled_height; first_row += kHalfWarp) {
      for (int first_column = 0; first_column < pooling.pooled_width; first_column += kHalfWarp) {
        const unsigned reaching = weigh_bins(roi, first_row, first_column);
        const unsigned columns = reaching >> kHalfWarp;
        unsigned rows = reaching & ((1u << kHalfWarp) - 1);
        if (rows == 0) break;
        if (columns == 0) continue;
        const Span span{lowest_bit(columns), kWarpSize - __clz(static_cast<int>(columns))};
        const T* const corner =
            bins + first_row * grad.row_stride + (first_column + span.begin) * grad.column_stride;
        for (; rows != 0; rows &= rows - 1) {
          const int row = lowest_bit(rows);
          add_bins(corner + row * grad.row_stride, row, span);
        }
      }
    }
  }

  // Fills the warp's weights. Returns a bit for each lane whose bins reach the tile.
  __device__ __forceinline__ unsigned weigh_bins(int64_t roi, int first_row, int first_column) {
    const Pooling& pooling = job_.pooling;
    const bool is_row = lane_index() < kHalfWarp;
    const Axis<W> axis = job_.index.axes[2 * roi + lane_index() / kHalfWarp];
    const int bin = (is_row ? first_row : first_column) + lane_index() % kHalfWarp;
    const Span window{is_row ? rows_.begin : columns_.begin, is_row ? rows_.end : columns_.end};
    Weights& weights = shared_.weights[warp_index()][lane_index()];

    __syncwarp();
    weights = {};
    bool reaches = false;
    if (bin < (is_row ? pooling.pooled_height : pooling.pooled_width)) {
      for_each_tap(axis, bin, is_row ? pooling.height : pooling.width, window,
                   [&](int pixel, W weight) {
                     weights[pixel - window.begin] = weight;
                     reaches = true;
                   });
    }
    __syncwarp();
    return __ballot_sync(kWholeWarp, reaches);
  }

  // Spreads a span of one row of bins, which starts at `bins`, along a line of the tile, and that
  // line down the tile.
  __device__ __forceinline__ void add_bins(const T* bins, int row, Span span) {
    const Weights* const weights = shared_.weights[warp_index()];
    const auto bin_bytes = static_cast<int>(job_.grad.maps.column_stride * sizeof(T));
    Channels line[kTileColumns] = {};
#pragma unroll 1
    for (int left = span.size(); left > 0; left -= kBinsAtOnce) {
      Words<T, kLaneChannels> loaded[kBinsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kBinsAtOnce; ++i) {
        if (i < left) loaded[i] = load_words<kLaneChannels>(advanced(bins, i * bin_bytes));
      }
#pragma unroll
      for (int i = 0; i < kBinsAtOnce; ++i) {
        if (i >= left) break;
        const Weights across = weights[kHalfWarp + span.end - left + i];
        const auto bin = bit_cast<Pack<T, kLaneChannels>>(loaded[i]);
        Channels wide;
#pragma unroll
        for (int c = 0; c < kLaneChannels; ++c) wide[c] = static_cast<W>(bin[c]);
#pragma unroll
        for (int x = 0; x < kTileColumns; ++x) add_product(line[x], across[x], wide);
      }
      bins = advanced(bins, kBinsAtOnce * bin_bytes);
    }
    const auto down = load_pack<kTileRows>(weights[row].values);
#pragma unroll
    for (int y = 0; y < kTileRows; ++y) {
#pragma unroll
      for (int x = 0; x < kTileColumns; ++x) {
        add_product(sums_[y * kTileColumns + x], down[y], line[x]);
      }
    }
  }

  // Weight zero adds nothing, so that an infinite bin spoils only the pixels that it read.
  static __device__ __forceinline__ void add_product(Channels& sum, W weight,
                                                     const Channels& values) {
    if (weight == 0) return;
#pragma unroll
    for (int c = 0; c < kLaneChannels; ++c) sum[c] += weight * values[c];
  }

  __device__ __forceinline__ void add_up_warps() {
#pragma unroll 1
    for (int turn = 0; turn < kWarps; ++turn) {
      if (turn == warp_index()) {
#pragma unroll
        for (int pixel = 0; pixel < kTilePixels; ++pixel) {
          Channels& total = shared_.totals[pixel][lane_index()];
          if (turn > 0) add_product(sums_[pixel], 1, Channels(total));
          total = sums_[pixel];
        }
      }
      __syncthreads();
    }
  }

  // Here a lane is a pixel.
  __device__ __forceinline__ void write_totals() const {
    const Pooling& pooling = job_.pooling;
    const int row = rows_.begin + lane_index() / kTileColumns;
    const int column = columns_.begin + lane_index() % kTileColumns;
    if (row >= rows_.end || column >= columns_.end) return;

    constexpr int kWarpChannels = kChunkChannels / kWarps;
    const int first = warp_index() * kWarpChannels;
    const int channels = channels_in_chunk(pooling.channels, chunk_) - first;
    const int64_t plane = image_ * pooling.channels + chunk_ * kChunkChannels + first;
    T* target =
        static_cast<T*>(job_.grad_input) + (plane * pooling.height + row) * pooling.width + column;
    const Channels* const totals = shared_.totals[lane_index()] + first / kLaneChannels;
#pragma unroll
    for (int c = 0; c < kWarpChannels; ++c, target += pooling.pixels()) {
      const W total = totals[c / kLaneChannels][c % kLaneChannels];
      if (c < channels) *target = static_cast<T>(total);
    }
  }

  const BackwardJob<W>& job_;
  Shared& shared_;
  int64_t chunk_;
  int64_t image_;
  Span rows_;
  Span columns_;
  Channels sums_[kTilePixels] = {};
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(double) ? 2 : kResidentBlocks)
    gather_tiles(const BackwardJob<Wide<T>> job) {
  __shared__ typename TileGatherer<T>::Shared shared;
  for (int64_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    TileGatherer<T>(job, tile, shared).gather();
  }
}

}  // namespace

int64_t backward_scratch_bytes(Scalar scalar, const Pooling& pooling) {
  return with_wide_type(scalar, [&]<class W>(W) { return RoiIndex<W>::bytes_for(pooling.rois); });
}

cudaError_t launch_backward(Scalar scalar, const Pooling& pooling, const ChunkedMaps& grad,
                            const void* rois, void* scratch, void* grad_input, const Gpu& gpu) {
  const int down = ceil_div(pooling.height, kTileRows);
  const int across = ceil_div(pooling.width, kTileColumns);
  const int64_t tiles = chunk_count(pooling.channels) * pooling.images * down * across;
  return with_type(scalar, [&]<class T>(T) {
    using W = Wide<T>;
    const auto index = RoiIndex<W>::within(scratch, pooling.rois);
    const BackwardJob<W> job{pooling, grad, static_cast<const W*>(rois), index, grad_input, down,
                             across,  tiles};
    const cudaError_t status =
        launch(index_rois<W>, gpu, blocks_for(index.groups, kWarps), kThreads, 0, job);
    if (status != cudaSuccess) return status;
    return launch(gather_tiles<T>, gpu, blocks_for(tiles, 1), kThreads, 0, job);
  });
}

}  // namespace sceneops::roi_align_ops
