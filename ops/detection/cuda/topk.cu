// Top-k in two launches, which read the maps once.
//
// The first finds the peak of each run of 32 consecutive items, and of each tile of 32 runs. The
// best k items lie in the best k runs, and those in the best k tiles, ties included. So in the
// second, one block for each image and level narrows tiles to runs and runs to items, and never
// looks at more than 32 k of either, whatever the scores are.
//
// Items are numbered by slot, which is their index but for any padding at the end of each pixel.

#include "ops/common/bits.h"
#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {
namespace {

constexpr int kTile = kWarpSize * kWarpSize;
constexpr int kVector = 8;  // The slots that a lane loads at once, where the layout allows.
constexpr int kPeakThreads = 256;
constexpr int kSelectThreads = kWarpSize * kWarpSize;
constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;

// Rises with the score. The two zeros are equal, and NaN is 0, below every number.
template <class Score>
SCENEOPS_INLINE BitsOf<Score> key_of(Score score) {
  constexpr BitsOf<Score> kSign = BitsOf<Score>{1} << (8 * sizeof(Score) - 1);
  const BitsOf<Score> bits = bits_of(score);
  if (score != score) return 0;
  return (bits & kSign) != 0 ? -bits : bits | kSign;
}

template <class Key>
__device__ __forceinline__ Key max_of_lanes(Key key, int lanes) {
  if constexpr (sizeof(Key) == sizeof(unsigned)) {
    if (lanes == kWarpSize) return warp_max(key);
  }
  for (int step = 1; step < lanes; step *= 2) key = max(key, __shfl_xor_sync(kFullMask, key, step));
  return key;
}

template <class Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  int node;  // A tile, a run or a slot.
};

struct Level : TopKLevel {
  Divider columns;
  int slots;
  int tiles;  // A multiple of 32, so that they too are the children of whole nodes.
  // Where its parts of an image's arrays start.
  int first_tile;
  int64_t first_entry;
};

template <class T>
struct Search {
  using Score = OpMath<T>;
  using Key = BitsOf<Score>;

  Search(const TopKParams& params, int pixel_slots, Workspace& workspace)
      : images(params.images),
        items(params.items),
        group(params.group),
        pixel_slots(pixel_slots),
        bias(static_cast<const Score*>(params.bias)),
        picks(params.picks),
        picks_per_image(params.picks_per_image),
        level_count(params.level_count) {
    const Score score = least_score<Score>(params.threshold);
    least = std::isnan(score) ? ~Key{0} : key_of(score);
    for (int i = 0; i < level_count; ++i) {
      const TopKLevel& level = params.levels[i];
      const int slots = level.scores.height * level.scores.width * pixel_slots;
      levels[i] = {level, Divider(level.scores.width),
                   slots, round_up(ceil_div(slots, kTile), kWarpSize),
                   tiles, capacity};
      tiles += levels[i].tiles;
      const int runs = min(level.k, ceil_div(slots, kWarpSize));
      capacity += max(levels[i].tiles, runs * kWarpSize);
    }
    tile_peaks = workspace.take<Key>(images * tiles);
    run_peaks = workspace.take<Key>(images * tiles * kWarpSize);
    nodes = workspace.take<int>(images * capacity);
    entries = workspace.take<Entry<Key>>(images * capacity);
  }

  __device__ __forceinline__ const Level& level_of(int tile) const {
    int index = 0;
    while (index + 1 < level_count && tile >= levels[index + 1].first_tile) ++index;
    return levels[index];
  }

  // Where the slot's pixel starts, and the slot's place in it. Past the level's end, the place is
  // `items` in the last pixel.
  __device__ __forceinline__ const T* locate(const Level& level, int64_t image, int slot,
                                             int& place) const {
    int row = min(slot, level.slots - 1);
    place = pixel_slots.divmod(row);
    if (slot >= level.slots) place = items;
    const int column = level.columns.divmod(row);
    return level.scores.at<T>(image, 0, row, column);
  }

  // The loads have no conditions, so that all are in flight together.
  template <int kCount>
  __device__ __forceinline__ void load_keys(const Level& level, int64_t image,
                                            const int (&slots)[kCount], Key (&keys)[kCount]) const {
    const T* pixels[kCount];
    int places[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      pixels[i] = locate(level, image, slots[i], places[i]);
      keys[i] = 0;
    }
#pragma unroll 1
    for (int member = 0; member < group; ++member) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int channel = min(places[i], items - 1) * group + member;
        const auto value = static_cast<Score>(pixels[i][channel * level.scores.channel_stride]);
        const Key key = key_of(value + (bias ? bias[channel] : 0));
        keys[i] = max(keys[i], places[i] < items ? key : 0);
      }
    }
  }

  int64_t images;
  int items;
  int group;
  Divider pixel_slots;
  const Score* bias;
  Key least;
  int64_t* picks;
  int64_t picks_per_image;
  int tiles = 0;         // Of an image.
  int64_t capacity = 0;  // The most children that one step looks at, summed over levels.
  Key* tile_peaks;
  Key* run_peaks;
  int* nodes;
  Entry<Key>* entries;
  int level_count;
  Level levels[kMaxLevels];
};

// For any layout. A block takes a tile, and a lane a slot.
template <class T>
__global__ void __launch_bounds__(kPeakThreads) peaks_kernel(const Search<T> search) {
  using Key = typename Search<T>::Key;
  constexpr int kLoads = kTile / kPeakThreads;
  __shared__ Key runs[kWarpSize];
  for (int64_t work = blockIdx.x; work < search.images * search.tiles; work += gridDim.x) {
    const int64_t image = work / search.tiles;
    const auto tile = static_cast<int>(work - image * search.tiles);
    const Level& level = search.level_of(tile);
    int slots[kLoads];
    Key keys[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      slots[i] = (tile - level.first_tile) * kTile + i * kPeakThreads + threadIdx.x;
    }
    search.load_keys(level, image, slots, keys);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const Key peak = max_of_lanes(keys[i], kWarpSize);
      if (lane_index() == 0) runs[i * (kPeakThreads / kWarpSize) + warp_index()] = peak;
    }
    __syncthreads();
    if (warp_index() == 0) {
      search.run_peaks[work * kWarpSize + lane_index()] = runs[lane_index()];
      const Key peak = max_of_lanes(runs[lane_index()], kWarpSize);
      if (lane_index() == 0) search.tile_peaks[work] = peak;
    }
    __syncthreads();
  }
}

// For aligned NHWC maps with a channel for each item. A warp takes a tile, and a lane a vector.
template <class T>
__global__ void __launch_bounds__(kPeakThreads) vector_peaks_kernel(const Search<T> search) {
  using Score = OpMath<T>;
  using Key = typename Search<T>::Key;
  constexpr int kLoads = kWarpSize / kVector;
  constexpr int kLanesInRun = kWarpSize / kVector;
  for (int64_t work = thread_in_grid() / kWarpSize; work < search.images * search.tiles;
       work += threads_in_grid() / kWarpSize) {
    const int64_t image = work / search.tiles;
    const auto tile = static_cast<int>(work - image * search.tiles);
    const Level& level = search.level_of(tile);
    const int first = (tile - level.first_tile) * kTile + lane_index() * kVector;
    int places[kLoads];
    Vector<T, kVector> values[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const T* pixel = search.locate(level, image, first + i * kWarpSize * kVector, places[i]);
      values[i] = load_vector<kVector>(pixel + (places[i] < search.items ? places[i] : 0));
    }
    Key tile_peak = 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int count = search.items - places[i];
      Vector<Score, kVector> bias{};
      if (search.bias && count > 0) bias = load_vector<kVector>(search.bias + places[i]);
      Score best = NAN;
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        if (j < count) best = fmax(best, static_cast<Score>(values[i][j]) + bias[j]);
      }
      const Key peak = max_of_lanes(key_of(best), kLanesInRun);
      const int run = (i * kWarpSize + lane_index()) / kLanesInRun;
      if (lane_index() % kLanesInRun == 0) search.run_peaks[work * kWarpSize + run] = peak;
      tile_peak = max(tile_peak, peak);
    }
    tile_peak = max_of_lanes(tile_peak, kWarpSize);
    if (lane_index() == 0) search.tile_peaks[work] = tile_peak;
  }
}

// How many keys are above a bar, and how many are on it.
struct Tally {
  unsigned above;
  unsigned ties;
};

// Returns the block's sum, and replaces each warp's tally by the sum of the warps before it.
__device__ __forceinline__ Tally scan_warps(Tally& tally) {
  __shared__ uint2 tallies[kWarpSize];
  __syncthreads();
  if (lane_index() == 0) tallies[warp_index()] = {tally.above, tally.ties};
  __syncthreads();
  const uint2 other = tallies[lane_index()];
  const bool is_before = lane_index() < warp_index();
  tally = {warp_sum(is_before ? other.x : 0U), warp_sum(is_before ? other.y : 0U)};
  return {warp_sum(other.x), warp_sum(other.y)};
}

// The first lane at which the counts add up to `rank`, from which it takes the lanes before.
__device__ __forceinline__ int lane_of_rank(int count, int& rank) {
  int sum = count;
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int earlier = __shfl_up_sync(kFullMask, sum, step);
    if (lane_index() >= step) sum += earlier;
  }
  const int lane = __ffs(ballot(sum >= rank)) - 1;
  rank -= __shfl_sync(kFullMask, sum - count, lane);
  return lane;
}

// A warp's entries, in the order of their nodes.
template <class Key>
struct List {
  Entry<Key>* entries;
  int length;

  // Each lane calls use(key) for some of the entries.
  template <class Use>
  __device__ __forceinline__ void for_each_key(Use use) const {
#pragma unroll 2
    for (int i = lane_index(); i < length; i += kWarpSize) use(entries[i].key);
  }

  __device__ __forceinline__ Tally tally(Key bar) const {
    Tally tally{};
    for_each_key([&](Key key) {
      tally.above += key > bar ? 1 : 0;
      tally.ties += key == bar ? 1 : 0;
    });
    return {warp_sum(tally.above), warp_sum(tally.ties)};
  }
};

// Radix select, over all the warps' lists. At least `rank` keys reach the result, and at most
// `rank` are above it.
template <class Key>
__device__ __forceinline__ Key bar_for_rank(const List<Key>& list, int rank) {
  constexpr int kBinsOfLane = kBins / kWarpSize;
  __shared__ __align__(kPieceBytes) int histogram[kBins];  // The greatest digit comes first.
  __shared__ int digit;
  __shared__ bool is_settled;
  if (threadIdx.x < kBins) histogram[threadIdx.x] = 0;
  __syncthreads();
  Key found = 0;
#pragma unroll 1
  for (int shift = 8 * sizeof(Key) - kDigitBits; shift >= 0; shift -= kDigitBits) {
    list.for_each_key([&](Key key) {
      const Key rest = (key ^ found) >> shift;
      if (rest < kBins) atomicAdd(histogram + (kBins - 1 - static_cast<int>(rest)), 1);
    });
    __syncthreads();
    if (warp_index() == 0) {  // Only its `rank` is kept up to date.
      int* const own = histogram + lane_index() * kBinsOfLane;
      const auto counts = load_vector<kBinsOfLane>(own);
      int sum = 0;
#pragma unroll
      for (int i = 0; i < kBinsOfLane; ++i) sum += counts[i];
      const int first = lane_of_rank(sum, rank) * kBinsOfLane;
      const int count = lane_index() < kBinsOfLane ? histogram[first + lane_index()] : 0;
      if (const int lane = lane_of_rank(count, rank); lane == lane_index()) {
        digit = kBins - 1 - (first + lane);
        is_settled = count == rank;
      }
      __syncwarp();
      store_vector(own, Vector<int, kBinsOfLane>{});
    }
    __syncthreads();
    found |= static_cast<Key>(digit) << shift;
    if (is_settled) break;
  }
  return found;
}

// The nodes of one depth that hold the best k items, in rising order. The whole block works on it,
// and its time is that of issuing the instructions.
template <class Key>
struct Frontier {
  int k;
  Key bar;  // No item below it is among the best. It is never 0.
  int count;
  int* nodes;
  Entry<Key>* entries;

  // Replaces the nodes by the best of their children, whose keys load(children, keys) gives.
  template <class Load>
  __device__ __forceinline__ void descend(Load load) {
    const List<Key> list = gather(load);
    Tally before = list.tally(bar);
    Tally total = scan_warps(before);
    if (total.above > static_cast<unsigned>(k)) {
      bar = bar_for_rank(list, k);
      before = list.tally(bar);
      total = scan_warps(before);
    }
    const unsigned room = k - total.above;  // For ties.
#pragma unroll 1
    for (int i = lane_index(); i - lane_index() < list.length; i += kWarpSize) {
      const Entry<Key> entry = i < list.length ? list.entries[i] : Entry<Key>{};
      const unsigned above = ballot(entry.key > bar);
      const unsigned ties = ballot(entry.key == bar);
      const unsigned earlier_ties = before.ties + lanes_before(ties);
      if (entry.key > bar || (entry.key == bar && earlier_ties < room)) {
        nodes[before.above + lanes_before(above) + min(earlier_ties, room)] = entry.node;
      }
      before.above += __popc(above);
      before.ties += __popc(ties);
    }
    count = static_cast<int>(total.above + min(total.ties, room));
    __syncthreads();
  }

  // Each warp lists the children that reach the bar, of its share of the nodes.
  template <class Load>
  __device__ __forceinline__ List<Key> gather(Load load) const {
    constexpr int kLoads = 4;
    const int share = round_up(ceil_div(count, kWarpSize), kLoads);
    const int begin = min(uniform_warp_index() * share, count);
    const int end = min(begin + share, count);
    List<Key> list{entries + int64_t{begin} * kWarpSize, 0};
    int held = 0;  // A lane holds one of the next 32 nodes.
#pragma unroll 1
    for (int first = begin; first < end; first += kLoads) {
      const int lane = (first - begin) & (kWarpSize - 1);
      if (lane == 0) held = nodes[min(first + lane_index(), end - 1)];
      int children[kLoads];
      Key keys[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        children[i] = shuffle(held, lane + i) * kWarpSize + lane_index();
      }
      load(children, keys);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const bool is_listed = first + i < end && keys[i] >= bar;
        const unsigned listed = ballot(is_listed);
        if (is_listed) list.entries[list.length + lanes_before(listed)] = {keys[i], children[i]};
        list.length += __popc(listed);
      }
    }
    __syncwarp();
    return list;
  }
};

template <class T>
__global__ void __launch_bounds__(kSelectThreads) select_kernel(const Search<T> search) {
  using Key = typename Search<T>::Key;
  const Level& level = search.levels[blockIdx.y];
  for (int64_t image = blockIdx.x; image < search.images; image += gridDim.x) {
    const int64_t first_tile = image * search.tiles + level.first_tile;
    const int64_t first_entry = image * search.capacity + level.first_entry;
    Frontier<Key> frontier{level.k, search.least, level.tiles / kWarpSize,
                           search.nodes + first_entry, search.entries + first_entry};
    for (int i = threadIdx.x; i < frontier.count; i += kSelectThreads) frontier.nodes[i] = i;
    __syncthreads();

#pragma unroll 1
    for (int depth = 0; depth < 2; ++depth) {
      const Key* const peaks =
          depth == 0 ? search.tile_peaks + first_tile : search.run_peaks + first_tile * kWarpSize;
      frontier.descend([&]<int kCount>(const int(&nodes)[kCount], Key(&keys)[kCount]) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) keys[i] = peaks[nodes[i]];
      });
    }
    frontier.descend(
        [&](const auto& slots, auto& keys) { search.load_keys(level, image, slots, keys); });

    int64_t* const picks = search.picks + image * search.picks_per_image + level.first_pick;
    for (int i = threadIdx.x; i < level.k; i += kSelectThreads) {
      int pixel = i < frontier.count ? frontier.nodes[i] : 0;
      const int place = search.pixel_slots.divmod(pixel);
      picks[i] = i < frontier.count ? pixel * search.items + place : -1;
    }
  }
}

template <class T>
bool has_vectors(const TopKParams& params) {
  constexpr int kWidth = kPieceValues<T>;
  bool has = params.group == 1 && round_up(params.items, kVector) <= params.channels &&
             access_bytes(0, {params.bias}) == kPieceBytes;
  for (int i = 0; i < params.level_count; ++i) {
    has &= access_width<T>(params.levels[i].scores, &Accessor::channel_stride, 0, kWidth) == kWidth;
  }
  return has;
}

}  // namespace

void select_topk(const Gpu& gpu, const TopKParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    const bool is_vectorised = has_vectors<T>(params);
    with_workspace([&](Workspace& workspace) {
      const Search<T> search(params, round_up(params.items, is_vectorised ? kVector : 1),
                             workspace);
      if (workspace.is_sizing()) return;
      launch(is_vectorised ? vector_peaks_kernel<T> : peaks_kernel<T>, gpu,
             blocks_for(params.images * search.tiles, is_vectorised ? kPeakThreads / kWarpSize : 1),
             kPeakThreads, 0, search);
      launch(select_kernel<T>, gpu, dim3(blocks_for(params.images, 1), params.level_count),
             kSelectThreads, 0, search);
    });
  });
}

}  // namespace sceneops::detection_ops
