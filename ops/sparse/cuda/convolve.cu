// Sparse convolution as an output-stationary implicit GEMM, which needs no atomics.
//
// A warp sums 32 rows of the result. Four lanes read four consecutive pieces of each of four rows
// straight into registers, a step before they use them. That is no layout of the tensor cores, but
// the order of a sum's terms is free, as long as the weight follows it. The block streams the
// weight through shared memory. A warp skips the pieces that none of its rows has.

#include <cuda/std/array>

#include "ops/common/divider.h"
#include "ops/sparse/cuda/pieces.cuh"

namespace sceneops::sparse_ops {
namespace {

constexpr int kQuad = 4;  // The lanes that share rows, and so the pieces in a slice.
constexpr int kQuads = kWarpSize / kQuad;
constexpr int kLaneRows = 4;  // Those of quad q are q, q + 8, q + 16 and q + 24.
constexpr int kWarpRows = kQuads * kLaneRows;
constexpr int kTapsAtOnce = kWarpSize;
constexpr int kMapStride = kTapsAtOnce + kQuad;  // Avoids bank conflicts.

// Gives zeros unless the piece is wanted. Given a branch, the compiler would move the arithmetic of
// the address into each copy of it.
__device__ __forceinline__ Piece load_if(bool is_wanted, const Piece* source) {
  Piece piece{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(piece[0]), "+r"(piece[1]), "+r"(piece[2]), "+r"(piece[3])
      : "l"(source), "r"(static_cast<int>(is_wanted)));
  return piece;
}

// A lane's part of four pieces of the warp's rows.
struct Slice {
  Piece pieces[kLaneRows];
  unsigned rows;  // A bit for each that has a neighbour.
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
  static __device__ __forceinline__ int channel_in(unsigned slot) {
    const unsigned tile = slot / 8;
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

  static __device__ __forceinline__ int channel_in(unsigned slot) { return slot; }

  __device__ __forceinline__ void add(const Slice& slice, const Piece* weight) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const auto b = values_in<T>(weight[column * kQuad + lane_index() % kQuad]);
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        const auto a = values_in<T>(slice.pieces[row]);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          if (has_bit(slice.rows, row)) sums[row][column] = fma(a[i], b[i], sums[row][column]);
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
  int64_t filter_bytes;  // Of an output channel.
};

template <class T, class Sums>
class ConvBlock {
 public:
  using Value = T;
  static constexpr int kWarps = 4;
  static constexpr int kSlices = 2;  // Of a step.
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRows = kWarps * kWarpRows;
  static constexpr int kColumns = Sums::kColumns;

  static int shared_bytes() {
    return 2 * kStagePieces * kPieceBytes + kRows * kMapStride * sizeof(int);
  }

  __device__ __forceinline__ ConvBlock(const ConvLaunch& params, int64_t first_row,
                                       int first_channel, int64_t rows)
      : params_(params),
        first_row_(first_row + warp_index() * kWarpRows),
        first_channel_(first_channel),
        rows_(rows),
        entries_(reinterpret_cast<int*>(stage_at(2)) + warp_index() * kWarpRows * kMapStride) {}

  __device__ __forceinline__ void add_taps(int first_tap, int taps) {
    const int pieces = taps * params_.tap_pieces.divisor();
    // Each thread stages one piece of every step, for several channels.
    const int channel = first_channel_ + Sums::channel_in(threadIdx.x / kStepPieces);
    const int piece = threadIdx.x % kStepPieces;
    const Piece* const weight =
        static_cast<const Piece*>(params_.weight) + piece +
        (channel * params_.map.taps + first_tap) * params_.tap_pieces.divisor();
    const int channels_left = static_cast<int>(params_.out_channels) - channel;
    stage_weight(0, weight, piece < pieces ? channels_left : 0);
    stage_map(first_tap, taps);
    cp_async::wait_group<0>();
    __syncthreads();
    Step current = masked(gather(0, pieces));

#pragma unroll 1
    for (int first = kStepPieces, stage = 0; first < pieces + kStepPieces;
         first += kStepPieces, stage ^= 1) {
      // Loads share one scoreboard, so starting them further ahead would not help.
      const Step next = gather(first, pieces);
      stage_weight(stage ^ 1, weight + first, first + piece < pieces ? channels_left : 0);
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        if (__any_sync(kFullMask, current[i].rows != 0))
          sums_.add(current[i], stage_at(stage) + i * kSliceStride);
      }
      current = masked(next);
      cp_async::wait_group<0>();
      __syncthreads();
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
        return array != nullptr && is_there ? load_words<kRun>(static_cast<const T*>(array) + place)
                                            : Words<T, kRun>{};
      };
      const auto bias = bit_cast<Vector<T, kRun>>(load(params_.bias, channel, is_channel));
      Words<T, kRun> residuals[kLaneRows];
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        residuals[i] = load(params_.residual, row_of(i) * params_.out_channels + channel,
                            is_channel && row_of(i) < rows_);
      }
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        const Vector<Sum, kRun> sums = sums_.run_of(i, run);
        auto values = bit_cast<Vector<T, kRun>>(residuals[i]);
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          const Sum sum = sums[j] + static_cast<Sum>(bias[j]) + static_cast<Sum>(values[j]);
          values[j] = static_cast<T>(params_.relu && sum < 0 ? Sum{0} : sum);
        }
        if (!is_channel || row_of(i) >= rows_) continue;
        store_vector(static_cast<T*>(params_.output) + row_of(i) * params_.out_channels + channel,
                     values);
      }
    }
  }

 private:
  using Step = cuda::std::array<Slice, kSlices>;

  static constexpr int kStepPieces = kSlices * kQuad;
  static constexpr int kSliceStride = (kColumns + 1) * kQuad;  // Avoids bank conflicts.
  static constexpr int kStagePieces = kSlices * kSliceStride;

  static __device__ __forceinline__ Piece* stage_at(int stage) {
    return dynamic_shared<Piece>() + stage * kStagePieces;
  }

  __device__ __forceinline__ int64_t row_of(int lane_row) const {
    return first_row_ + lane_row * kQuads + lane_index() / kQuad;
  }

  // It writes zeros for the channels from `channels` on, counted from the thread's first.
  __device__ __forceinline__ void stage_weight(int stage, const Piece* source, int channels) const {
    constexpr int kSlotsAtOnce = kThreads / kStepPieces;
    const unsigned piece = threadIdx.x % kStepPieces;
    const unsigned slot = threadIdx.x / kStepPieces;
    if (kColumns < kSlotsAtOnce && slot >= kColumns) return;
    Piece* const target =
        stage_at(stage) + piece / kQuad * kSliceStride + slot * kQuad + piece % kQuad;
#pragma unroll
    for (int first = 0; first < kColumns; first += kSlotsAtOnce) {
      const int channel = Sums::channel_in(first);  // It only moves bits, so channels add up.
      cp_async::copy<1>(target + first * kQuad, advanced(source, channel * params_.filter_bytes),
                        channel < channels);
    }
    cp_async::commit_group();
  }

  // Rows past the end read the input's first row, and are never stored.
  __device__ __forceinline__ void stage_map(int first_tap, int taps) const {
    const NeighborMap& map = params_.map;
    const int rows = static_cast<int>(rows_ - first_row_);
    const int* const column = map.entries + first_row_ * map.taps + first_tap + lane_index();
    if (lane_index() < taps) {
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        cp_async::copy<1>(entries_ + row * kMapStride + lane_index(),
                          column + row * static_cast<int>(map.taps), row < rows);
      }
    }
    cp_async::commit_group();
  }

  // The zeros are there already. But a product's operand takes words of two pieces, and after a
  // mere copy the compiler would pair them up again for each product.
  static __device__ __forceinline__ Step masked(Step step) {
#pragma unroll
    for (Slice& slice : step) {
#pragma unroll
      for (int i = 0; i < 4 * kLaneRows; ++i) {
        if (!has_bit(slice.rows, i / 4)) slice.pieces[i / 4][i % 4] = 0;
      }
    }
    return step;
  }

  __device__ __forceinline__ Step gather(int first_piece, int pieces) const {
    const unsigned row_bytes = params_.tap_pieces.divisor() * kPieceBytes;
    Step step;
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      const int piece = first_piece + i * kQuad + threadIdx.x % kQuad;
      const unsigned inputs = piece < pieces ? params_.map.inputs : 0;
      int tap = min(piece, pieces - 1);
      const Piece* const source =
          static_cast<const Piece*>(params_.features) + params_.tap_pieces.divmod(tap);
      const int* const entries = entries_ + threadIdx.x % kWarpSize / kQuad * kMapStride + tap;
      step[i].rows = 0;
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        const auto input = static_cast<unsigned>(entries[row * kQuads * kMapStride]);
        if (input < inputs) step[i].rows |= 1U << row;
        step[i].pieces[row] =
            load_if(input < inputs, advanced(source, uint64_t{input} * row_bytes));
      }
    }
    return step;
  }

  const ConvLaunch& params_;
  int64_t first_row_;
  int first_channel_;
  int64_t rows_;
  int* entries_;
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
    block.add_taps(first, min(taps - first, kTapsAtOnce));
  }
  block.finish();
}

template <class Block, int kBlocks>
void launch_conv(const Gpu& gpu, const ConvParams& params) {
  const auto column_tiles = static_cast<int>(ceil_div(params.out_channels, Block::kColumns));
  const auto tap_pieces =
      static_cast<int>(params.in_channels / kPieceValues<typename Block::Value>);
  ConvLaunch launched{params, Divider(max(tap_pieces, 1)), Divider(column_tiles),
                      params.map.taps * tap_pieces * kPieceBytes};
  if (tap_pieces == 0 || params.map.inputs == 0) launched.map.taps = 0;
  launch(conv_kernel<Block, kBlocks>, gpu, ceil_div(params.map.rows, Block::kRows) * column_tiles,
         Block::kThreads, Block::shared_bytes(), launched);
}

template <class T, int kColumns>
using MmaBlock = ConvBlock<T, MmaSums<T, kColumns>>;

}  // namespace

bool has_tensor_cores(const Gpu& /*gpu*/) {
  return compiled_architecture(conv_kernel<MmaBlock<__half, 16>, 4>) >= mma::kArchitecture;
}

void convolve(const Gpu& gpu, const ConvParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if constexpr (!kIsHalf<T>) {
      launch_conv<ConvBlock<T, FmaSums<T>>, 3>(gpu, params);
    } else if (params.out_channels <= 16) {
      launch_conv<MmaBlock<T, 16>, 4>(gpu, params);
    } else if (params.out_channels <= 32) {
      launch_conv<MmaBlock<T, 32>, 4>(gpu, params);
    } else {
      launch_conv<MmaBlock<T, 64>, 3>(gpu, params);
    }
  });
}

}  // namespace sceneops::sparse_ops
