// The forward pass. A block pools a run of one roi's bins for one chunk of channels: it lists their
// taps in shared memory, sums a quad of channels a thread into a tile there, and writes the tile in
// the output's order. A single map is a pyramid of one level.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/divider.h"
#include "ops/roi_align/cuda/staging.h"

namespace sceneops::roi_align_ops {
namespace {

constexpr int kMaxThreads = 256;
constexpr int kMaxRunBins = 64;
// Blocks that a multiprocessor should hold, which bounds the registers of all but float64.
constexpr int kResidentBlocks = 4;
// Bins with more taps than their share of these take several passes.
constexpr int kTableTaps = 576;
// The column taps whose loads are in flight together.
constexpr int kTapsAtOnce = 4;

template <class W>
struct alignas(16) Tap {
  int64_t bytes;
  W weight;
};

// The table has a list of taps for each row of bins in the run, then for each column.
struct RunParams {
  Pooling pooling;
  Pyramid pyramid;
  const void* rois;
  void* output;
  int64_t runs;  // Of all rois and chunks.
  int runs_per_roi;
  Divider run_bins;
  Divider pooled_width;
  Divider quads;
  int row_lists;
  int lists;
  int list_taps;
  ChunkedAccessor inputs[kMaxLevels] = {};

  // Odd, so that neighbouring lists and channels start in different banks.
  SCENEOPS_INLINE int list_pitch() const { return list_taps | 1; }
  SCENEOPS_INLINE int tile_pitch() const { return run_bins.divisor() | 1; }
  SCENEOPS_INLINE int tile_size() const { return quads.divisor() * kQuadChannels * tile_pitch(); }
};

// The block's chunk of the roi's image, on the roi's level.
struct Source {
  const void* start;
  int64_t channel_stride;
};

// A pass takes list_taps of each list, after skipping those of earlier passes.
struct Pass {
  int skipped_rows;
  int skipped_columns;
};

// Whether taps remain for a later pass.
struct Remaining {
  bool rows;
  bool columns;
};

template <class T, bool kPackedQuads>
class RunPooler {
  using W = OpMath<T>;
  using Quad = Vector<W, kQuadChannels>;

 public:
  static int shared_bytes(const RunParams& params) {
    return static_cast<int>(params.lists * (params.list_pitch() * sizeof(Tap<W>) + sizeof(int)) +
                            params.tile_size() * sizeof(W));
  }

  __device__ __forceinline__ RunPooler(const RunParams& params, int64_t run)
      : params_(params),
        taps_(dynamic_shared<Tap<W>>()),
        tile_(reinterpret_cast<W*>(taps_ + params.lists * params.list_pitch())),
        counts_(reinterpret_cast<int*>(tile_ + params.tile_size())) {
    // Chunks vary slowest, so that the blocks in flight share what the cache holds.
    const int64_t chunk_and_roi = run / params.runs_per_roi;
    chunk_ = chunk_and_roi / params.pooling.rois;
    roi_ = chunk_and_roi - chunk_ * params.pooling.rois;
    first_bin_ =
        static_cast<int>(run - chunk_and_roi * params.runs_per_roi) * params.run_bins.divisor();
    bins_ = min(params.run_bins.divisor(), params.pooling.bins() - first_bin_);
    channels_ = channels_in_chunk(params.pooling.channels, chunk_);
    first_row_ = first_bin_;
    first_column_ = params.pooled_width.divmod(first_row_);
  }

  // `source` is in shared memory.
  __device__ __forceinline__ void pool(Source* source) const {
    for (Pass pass{0, 0};;) {
      const Remaining remaining = list_taps(pass, source);
      const bool more_columns = __syncthreads_or(remaining.columns);
      add_to_tile(*source, pass.skipped_rows == 0 && pass.skipped_columns == 0);
      const bool more_rows = __syncthreads_or(remaining.rows);
      if (more_columns) {
        pass.skipped_columns += params_.list_taps;
      } else if (more_rows) {
        pass = {pass.skipped_rows + params_.list_taps, 0};
      } else {
        return write_tile();
      }
    }
  }

 private:
  __device__ __forceinline__ Remaining list_taps(Pass pass, Source* source) const {
    Remaining remaining{false, false};
    for (int list = threadIdx.x; list < params_.lists; list += blockDim.x) {
      RoiRow<W> row = params_.pyramid.row(static_cast<const W*>(params_.rois), roi_);
      const int level = params_.pyramid.level_of(row);
      const Pooling pooling = params_.pyramid.on_level(params_.pooling, max(level, 0));
      const ChunkedAccessor& input = params_.inputs[max(level, 0)];
      if (level < 0 || pooling.pixels() == 0) row.values[0] = -1;
      const Roi<W> roi = read_roi(pooling, row.values, 0);
      if (list == 0) {
        *source = {input.start<const T>(chunk_, roi.image), input.first_chunk.channel_stride};
      }
      const bool is_row = list < params_.row_lists;
      int bin = is_row ? first_row_ + list : first_column_ + list - params_.row_lists;
      if (!is_row && bin >= pooling.pooled_width) bin -= pooling.pooled_width;
      const int size = is_row ? pooling.height : pooling.width;
      const int64_t step =
          (is_row ? input.first_chunk.row_stride : input.first_chunk.column_stride) * sizeof(T);

      Tap<W>* const taps = taps_ + list * params_.list_pitch();
      int count = -(is_row ? pass.skipped_rows : pass.skipped_columns);
      const Axis<W> axis = is_row ? Axis<W>(roi.rows) : Axis<W>(roi.columns);
      for_each_tap(axis, bin, size, {0, size}, [&](int pixel, W weight) {
        if (is_inside(count, params_.list_taps)) taps[count] = {pixel * step, weight};
        ++count;
      });
      counts_[list] = min(count, params_.list_taps);
      remaining.rows |= is_row && count > params_.list_taps;
      remaining.columns |= !is_row && count > params_.list_taps;
    }
    return remaining;
  }

  // Neighbouring lanes take what is nearest in memory: quads, or else bins.
  __device__ __forceinline__ void add_to_tile(const Source& source, bool is_first_pass) const {
    const T* const input = static_cast<const T*>(source.start);
    __builtin_assume(__isGlobal(input));  // Or else a pointer from memory gets generic loads.
    const int64_t channel_stride = kPackedQuads ? 1 : source.channel_stride;
    const int items = params_.quads.divisor() * params_.run_bins.divisor();
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      int bin = item;
      int quad = item;
      if (channel_stride == 1) {
        quad = params_.quads.divmod(bin);
      } else {
        bin = params_.run_bins.divmod(quad);
      }
      const int channel = quad * kQuadChannels;
      if (bin >= bins_ || channel >= channels_) continue;

      const Quad sum =
          sum_taps(input + channel * channel_stride, channel_stride, bin, channels_ - channel);
      W* const sums = tile_ + channel * params_.tile_pitch() + bin;
#pragma unroll
      for (int c = 0; c < kQuadChannels; ++c) {
        W& total = sums[c * params_.tile_pitch()];
        total = is_first_pass ? sum[c] : total + sum[c];
      }
    }
  }

  __device__ __forceinline__ Quad sum_taps(const T* input, int64_t channel_stride, int bin,
                                           int channels) const {
    const int row_list = params_.pooled_width.divide(first_column_ + bin);
    const int column_list = params_.row_lists + params_.pooled_width.divmod(bin);
    const Tap<W>* const rows = taps_ + row_list * params_.list_pitch();
    const Tap<W>* columns = taps_ + column_list * params_.list_pitch();
    const int row_count = counts_[row_list];

    Quad sum{};
#pragma unroll 1
    for (int left = counts_[column_list]; left > 0; left -= kTapsAtOnce, columns += kTapsAtOnce) {
      Tap<W> x[kTapsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kTapsAtOnce; ++i) {
        if (i < left) x[i] = columns[i];
      }
      // Spare taps have weight zero, and keep these zeros.
      Words<T, kQuadChannels> pixels[kTapsAtOnce] = {};
#pragma unroll 1
      for (int row = 0; row < row_count; ++row) {
        const Tap<W> y = rows[row];
        const T* const line = advanced(input, y.bytes);
#pragma unroll
        for (int i = 0; i < kTapsAtOnce; ++i) {
          if (i < left) load_quad(advanced(line, x[i].bytes), channel_stride, channels, pixels[i]);
        }
#pragma unroll
        for (int i = 0; i < kTapsAtOnce; ++i) {
          const W weight = y.weight * x[i].weight;
          const auto pixel = bit_cast<Vector<T, kQuadChannels>>(pixels[i]);
#pragma unroll
          for (int c = 0; c < kQuadChannels; ++c) sum[c] += weight * static_cast<W>(pixel[c]);
        }
      }
    }
    return sum;
  }

  __device__ __forceinline__ void load_quad(const T* source, int64_t channel_stride, int channels,
                                            Words<T, kQuadChannels>& quad) const {
    if constexpr (kPackedQuads) {
      quad = load_words<kQuadChannels>(source);
    } else {
      auto values = bit_cast<Vector<T, kQuadChannels>>(quad);
#pragma unroll
      for (int c = 0; c < kQuadChannels; ++c) {
        if (c < channels) values[c] = source[c * channel_stride];
      }
      quad = bit_cast<Words<T, kQuadChannels>>(values);
    }
  }

  // A thread keeps to one bin. The block has at least as many threads as the run has bins.
  __device__ __forceinline__ void write_tile() const {
    const Pooling& pooling = params_.pooling;
    const int step = params_.run_bins.divide(static_cast<int>(blockDim.x));
    int channel = static_cast<int>(threadIdx.x);
    const int bin = params_.run_bins.divmod(channel);
    if (channel >= step || bin >= bins_) return;

    const W* source = tile_ + channel * params_.tile_pitch() + bin;
    T* target = static_cast<T*>(params_.output) + first_bin_ + bin +
                (roi_ * pooling.channels + chunk_ * kChunkChannels + channel) * pooling.bins();
    const int64_t step_bytes = int64_t{step} * pooling.bins() * sizeof(T);
#pragma unroll 4
    for (; channel < channels_; channel += step) {
      *target = static_cast<T>(*source);
      source += step * params_.tile_pitch();
      target = advanced(target, step_bytes);
    }
  }

  const RunParams& params_;
  Tap<W>* taps_;
  W* tile_;  // (channels, bins)
  int* counts_;
  int64_t chunk_;
  int64_t roi_;
  int first_bin_;
  int bins_;
  int channels_;
  int first_row_;
  int first_column_;
};

template <class T, bool kPackedQuads>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == sizeof(double) ? 2 : kResidentBlocks)
    pool_runs(const RunParams params) {
  __shared__ Source source;
  for (int64_t run = blockIdx.x; run < params.runs; run += gridDim.x) {
    RunPooler<T, kPackedQuads>(params, run).pool(&source);
  }
}

RunParams plan(const Gpu& gpu, const PyramidParams& call) {
  const Pooling& pooling = call.pooling;
  // With few rois the GPU waits on memory, so a thread takes one bin rather than several in turn.
  constexpr int kShortRunBins = kMaxThreads * kQuadChannels / kChunkChannels;
  const int64_t short_runs =
      chunk_count(pooling.channels) * pooling.rois * ceil_div(pooling.bins(), kShortRunBins);
  const bool fit_at_once = short_runs <= int64_t{gpu.multiprocessors} * kResidentBlocks;
  const int runs_per_roi = ceil_div(pooling.bins(), fit_at_once ? kShortRunBins : kMaxRunBins);
  const int run_bins = ceil_div(pooling.bins(), runs_per_roi);
  // A run may start at the end of a row.
  const int row_lists =
      min(pooling.pooled_height, ceil_div(run_bins - 1, pooling.pooled_width) + 1);
  const int lists = row_lists + min(pooling.pooled_width, run_bins);
  const int room = kTableTaps / lists / kTapsAtOnce * kTapsAtOnce;
  return {pooling,
          call.pyramid,
          call.rois,
          call.output,
          chunk_count(pooling.channels) * pooling.rois * runs_per_roi,
          runs_per_roi,
          Divider(run_bins),
          Divider(pooling.pooled_width),
          Divider(chunk_width(pooling.channels) / kQuadChannels),
          row_lists,
          lists,
          pooling.sampling_ratio > 0 ? min(2 * pooling.sampling_ratio, room) : room};
}

// The fewest whole warps that need no more rounds than the most would.
int threads_for(const RunParams& params) {
  const int items = params.quads.divisor() * params.run_bins.divisor();
  return round_up(ceil_div(items, ceil_div(items, kMaxThreads)), kWarpSize);
}

template <class T, bool kPackedQuads>
void launch_runs(const Gpu& gpu, const RunParams& params) {
  launch(pool_runs<T, kPackedQuads>, gpu, blocks_for(params.runs, 1), threads_for(params),
         RunPooler<T, kPackedQuads>::shared_bytes(params), params);
}

// A warp marks the groups of pixels that one roi may read, as StagingSource::wanted.
template <class W>
struct MarkRoi {
  Pooling pooling;
  Pyramid pyramid;
  const W* rois;
  uint8_t* wanted[kMaxLevels] = {};  // Null for a level that is read in place.

  __device__ __forceinline__ void operator()(int64_t index) const {
    const RoiRow<W> values = pyramid.row(rois, index);
    const int level = pyramid.level_of(values);
    if (level < 0 || wanted[level] == nullptr) return;
    const Pooling map = pyramid.on_level(pooling, level);
    const Roi<W> roi = read_roi(map, values.values, 0);
    const Span rows = reach(roi.rows, map.pooled_height, map.height);
    const Span columns = reach(roi.columns, map.pooled_width, map.width);
    uint8_t* const groups = wanted[level] + roi.image * ceil_div(map.pixels(), kGroupPixels);
    for (int64_t row = rows.begin + lane_index(); row < rows.end; row += kWarpSize) {
      const int64_t end = ceil_div(row * map.width + columns.end, kGroupPixels);
      for (int64_t group = (row * map.width + columns.begin) / kGroupPixels; group < end; ++group) {
        groups[group] = 1;
      }
    }
  }
};

// Copies these levels. Each of several serves only some rois, so what they miss is left out.
template <class T>
StagedCopies stage_levels(const Gpu& gpu, const PyramidParams& params,
                          std::span<const int> levels) {
  const Pooling& pooling = params.pooling;
  const Pyramid& pyramid = params.pyramid;
  const auto groups = [&](int level) {
    return pooling.images * ceil_div(pyramid.on_level(pooling, level).pixels(), kGroupPixels);
  };
  MarkRoi<OpMath<T>> mark{pooling, pyramid, static_cast<const OpMath<T>*>(params.rois)};
  std::optional<DeviceBuffer<uint8_t>> marks;
  if (pyramid.level_count > 1) {
    int64_t count = 0;
    for (const int level : levels) count += groups(level);
    uint8_t* next = marks.emplace(count).get();
    check(cudaMemsetAsync(next, 0, count, gpu.stream));
    for (const int level : levels) mark.wanted[level] = std::exchange(next, next + groups(level));
    for_each_item_by_warp(gpu, pooling.rois, mark);
  }
  std::vector<StagingSource> sources;
  for (const int level : levels) {
    const Level& map = pyramid.levels[level];
    sources.push_back({params.inputs[level],
                       {pooling.images, pooling.channels, map.height, map.width},
                       mark.wanted[level]});
  }
  return {gpu, sources, sizeof(T)};
}

}  // namespace

void pool_pyramid(const Gpu& gpu, const PyramidParams& params) {
  const Pooling& pooling = params.pooling;
  const int level_count = params.pyramid.level_count;
  const auto pixels_of = [&](int level) {
    return params.pyramid.on_level(pooling, level).pixels();
  };
  // Only the device knows how the rois are spread over the levels, so all are judged as one.
  int64_t pixels = 0;
  for (int i = 0; i < level_count; ++i) pixels += pixels_of(i);

  dispatch_dtype(params.dtype, [&]<class T>(T) {
    RunParams runs = plan(gpu, params);
    const auto run = [&] {
      const auto is_packed = [](const ChunkedAccessor& input) { return input.packed_quads; };
      std::all_of(runs.inputs, runs.inputs + level_count, is_packed)
          ? launch_runs<T, true>(gpu, runs)
          : launch_runs<T, false>(gpu, runs);
    };
    std::vector<int> staged;
    for (int i = 0; i < level_count; ++i) {
      const Accessor& input = params.inputs[i];
      runs.inputs[i] = in_place(input, pooling.channels, sizeof(T));
      if (pixels_of(i) > 0 && is_worth_staging(pooling, pixels, input, sizeof(T)))
        staged.push_back(i);
    }
    if (staged.empty()) return run();
    const StagedCopies copies = stage_levels<T>(gpu, params, staged);
    for (size_t i = 0; i < staged.size(); ++i) runs.inputs[staged[i]] = copies[i];
    run();
  });
}

void pool(const Gpu& gpu, const ForwardParams& params) {
  const Pooling& pooling = params.pooling;
  const Pyramid pyramid{.level_count = 1,
                        .levels = {{pooling.height, pooling.width, pooling.spatial_scale}}};
  pool_pyramid(gpu, {pooling, pyramid, params.dtype, params.rois, params.output, {params.input}});
}

}  // namespace sceneops::roi_align_ops
