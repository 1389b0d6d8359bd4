// The lookup. A block takes 32 pixels and one level. It puts their windows' scores into shared
// memory, by reading a pyramid or by dot products, and then blends them into coalesced results.

#include "ops/common/cuda/mma.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/common/divider.h"
#include "ops/lookup/kernels.h"

namespace sceneops::lookup_ops {
namespace {

constexpr int kTilePixels = 32;
// A larger window is cut into parts of this many samples a side, each for a block of its own.
constexpr int kPartSide = 9;
constexpr int kScoreSide = kPartSide + 1;
constexpr int kReadThreads = kTilePixels * kScoreSide;

struct LookupLaunch : LookupParams {
  // A tile is 2^width_bits pixels wide. One that is a single row may wrap around to the next.
  int width_bits;
  Divider map_width;
  Divider tiles_across;
  Divider image_tiles;
  Divider level_count;
  Divider parts_across;
  Divider parts_down;
  Divider part_rows;     // Of samples.
  Divider part_samples;  // Of one pixel.
  Divider part_score_columns;
  int part_columns;
  int64_t first_image;
};

template <class Real>
struct Tile {
  // The odd stride keeps the pixels in different banks.
  Real scores[kTilePixels][kScoreSide * kScoreSide + 1];
  Vector<Real, 4> weights[kTilePixels];  // Of a sample's four scores, row by row.
  int pixels[kTilePixels];               // In the image, or -1.
};

// What one block does.
struct Part {
  __device__ __forceinline__ explicit Part(const LookupLaunch& params) : tile(blockIdx.x) {
    left = params.parts_across.divmod(tile) * kPartSide;
    top = params.parts_down.divmod(tile) * kPartSide;
    level = params.level_count.divmod(tile);
    int images = tile;
    tile = params.image_tiles.divmod(images);
    image = params.first_image + images;
  }

  struct Pixel {
    int row;
    int column;
    int index;  // In the image, or -1 past its edge.
  };

  __device__ __forceinline__ Pixel pixel(const LookupLaunch& params, int slot) const {
    int row = tile;
    int column = 0;
    if (1 << params.width_bits == kTilePixels) {
      row = tile * kTilePixels + slot;
      column = params.map_width.divmod(row);
    } else {
      column = (params.tiles_across.divmod(row) << params.width_bits) +
               (slot & ((1 << params.width_bits) - 1));
      row = row * (kTilePixels >> params.width_bits) + (slot >> params.width_bits);
    }
    const bool exists = row < params.height && column < params.width;
    return {row, column, exists ? row * params.width + column : -1};
  }

  int tile;
  int left;
  int top;
  int level;
  int64_t image;
};

template <class Real>
__device__ __forceinline__ Vector<Real, 4> weights_of(const Window<Real>& window) {
  const auto [x, y] = window;
  return {x.low * y.low, x.high * y.low, x.low * y.high, x.high * y.high};
}

// The whole block calls it, once the tile is filled.
template <class T, int kThreads>
__device__ __forceinline__ void blend(const LookupLaunch& params, const Part& part,
                                      const Tile<OpMath<T>>& tile) {
  const int64_t plane = int64_t{params.height} * params.width;
  const int samples = params.part_samples.divisor();
  const int below = params.levels.is_stereo ? 0 : kScoreSide;
  // Calls write(channel, value), unless the sample lies past the window.
  const auto with_sample = [&](int slot, const auto& weights, int column, auto write) {
    const int row = params.part_rows.divmod(column);
    if (part.left + column >= params.columns() || part.top + row >= params.rows()) return;
    const auto* const scores = &tile.scores[slot][row * kScoreSide + column];
    auto sum = weights[0] * scores[0] + weights[1] * scores[1];
    if (below != 0) sum += weights[2] * scores[below] + weights[3] * scores[below + 1];
    write((part.level * params.columns() + part.left + column) * params.rows() + part.top + row,
          static_cast<T>(sum));
  };
  __syncthreads();

  if (params.padded_channels == 0) {
    const int slot = lane_index();
    if (tile.pixels[slot] < 0) return;
    const auto weights = tile.weights[slot];
    T* const target = static_cast<T*>(params.result) +
                      part.image * params.result_channels() * plane + tile.pixels[slot];
    for (int sample = warp_index(); sample < samples; sample += kThreads / kWarpSize) {
      with_sample(slot, weights, sample,
                  [&](int channel, T value) { target[channel * plane] = value; });
    }
    return;
  }
  const auto pixel_at = [&](int slot) {
    return static_cast<T*>(params.result) +
           (part.image * plane + tile.pixels[slot]) * params.padded_channels;
  };
  for (int index = threadIdx.x; index < kTilePixels * samples; index += kThreads) {
    int slot = index;
    const int sample = params.part_samples.divmod(slot);
    if (tile.pixels[slot] < 0) continue;
    with_sample(slot, tile.weights[slot], sample,
                [&](int channel, T value) { pixel_at(slot)[channel] = value; });
  }
  if (part.level + part.left + part.top != 0) return;
  for (int slot = warp_index(); slot < kTilePixels; slot += kThreads / kWarpSize) {
    if (tile.pixels[slot] < 0) continue;
    for (int channel = params.result_channels() + lane_index(); channel < params.padded_channels;
         channel += kWarpSize) {
      pixel_at(slot)[channel] = T{};
    }
  }
}

// A thread reads one column of a pixel's scores, all at once.
template <class T>
__global__ void __launch_bounds__(kReadThreads) read_kernel(const LookupLaunch params) {
  using Real = OpMath<T>;
  __shared__ Tile<Real> tile;
  const Part part(params);
  const int slot = threadIdx.x / kScoreSide;
  const int i = threadIdx.x % kScoreSide;
  const Part::Pixel pixel = part.pixel(params, slot);
  if (i == 0) tile.pixels[slot] = pixel.index;
  if (pixel.index >= 0 && i <= params.part_columns) {
    const Window<Real> window =
        params.window<Real>(part.image, pixel.row, pixel.column, part.level);
    if (i == 0) tile.weights[slot] = weights_of(window);
    const Level level = params.levels[part.level];
    const int column = window.x.first + part.left + i;
    const int top = window.y.first + part.top;
    const int rows = is_inside(column, level.width) ? params.score_rows() - part.top : 0;
    const T* source =
        static_cast<const T*>(params.pyramid) +
        (part.image * params.height * params.width + pixel.index) * params.levels.places +
        level.start + int64_t{top} * level.width + column;
    T scores[kScoreSide];
#pragma unroll
    for (int j = 0; j < kScoreSide; ++j, source += level.width) {
      scores[j] = j < rows && is_inside(top + j, level.height) ? *source : T{};
    }
#pragma unroll
    for (int j = 0; j < kScoreSide; ++j) {
      tile.scores[slot][j * kScoreSide + i] = static_cast<Real>(scores[j]);
    }
  }
  blend<T, kReadThreads>(params, part, tile);
}

constexpr int kProductThreads = 256;
constexpr int kProductBlocks = 4;  // Of a multiprocessor: this caps the registers.
constexpr int kGroupLanes = 8;     // They read one cache line.
constexpr int kGroups = kWarpSize / kGroupLanes;
constexpr int kHeldLines = 4;  // Of the first map's pixel, in registers.
constexpr int kInFlight = 2;   // The dot products of a group.

using Piece = Vector<uint32_t, kPieceBytes / sizeof(uint32_t)>;

// A dot product of which each lane of a group holds a piece at a time.
template <class T>
struct Dot {
  using Real = OpMath<T>;
  using Values = Vector<T, kPieceBytes / sizeof(T)>;

  // The piece of the first map's line that this lane must bring.
  static __device__ __forceinline__ int source_piece() { return lane_index() % kGroupLanes; }

  __device__ __forceinline__ void add(const Piece& source, const Piece& target) {
    const auto first = bit_cast<Values>(source);
    const auto second = bit_cast<Values>(target);
#pragma unroll
    for (int i = 0; i < kPieceBytes / static_cast<int>(sizeof(T)); ++i) {
      sum += static_cast<Real>(first[i]) * static_cast<Real>(second[i]);
    }
  }

  // In the group's first lane.
  __device__ __forceinline__ Real total() const {
    return warp_sum(sum, kGroupLanes);
  }

  Real sum = 0;
};

#if SCENEOPS_HAS_MMA
// Converting half types would take longer than reading them, so the pieces go to the tensor cores
// as they are. A group's line then fills four rows of the left matrix: each half of the line has
// one for its even words and one for its odd ones. The right matrix has the first map's line in
// four such columns, and the dot product is the sum of that square's diagonal.
template <class T>
requires(sizeof(T) == 2) struct Dot<T> {
  static __device__ __forceinline__ int source_piece() {
    return (lane_index() >> 3 & 1) * 4 + lane_index() % 4;
  }

  __device__ __forceinline__ void add(const Piece& source, const Piece& target) {
    const bool is_odd = (lane_index() & 4) != 0;
    mma::m16n8k16<T>(sums, bit_cast<mma::Fragment>(target), is_odd ? source[1] : source[0],
                     is_odd ? source[3] : source[2]);
  }

  __device__ __forceinline__ float total() const {
    const float half = sums[0] + sums[3];
    return half + __shfl_xor_sync(kFullMask, half, 5);
  }

  float sums[4] = {};
};
#endif

// A score that lies inside its level.
struct alignas(2 * sizeof(int)) Wanted {
  int place;
  int slot;  // Among its pixel's scores in the tile.
};

// Adds the products over the first kHeldLines lines of `source` and `features`, of which `pieces`
// exist.
template <class T, bool kIsWhole>
__device__ __forceinline__ void add_products(const Piece* source, const Piece* features, int pieces,
                                             unsigned pixel_bytes, const Wanted* wanted, int count,
                                             OpMath<T> scale, OpMath<T>* scores) {
  const auto load = [&](const Piece* lines, int line, int piece) {
    return kIsWhole || line * kGroupLanes + piece < pieces ? lines[line * kGroupLanes] : Piece{};
  };
  const int own_piece = lane_index() % kGroupLanes;
  const int source_piece = Dot<T>::source_piece();
  Piece held[kHeldLines];
#pragma unroll
  for (int line = 0; line < kHeldLines; ++line) {
    held[line] = load(source + source_piece, line, source_piece);
  }
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight * kGroups) {
    const int index = first + lane_index() / kGroupLanes;
    Piece others[kInFlight][kHeldLines];
    int slots[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const Wanted score = wanted[min(index + k * kGroups, count - 1)];
      const Piece* const target = advanced(
          features + own_piece, uint64_t{static_cast<unsigned>(score.place)} * pixel_bytes);
      slots[k] = score.slot;
#pragma unroll
      for (int line = 0; line < kHeldLines; ++line) others[k][line] = load(target, line, own_piece);
    }
    __syncwarp();  // Or the compiler waits for some loads before it starts the others.
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      Dot<T> dot;
#pragma unroll
      for (int line = 0; line < kHeldLines; ++line) dot.add(held[line], others[k][line]);
      const OpMath<T> total = dot.total();
      if (own_piece == 0 && index + k * kGroups < count) scores[slots[k]] += total * scale;
    }
  }
}

// A warp takes one pixel at a time. Its neighbours read nearly the same features, which stay in L1.
template <class T>
__global__ void __launch_bounds__(kProductThreads, kProductBlocks)
    product_kernel(const LookupLaunch params) {
  using Real = OpMath<T>;
  constexpr int kWarps = kProductThreads / kWarpSize;
  __shared__ Tile<Real> tile;
  __shared__ Wanted lists[kWarps][kScoreSide * kScoreSide];
  Wanted* const wanted = lists[uniform_warp_index()];
  const Part part(params);
  const Level level = params.levels[part.level];
  const int pieces = params.channels * static_cast<int>(sizeof(T)) / kPieceBytes;
  const int scores = params.part_score_columns.divisor() *
                     (params.levels.is_stereo ? 1 : params.part_rows.divisor() + 1);

  for (int slot = uniform_warp_index(); slot < kTilePixels; slot += kWarps) {
    const Part::Pixel pixel = part.pixel(params, slot);
    if (lane_index() == 0) tile.pixels[slot] = pixel.index;
    if (pixel.index < 0) continue;
    const Window<Real> window =
        params.window<Real>(part.image, pixel.row, pixel.column, part.level);
    if (lane_index() == 0) tile.weights[slot] = weights_of(window);
    int count = 0;
    __syncwarp();
    for (int first = 0; first < scores; first += kWarpSize) {
      const bool is_score = first + lane_index() < scores;
      int j = first + lane_index();
      const int i = params.part_score_columns.divmod(j);
      const int place = level.place(window.y.first + part.top + j, window.x.first + part.left + i);
      const unsigned inside = ballot(is_score && place >= 0);
      if (is_score) tile.scores[slot][j * kScoreSide + i] = 0;
      if (is_score && place >= 0)
        wanted[count + lanes_before(inside)] = {place, j * kScoreSide + i};
      count += __popc(inside);
    }
    __syncwarp();

    const Piece* const source = static_cast<const Piece*>(params.first) +
                                (part.image * params.height * params.width + pixel.index) * pieces;
    const Piece* const features = static_cast<const Piece*>(params.features) +
                                  params.first_feature(part.image, pixel.row) * pieces;
    for (int piece = 0; piece < pieces; piece += kHeldLines * kGroupLanes) {
      dispatch_bool(pieces - piece >= kHeldLines * kGroupLanes, [&](auto is_whole) {
        add_products<T, is_whole>(source + piece, features + piece, pieces - piece,
                                  pieces * kPieceBytes, wanted, count,
                                  static_cast<Real>(params.scale), tile.scores[slot]);
      });
    }
  }
  blend<T, kProductThreads>(params, part, tile);
}

}  // namespace

void look_up(const Gpu& gpu, const LookupParams& given) {
  const bool is_stored = given.pyramid != nullptr;
  // Pixels of a compact tile share more features. Those of a stereo row share none with the next.
  const int width_bits = is_stored || given.levels.is_stereo ? 5 : 3;
  const int across = ceil_div(given.width, 1 << width_bits);
  const int tiles = width_bits == 5 ? ceil_div(given.height * given.width, kTilePixels)
                                    : across * ceil_div(given.height, kTilePixels >> width_bits);
  const int columns = min(given.columns(), kPartSide);
  const int rows = min(given.rows(), kPartSide);
  LookupLaunch params{given,
                      width_bits,
                      Divider(given.width),
                      Divider(across),
                      Divider(tiles),
                      Divider(given.levels.count),
                      Divider(ceil_div(given.columns(), kPartSide)),
                      Divider(ceil_div(given.rows(), kPartSide)),
                      Divider(rows),
                      Divider(rows * columns),
                      Divider(columns + 1),
                      columns,
                      0};
  // The result fits in memory, so one image's blocks fit in a grid.
  const int64_t image_blocks = int64_t{tiles} * given.levels.count * params.parts_across.divisor() *
                               params.parts_down.divisor();
  const int64_t most_images = INT32_MAX / image_blocks;
  for (; params.first_image < given.images; params.first_image += most_images) {
    const int64_t blocks = min(most_images, given.images - params.first_image) * image_blocks;
    dispatch_dtype(given.dtype, [&]<class T>(T) {
      if (is_stored) return launch(read_kernel<T>, gpu, blocks, kReadThreads, 0, params);
      launch(product_kernel<T>, gpu, blocks, kProductThreads, 0, params);
    });
  }
}

}  // namespace sceneops::lookup_ops
