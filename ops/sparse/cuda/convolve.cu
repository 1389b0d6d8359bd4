// Sparse convolution as an output-stationary implicit GEMM, which needs no atomics.
//
// A warp sums 32 rows of the result. Four lanes read four consecutive pieces of each of four rows
// straight into registers, a step before they use them. That is no layout of the tensor cores, but
// the order of a sum's terms is free, as long as the weight follows it. The block streams the
// weight through shared memory. A warp skips the pieces that none of its rows has.

#include <cstdlib>

#include "ops/common/divider.h"
#include "ops/sparse/cuda/pieces.cuh"

namespace sceneops::sparse_ops {
namespace {

constexpr int kQuad = 4;  // The lanes that share rows, and so the pieces in a slice.
constexpr int kQuads = kWarpSize / kQuad;
constexpr int kLaneRows = 4;  // Those of quad q are q, q + 8, q + 16 and q + 24.
constexpr int kWarpRows = kQuads * kLaneRows;
constexpr int kTapsAtOnce = kWarpSize;
constexpr int kMapStride = kQuads + 1;  // Avoids bank conflicts.

using Entries = Vector<int, kLaneRows>;

// A lane's part of four pieces of the warp's rows.
struct Slice {
  Piece pieces[kLaneRows];
  bool has_row[kLaneRows];
  bool has_any;  // In the whole warp.
};

// The sums of a warp's rows and kColumns channels. In the end a lane has runs of kRun channels:
// run r of lane l starts at (4 r + l % 4) kRun. A slice of the weight is kColumns slots of four
// pieces, and channel_in(slot) says whose they are.

template <class T, int kWidth>
struct MmaSums {
  static constexpr int kColumns = kWidth;
  static constexpr int kRun = min(kColumns / kQuad, 8);
  static constexpr int kTiles = kColumns / 8;

  // A lane holds two columns of each tile. This order makes those of kRun / 2 tiles adjacent.
  static __device__ __forceinline__ int channel_in(int slot) {
    const int tile = slot / 8;
    return (tile / (kRun / 2) * kQuad + slot % 8 / 2) * kRun + tile % (kRun / 2) * 2 + slot % 2;
  }

  __device__ __forceinline__ void add(const Slice& slice, const Piece* weight) {
#if SCENEOPS_HAS_MMA
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const Piece b = weight[tile * kWarpSize + lane_index()];
#pragma unroll
      for (int k = 0; k < 4; k += 2) {
#pragma unroll
        for (int half = 0; half < kLaneRows / 2; ++half) {
          const Piece& upper = slice.pieces[2 * half];
          const Piece& lower = slice.pieces[2 * half + 1];
          mma::m16n8k16<T>(sums[half][tile], {upper[k], lower[k], upper[k + 1], lower[k + 1]}, b[k],
                           b[k + 1]);
        }
      }
    }
#endif
  }

  __device__ __forceinline__ Vector<float, kRun> run_of(int row, int run) const {
    Vector<float, kRun> values;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      values[i] = sums[row / 2][run * kRun / 2 + i / 2][row % 2 * 2 + i % 2];
    }
    return values;
  }

  float sums[kLaneRows / 2][kTiles][4] = {};
};

// Each lane sums its own pieces for all columns, and the quad adds up at the end.
template <class T>
struct FmaSums {
  static constexpr int kRun = kPieceValues<T>;
  static constexpr int kColumns = kQuad * kRun;

  static __device__ __forceinline__ int channel_in(int slot) { return slot; }

  __device__ __forceinline__ void add(const Slice& slice, const Piece* weight) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const auto b = values_in<T>(weight[column * kQuad + lane_index() % kQuad]);
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        const auto a = values_in<T>(slice.pieces[row]);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          if (slice.has_row[row]) sums[row][column] = fma(a[i], b[i], sums[row][column]);
        }
      }
    }
  }

  __device__ __forceinline__ Vector<T, kRun> run_of(int row, int /*run*/) const {
    Vector<T, kRun> values{};
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const T sum = warp_sum(sums[row][column], kQuad);
      if (column / kRun == lane_index() % kQuad) values[column % kRun] = sum;
    }
    return values;
  }

  T sums[kLaneRows][kColumns] = {};
};

struct ConvLaunch : ConvParams {
  Divider tap_pieces;
  Divider column_tiles;
};

template <class T, class Sums, int kWarps, int kSlices>
class ConvBlock {
 public:
  using Value = T;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRows = kWarps * kWarpRows;
  static constexpr int kColumns = Sums::kColumns;

  static int shared_bytes(int64_t taps) {
    return kPieceBytes * (2 * kStagePieces + kWarps * kMapStride * min<int>(taps, kTapsAtOnce));
  }

  __device__ __forceinline__ ConvBlock(const ConvLaunch& params, int64_t first_row,
                                       int first_channel, int64_t rows)
      : params_(params),
        first_row_(first_row + warp_index() * kWarpRows),
        first_channel_(first_channel),
        rows_(rows),
        entries_(dynamic_shared<Entries>() + 2 * kStagePieces +
                 warp_index() * kMapStride * min<int>(params.map.taps, kTapsAtOnce)) {}

  __device__ __forceinline__ void add_taps(int first_tap, int taps) {
    const int pieces = taps * params_.tap_pieces.divisor();
    const int64_t first_piece = int64_t{first_tap} * params_.tap_pieces.divisor();
    stage_weight(0, first_piece, pieces);
    stage_map(first_tap, taps);
    Slice slices[kSlices];
#pragma unroll
    for (int i = 0; i < kSlices; ++i) gather(slices[i], i * kQuad, pieces);

    for (int done = 0, stage = 0; done < pieces; done += kStepPieces, stage ^= 1) {
      cp_async::wait_group<0>();
      __syncthreads();
      const int next = done + kStepPieces;
      if (next < pieces) stage_weight(stage ^ 1, first_piece + next, pieces - next);
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        if (slices[i].has_any) sums_.add(slices[i], stage_at(stage) + i * kSliceStride);
        gather(slices[i], next + i * kQuad, pieces);
      }
    }
  }

  __device__ __forceinline__ void finish() const {
    constexpr int kRun = Sums::kRun;
    using Sum = OpMath<T>;
#pragma unroll
    for (int run = 0; run < kColumns / kQuad / kRun; ++run) {
      const int channel = first_channel_ + (run * kQuad + lane_index() % kQuad) * kRun;
      const bool is_channel = channel < params_.out_channels;
      const auto load = [](const void* array, int64_t place, bool is_there) {
        return array != nullptr && is_there
                   ? load_vector<kRun>(static_cast<const T*>(array) + place)
                   : Vector<T, kRun>{};
      };
      const Vector<T, kRun> bias = load(params_.bias, channel, is_channel);
      Vector<T, kRun> values[kLaneRows];
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        values[i] = load(params_.residual, row_of(i) * params_.out_channels + channel,
                         is_channel && row_of(i) < rows_);
      }
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        const Vector<Sum, kRun> sums = sums_.run_of(i, run);
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          const Sum sum = sums[j] + static_cast<Sum>(bias[j]) + static_cast<Sum>(values[i][j]);
          values[i][j] = static_cast<T>(params_.relu && sum < 0 ? Sum{0} : sum);
        }
        if (!is_channel || row_of(i) >= rows_) continue;
        store_vector(static_cast<T*>(params_.output) + row_of(i) * params_.out_channels + channel,
                     values[i]);
      }
    }
  }

 private:
  static constexpr int kStepPieces = kSlices * kQuad;
  static constexpr int kSliceStride = (kColumns + 1) * kQuad;  // Avoids bank conflicts.
  static constexpr int kStagePieces = kSlices * kSliceStride;

  static __device__ __forceinline__ Piece* stage_at(int stage) {
    return dynamic_shared<Piece>() + stage * kStagePieces;
  }

  __device__ __forceinline__ int64_t row_of(int lane_row) const {
    return first_row_ + lane_row * kQuads + lane_index() / kQuad;
  }

  // Past `pieces` and past the last channel, it writes zeros.
  __device__ __forceinline__ void stage_weight(int stage, int64_t first_piece, int pieces) const {
    constexpr int kSlotsAtOnce = kThreads / kStepPieces;
    const int piece = threadIdx.x % kStepPieces;
    const int64_t row_pieces = params_.map.taps * params_.tap_pieces.divisor();
    const Piece* const source = static_cast<const Piece*>(params_.weight) + first_piece + piece;
    Piece* const target = stage_at(stage) + piece / kQuad * kSliceStride + piece % kQuad;
#pragma unroll
    for (int first = 0; first < kColumns; first += kSlotsAtOnce) {
      const int slot = first + threadIdx.x / kStepPieces;
      if (kColumns < kSlotsAtOnce && slot >= kColumns) break;
      const int channel = first_channel_ + Sums::channel_in(slot);
      cp_async::copy<1>(target + slot * kQuad, source + channel * row_pieces,
                        piece < pieces && channel < params_.out_channels);
    }
    cp_async::commit_group();
  }

  // Transposes the warp's rows of the map, so that one load gives a lane the entries of a tap.
  __device__ __forceinline__ void stage_map(int first_tap, int taps) const {
    const NeighborMap& map = params_.map;
    const int rows = static_cast<int>(min<int64_t>(rows_ - first_row_, kWarpRows));
    if (lane_index() < taps) {
      const int* const column = map.entries + first_row_ * map.taps + first_tap + lane_index();
      Entries entries[kQuads];
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        entries[row % kQuads][row / kQuads] =
            row < rows ? column[row * static_cast<int>(map.taps)] : kAbsent;
      }
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        entries_[lane_index() * kMapStride + quad] = entries[quad];
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void gather(Slice& slice, int first_piece, int pieces) const {
    int tap = first_piece + lane_index() % kQuad;
    const bool is_piece = tap < pieces;
    const Piece* const source =
        static_cast<const Piece*>(params_.features) + params_.tap_pieces.divmod(tap);
    const Entries entries = is_piece ? entries_[tap * kMapStride + lane_index() / kQuad]
                                     : Entries{kAbsent, kAbsent, kAbsent, kAbsent};
    const unsigned row_bytes = params_.tap_pieces.divisor() * kPieceBytes;
    bool has_any = false;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const auto input = static_cast<unsigned>(entries[i]);
      slice.has_row[i] = input < static_cast<unsigned>(params_.map.inputs);
      slice.pieces[i] = slice.has_row[i] ? *advanced(source, uint64_t{input} * row_bytes) : Piece{};
      has_any |= slice.has_row[i];
    }
    slice.has_any = __any_sync(kFullMask, has_any);
  }

  const ConvLaunch& params_;
  int64_t first_row_;
  int first_channel_;
  int64_t rows_;
  Entries* entries_;
  Sums sums_;
};

template <class Block, int kBlocks>
__global__ void __launch_bounds__(Block::kThreads, kBlocks) conv_kernel(const ConvLaunch params) {
  int tile = blockIdx.x;
  const int first_channel = params.column_tiles.divmod(tile) * Block::kColumns;
  const int64_t first_row = int64_t{tile} * Block::kRows;
  const int64_t rows = Rows{params.map.rows, params.count}.size();
  if (first_row >= rows) return;
  Block block(params, first_row, first_channel, rows);
  const auto taps = static_cast<int>(params.map.taps);
#pragma unroll 1
  for (int first = 0; first < taps; first += kTapsAtOnce) {
    if (first > 0) __syncthreads();
    block.add_taps(first, min(taps - first, kTapsAtOnce));
  }
  block.finish();
}

template <class Block, int kBlocks>
void launch_conv(const Gpu& gpu, const ConvParams& params) {
  const auto column_tiles = static_cast<int>(ceil_div(params.out_channels, Block::kColumns));
  const auto tap_pieces =
      static_cast<int>(params.in_channels / kPieceValues<typename Block::Value>);
  ConvLaunch launched{params, Divider(max(tap_pieces, 1)), Divider(column_tiles)};
  if (tap_pieces == 0) launched.map.taps = 0;
  launch(conv_kernel<Block, kBlocks>, gpu, ceil_div(params.map.rows, Block::kRows) * column_tiles,
         Block::kThreads, Block::shared_bytes(params.map.taps), launched);
}

template <class T, int kColumns, int kWarps = 4, int kSlices = 4>
using MmaBlock = ConvBlock<T, MmaSums<T, kColumns>, kWarps, kSlices>;

}  // namespace

bool has_tensor_cores(const Gpu& /*gpu*/) {
  return compiled_architecture(conv_kernel<MmaBlock<__half, 16>, 4>) >= mma::kArchitecture;
}

void convolve(const Gpu& gpu, const ConvParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if constexpr (!kIsHalf<T>) {
      launch_conv<ConvBlock<T, FmaSums<T>, 4, 2>, 3>(gpu, params);
    } else if (params.out_channels <= 16) {
      launch_conv<MmaBlock<T, 16>, 4>(gpu, params);
    } else if (params.out_channels <= 32) {
      launch_conv<MmaBlock<T, 32>, 3>(gpu, params);
    } else {
      launch_conv<MmaBlock<T, 64>, 3>(gpu, params);
    }
  });
}

}  // namespace sceneops::sparse_ops
