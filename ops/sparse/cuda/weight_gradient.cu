// The gradient of the weight: the product of the transposed gradient and the gathered neighbours.
//
// A block sums a tile of it over one part of the rows, which it streams through shared memory. A
// second kernel adds the parts in order. Their number depends only on the sizes, so results repeat.

#include "ops/common/cuda/for_each.cuh"
#include "ops/sparse/cuda/pieces.cuh"

namespace sceneops::sparse_ops {
namespace {

constexpr int kGradientThreads = 128;
constexpr int kStepRows = 32;
constexpr int kTilePieces = 16;  // Of the neighbours, in a tile's row.
// Of shared memory. Every GPU has room for these.
template <class T>
constexpr int kStagesOf = kIsHalf<T> ? 3 : 2;

template <class T, int kOuts>
struct Stage {
  static constexpr int kGradPieces = kOuts / kPieceValues<T>;

  // One more piece in each row avoids bank conflicts.
  Piece neighbors[kStepRows][kTilePieces + 1];
  Piece grads[kStepRows][kGradPieces + 1];
  bool has_neighbor[kStepRows][kTilePieces];  // Tensor cores take the zeros instead.
};

// The sums of a tile. for_each(use) calls use(out, column, sums) for a lane's runs of columns.

// A warp has all of the tile's output channels, and a quarter of its columns.
template <class T, int kOuts>
struct MmaTile {
  __device__ __forceinline__ void add(const Stage<T, kOuts>& stage) {
#if SCENEOPS_HAS_MMA
    const int matrix = lane_index() / 8;
#pragma unroll
    for (int first = 0; first < kStepRows; first += 16) {
      const int row = first + lane_index() % 8;
      mma::Fragment b[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        b[i] = mma::ldmatrix_x4<true>(
            &stage.neighbors[row + matrix % 2 * 8][4 * warp_index() + 2 * i + matrix / 2]);
      }
#pragma unroll
      for (int out = 0; out < kOuts / 16; ++out) {
        const mma::Fragment a =
            mma::ldmatrix_x4<true>(&stage.grads[row + matrix / 2 * 8][2 * out + matrix % 2]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          mma::m16n8k16<T>(sums[out][i], a, b[i / 2].pairs[i % 2 * 2],
                           b[i / 2].pairs[i % 2 * 2 + 1]);
        }
      }
    }
#endif
  }

  template <class Use>
  __device__ __forceinline__ void for_each(Use use) const {
#pragma unroll
    for (int eighth = 0; eighth < kOuts / 8; ++eighth) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const pair = sums[eighth / 2][i] + eighth % 2 * 2;
        use(8 * eighth + lane_index() / 4, 8 * (4 * warp_index() + i) + lane_index() % 4 * 2,
            Vector<float, 2>{pair[0], pair[1]});
      }
    }
  }

  float sums[kOuts / 16][4][4] = {};
};

// A thread has one piece of the columns, and an eighth of the output channels.
template <class T, int kOuts>
struct FmaTile {
  static constexpr int kOwnOuts = kOuts * kTilePieces / kGradientThreads;

  static __device__ __forceinline__ int first_out() { return threadIdx.x / kTilePieces * kOwnOuts; }

  __device__ __forceinline__ void add(const Stage<T, kOuts>& stage) {
#pragma unroll 8
    for (int row = 0; row < kStepRows; ++row) {
      const bool is_there = stage.has_neighbor[row][threadIdx.x % kTilePieces];
      const auto values = values_in<T>(stage.neighbors[row][threadIdx.x % kTilePieces]);
      const auto grads =
          load_vector<kOwnOuts>(reinterpret_cast<const T*>(stage.grads[row]) + first_out());
#pragma unroll
      for (int out = 0; out < kOwnOuts; ++out) {
#pragma unroll
        for (int i = 0; i < kPieceValues<T>; ++i) {
          if (is_there) sums[out][i] += grads[out] * values[i];
        }
      }
    }
  }

  template <class Use>
  __device__ __forceinline__ void for_each(Use use) const {
#pragma unroll
    for (int out = 0; out < kOwnOuts; ++out) {
      use(first_out() + out, threadIdx.x % kTilePieces * kPieceValues<T>, sums[out]);
    }
  }

  Vector<T, kPieceValues<T>> sums[kOwnOuts] = {};
};

struct GradientLaunch : WeightGradientParams {
  int64_t columns;  // The taps times the input channels.
  int64_t out_tiles;
  int64_t part_rows;
  void* parts;
};

template <class T, int kOuts>
__global__ void __launch_bounds__(kGradientThreads) gradient_kernel(const GradientLaunch params) {
  constexpr int kStages = kStagesOf<T>;
  constexpr int kValues = kPieceValues<T>;
  constexpr int kRowsAtOnce = kGradientThreads / kTilePieces;
  constexpr int kOwnRows = kStepRows / kRowsAtOnce;
  constexpr int kGradPieces = Stage<T, kOuts>::kGradPieces;
  Stage<T, kOuts>* const stages = dynamic_shared<Stage<T, kOuts>>();
  const int64_t first_out = blockIdx.x % params.out_tiles * kOuts;
  const int64_t first_column = blockIdx.x / params.out_tiles * kTilePieces * kValues;
  const int64_t begin = blockIdx.y * params.part_rows;
  const int64_t end = min(begin + params.part_rows, params.map.rows);

  // A thread gathers the same piece of every row. It reads the map a step ahead of that.
  const int piece = threadIdx.x % kTilePieces;
  const int own_row = threadIdx.x / kTilePieces;
  const int64_t column = first_column + piece * kValues;
  const int* const entries = params.map.entries + column / params.in_channels;
  const T* const features = static_cast<const T*>(params.features) + column % params.in_channels;
  int inputs[kOwnRows];
  const auto read_map = [&](int64_t first) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int64_t row = first + own_row + i * kRowsAtOnce;
      inputs[i] = row < end && column < params.columns ? entries[row * params.map.taps] : kAbsent;
    }
  };
  const auto fill = [&](Stage<T, kOuts>& stage, int64_t first) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const bool is_there = is_inside(inputs[i], static_cast<int>(params.map.inputs));
      if constexpr (!kIsHalf<T>) stage.has_neighbor[own_row + i * kRowsAtOnce][piece] = is_there;
      cp_async::copy<1>(&stage.neighbors[own_row + i * kRowsAtOnce][piece],
                        reinterpret_cast<const Piece*>(features + inputs[i] * params.in_channels),
                        is_there);
    }
    read_map(first + kStepRows);
#pragma unroll
    for (int done = 0; done < kStepRows * kGradPieces; done += kGradientThreads) {
      const int row = (done + threadIdx.x) / kGradPieces;
      if (row >= kStepRows) break;
      const int64_t out = first_out + threadIdx.x % kGradPieces * kValues;
      const T* const grad =
          static_cast<const T*>(params.grad) + (first + row) * params.out_channels + out;
      cp_async::copy<1>(&stage.grads[row][threadIdx.x % kGradPieces],
                        reinterpret_cast<const Piece*>(grad),
                        first + row < end && out < params.out_channels);
    }
    cp_async::commit_group();
  };

  read_map(begin);
#pragma unroll
  for (int i = 0; i < kStages - 1; ++i) fill(stages[i], begin + i * kStepRows);
  std::conditional_t<kIsHalf<T>, MmaTile<T, kOuts>, FmaTile<T, kOuts>> tile;
  int stage = 0;
  for (int64_t first = begin; first < end; first += kStepRows) {
    cp_async::wait_group<kStages - 2>();
    __syncthreads();
    fill(stages[stage == 0 ? kStages - 1 : stage - 1], first + (kStages - 1) * kStepRows);
    tile.add(stages[stage]);
    stage = stage == kStages - 1 ? 0 : stage + 1;
  }
  cp_async::wait_group<0>();

  OpMath<T>* const part =
      static_cast<OpMath<T>*>(params.parts) + blockIdx.y * params.out_channels * params.columns;
  tile.for_each([&](int out, int offset, const auto& sums) {
    if (first_out + out >= params.out_channels || first_column + offset >= params.columns) return;
    store_vector(part + (first_out + out) * params.columns + first_column + offset, sums);
  });
}

template <class T>
struct AddParts {
  const OpMath<T>* parts;
  int64_t count;
  int64_t size;
  T* total;

  __device__ __forceinline__ void operator()(int64_t index) const {
    OpMath<T> sum = 0;
#pragma unroll 16
    for (int64_t part = 0; part < count; ++part) sum += parts[part * size + index];
    total[index] = static_cast<T>(sum);
  }
};

template <class T, int kOuts>
void launch_gradient(const Gpu& gpu, const WeightGradientParams& params) {
  constexpr int64_t kBlocksWanted = 512;
  const int64_t columns = params.map.taps * params.in_channels;
  const int64_t out_tiles = ceil_div(params.out_channels, kOuts);
  const int64_t tiles = out_tiles * ceil_div(columns, kTilePieces * kPieceValues<T>);
  const int64_t share = ceil_div(params.map.rows, max<int64_t>(kBlocksWanted / tiles, 1));
  const auto part_rows = round_up(max<int64_t>(share, 4 * kStepRows), kStepRows);
  const int64_t count = ceil_div(params.map.rows, part_rows);
  const int64_t size = params.out_channels * columns;
  const DeviceBuffer<OpMath<T>> parts(count * size);
  if (count > 0) {
    launch(gradient_kernel<T, kOuts>, gpu, dim3(tiles, count), kGradientThreads,
           kStagesOf<T> * sizeof(Stage<T, kOuts>),
           GradientLaunch{params, columns, out_tiles, part_rows, parts.get()});
  }
  for_each_item<64>(gpu, size,
                    AddParts<T>{parts.get(), count, size, static_cast<T*>(params.grad_weight)});
}

}  // namespace

void weight_gradient(const Gpu& gpu, const WeightGradientParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) < sizeof(double)) {
      if (params.out_channels > 32) return launch_gradient<T, 64>(gpu, params);
      if (params.out_channels > 16) return launch_gradient<T, 32>(gpu, params);
    }
    launch_gradient<T, 16>(gpu, params);
  });
}

}  // namespace sceneops::sparse_ops
