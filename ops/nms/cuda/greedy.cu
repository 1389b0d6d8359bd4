// The greedy method, in one cooperative launch that stops when every image has enough boxes.
//
// It takes the candidates in score order, 1,024 at a time. The whole grid tests such a chunk
// against the boxes kept so far and against itself, with a warp for each tile of 32 by 32 pairs,
// and writes bit masks. One block for each image then decides the chunk from those masks.

#include <cooperative_groups.h>

#include "ops/common/cuda/cooperative.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/nms/candidates.h"
#include "ops/nms/cuda/prefilter.cuh"
#include "ops/nms/cuda/stages.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kChunk = kCooperativeThreads;
constexpr int kWarps = kChunk / kWarpSize;
// A lane makes its exact tests one after another, and those of rotated boxes are slow. So if there
// are warps to spare, four split a tile's 32 columns, and each writes one byte of the mask.
constexpr int kSplitBits = 2;
constexpr int kSplitColumns = kWarpSize >> kSplitBits;

template <class Box>
struct BoxList {
  Proxy* proxies;
  Candidate<Box>* candidates;

  BoxList(Workspace& workspace, int64_t size)
      : proxies(workspace.take<Proxy>(size)), candidates(workspace.take<Candidate<Box>>(size)) {}
};

template <class Box>
struct KernelParams {
  KernelParams(const Candidates<Box>& candidates, const GreedyParams& greedy, Workspace& workspace)
      : candidates(candidates),
        greedy(greedy),
        images(candidates.layout.images),
        chunk(min(round_up(greedy.order.capacity, kWarpSize), kChunk)),
        kept_capacity(greedy.order.capacity > kChunk ? min(greedy.limit, greedy.order.capacity)
                                                     : 0),
        staged(workspace, 2 * images * chunk),
        kept(workspace, images * kept_capacity),
        masks(workspace.take<unsigned>(images * chunk * (chunk / kWarpSize))),
        suppressed(workspace.take<unsigned>(images * kWarps)),
        kept_counts(workspace.take<int>(images)),
        progress(workspace.take<unsigned long long>(1)) {}

  Candidates<Box> candidates;
  GreedyParams greedy;
  int64_t images;
  int chunk;
  int kept_capacity;
  BoxList<Box> staged;  // This chunk and the next, of each image.
  BoxList<Box> kept;
  unsigned* masks;       // [image][word][row]: the earlier boxes of the chunk that suppress a row.
  unsigned* suppressed;  // [image][word]: the rows that a kept box suppresses.
  int* kept_counts;
  // High half: where the next chunk starts. Low half: the most boxes kept by an unfinished image.
  unsigned long long* progress;
  int split_bits = 0;

  __device__ int count(int64_t image) const {
    return greedy.order.counts ? greedy.order.counts[image] : greedy.order.capacity;
  }

  __device__ int entry(int64_t image, int rank) const {
    return greedy.order.ids[image * greedy.order.capacity + rank];
  }

  __device__ int64_t first_staged(int64_t image, int start) const {
    return (2 * image + start / kChunk % 2) * chunk;
  }

  __device__ unsigned* mask_words(int64_t image, int word) const {
    return masks + (image * (chunk / kWarpSize) + word) * chunk;
  }
};

// Loads a chunk's boxes. It starts from the last block, since the first ones are still deciding the
// chunk before.
template <class Box>
__device__ void stage_chunk(const KernelParams<Box>& params, int start) {
  for (int64_t work = threads_in_grid() - 1 - thread_in_grid(); work < params.images * params.chunk;
       work += threads_in_grid()) {
    const int64_t image = work / params.chunk;
    const int row = static_cast<int>(work - image * params.chunk);
    const int64_t position = params.first_staged(image, start) + row;
    if (start + row >= params.count(image)) {
      params.staged.proxies[position] = Proxy::inactive();
      continue;
    }
    const int entry = params.entry(image, start + row);
    const int* id_of_entry = params.greedy.id_of_entry;
    const Candidate<Box> candidate =
        params.candidates.at(image, id_of_entry ? id_of_entry[entry] : entry);
    params.staged.candidates[position] = candidate;
    params.staged.proxies[position] = params.candidates.rule.proxy(candidate, 0);
  }
}

// The mask of the `eligible` ones among up to 32 higher-scored boxes that suppress this lane's row.
// With `is_one_enough`, it stops at the first.
template <class Box>
__device__ unsigned suppressors(const KernelParams<Box>& params, int64_t row,
                                const Proxy* other_proxies, const Candidate<Box>* others,
                                int other_count, unsigned eligible, bool is_one_enough) {
  __shared__ Proxy tiles[kWarps][kWarpSize];
  Proxy* tile = tiles[warp_index()];
  const Proxy proxy = params.staged.proxies[row];
  const Proxy other_proxy =
      lane_index() < other_count ? other_proxies[lane_index()] : Proxy::inactive();
  __syncwarp();
  tile[lane_index()] = other_proxy;
  __syncwarp();
  unsigned untested = 0;
#pragma unroll
  for (int i = 0; i < kWarpSize; ++i) untested |= passes_prefilter(proxy, tile[i]) ? 1U << i : 0;
  untested &= eligible;
  if (ballot(untested != 0) == 0) return 0;

  Candidate<Box> own{};
  Candidate<Box> held{};
  if (untested != 0) own = params.staged.candidates[row];
  if (!other_proxy.is_inactive()) held = others[lane_index()];
  unsigned found = 0;
  do {
    const int lane = untested != 0 ? take_bit(untested) : -1;
    const Candidate<Box> other = shuffle(held, lane);
    if (lane >= 0 && params.candidates.rule.suppresses(other, own)) {
      found |= 1U << lane;
      if (is_one_enough) untested = 0;
    }
  } while (ballot(untested != 0) != 0);
  return found;
}

template <class Box>
__device__ void test_pairs(const KernelParams<Box>& params, int start, int longest_kept) {
  const int words = params.chunk / kWarpSize;
  const int columns = words + ceil_div(longest_kept, kWarpSize);
  // Consecutive tiles go to different blocks, so that even a few use every multiprocessor.
  for (int64_t work = warp_index() * gridDim.x + blockIdx.x;
       work < params.images * words * columns << params.split_bits; work += kWarps * gridDim.x) {
    const int64_t tile = work >> params.split_bits;
    const auto part = static_cast<int>(work - (tile << params.split_bits));
    const int64_t strip = tile / words;
    const int64_t image = strip / columns;
    const int word = static_cast<int>(tile - strip * words);
    const int column = static_cast<int>(strip - image * columns);
    const int kept = params.kept_counts[image];
    if (kept >= params.greedy.limit || start + word * kWarpSize >= params.count(image)) continue;

    const int64_t first = params.first_staged(image, start);
    const int row = word * kWarpSize + lane_index();
    const bool is_own_chunk = column < words;
    const int first_other = (is_own_chunk ? column : column - words) * kWarpSize;
    const int other_count = (is_own_chunk ? (word + 1) * kWarpSize : kept) - first_other;
    if (other_count <= 0) continue;

    const int64_t position = (is_own_chunk ? first : image * params.kept_capacity) + first_other;
    const unsigned share =
        params.split_bits > 0 ? ((1U << kSplitColumns) - 1) << part * kSplitColumns : kFullMask;
    const unsigned found = suppressors(
        params, first + row,
        (is_own_chunk ? params.staged.proxies : params.kept.proxies) + position,
        (is_own_chunk ? params.staged.candidates : params.kept.candidates) + position, other_count,
        share & (column == word ? (1U << lane_index()) - 1 : kFullMask), !is_own_chunk);
    if (is_own_chunk && params.split_bits > 0) {
      reinterpret_cast<uint8_t*>(params.mask_words(image, column) + row)[part] =
          found >> part * kSplitColumns;
    } else if (is_own_chunk) {
      params.mask_words(image, column)[row] = found;
    } else if (const unsigned suppressed = ballot(found != 0);
               suppressed != 0 && lane_index() == 0) {
      atomicOr(params.suppressed + image * kWarps + word, suppressed);
    }
  }
}

// The lanes that are kept, given the earlier lanes that suppress each. Every iteration decides at
// least one more lane, and usually all.
__device__ __forceinline__ unsigned survivors(bool is_alive, unsigned earlier_suppressors) {
  unsigned alive = ballot(is_alive);
  while (true) {
    const unsigned next = ballot(is_alive && (earlier_suppressors & alive) == 0);
    if (next == alive) return alive;
    alive = next;
  }
}

// A thread takes one row, and the warps decide their rows one after another.
template <class Box>
__device__ void decide_chunk(const KernelParams<Box>& params, int64_t image, int start) {
  __shared__ unsigned kept_words[kWarps];
  const int kept_before = params.kept_counts[image];
  const int length = params.count(image) - start;
  if (start > 0 && (length <= 0 || kept_before >= params.greedy.limit)) return;

  const int row = threadIdx.x;
  const int warp = warp_index();
  const bool exists = row < length;
  unsigned masks[kWarps];
#pragma unroll
  for (int word = 0; word < kWarps; ++word) {
    masks[word] = exists && word <= warp ? params.mask_words(image, word)[row] : 0;
  }
  const int entry = exists ? params.entry(image, start + row) : 0;
  unsigned* suppressed = params.suppressed + image * kWarps + warp;
  bool is_alive = exists && !has_bit(*suppressed, lane_index());

  int kept = kept_before;
  int position = 0;
#pragma unroll
  for (int word = 0; word < kWarps; ++word) {
    if (word * kWarpSize >= length || kept >= params.greedy.limit) {
      if (warp >= word) is_alive = false;
      break;
    }
    if (warp == word) {
      const unsigned kept_lanes = survivors(is_alive, masks[word]);
      if (lane_index() == 0) kept_words[word] = kept_lanes;
      position = kept + lanes_before(kept_lanes);
    }
    __syncthreads();
    const unsigned kept_lanes = kept_words[word];
    is_alive &= (masks[word] & kept_lanes) == 0;
    kept += __popc(kept_lanes);
  }

  const bool goes_on = length > kChunk && kept < params.greedy.limit;
  if (is_alive && position < params.greedy.limit) {
    params.greedy.kept_entries[image * params.greedy.limit + position] = entry;
    if (goes_on) {
      const int64_t from = params.first_staged(image, start) + row;
      const int64_t to = image * params.kept_capacity + position;
      const Proxy proxy = params.staged.proxies[from];
      params.kept.candidates[to] = params.staged.candidates[from];
      params.kept.proxies[to] = proxy;
    }
  }
  __syncthreads();
  if (lane_index() == 0) *suppressed = 0;
  if (row != 0) return;
  params.kept_counts[image] = kept;
  if (goes_on) {
    atomicMax(params.progress, static_cast<unsigned long long>(start + kChunk) << 32 | kept);
  } else {
    params.greedy.kept_counts[image] = min(kept, params.greedy.limit);
  }
}

template <class Box>
__global__ void __launch_bounds__(kCooperativeThreads)
    greedy_kernel(const KernelParams<Box> params) {
  const auto grid = cooperative_groups::this_grid();
  for (int64_t word = thread_in_grid(); word < params.images * kWarps; word += threads_in_grid()) {
    params.suppressed[word] = 0;
    if (word < params.images) params.kept_counts[word] = 0;
    if (word == 0) *params.progress = 0;
  }
  stage_chunk(params, 0);

  for (int start = 0;; start += kChunk) {
    grid.sync();
    const unsigned long long progress = *params.progress;
    if (progress >> 32 != static_cast<unsigned>(start)) return;
    test_pairs(params, start, static_cast<int>(static_cast<unsigned>(progress)));
    grid.sync();
    for (int64_t image = blockIdx.x; image < params.images; image += gridDim.x) {
      decide_chunk(params, image, start);
    }
    if (start + kChunk >= params.greedy.order.capacity) return;
    stage_chunk(params, start + kChunk);
  }
}

template <class Box>
void launch_greedy(const Gpu& gpu, KernelParams<Box> params, bool is_rotated) {
  constexpr int kTilesPerBlock = 8;
  const int words = params.chunk / kWarpSize;
  const int64_t tiles = params.images * words * (words + params.kept_capacity / kWarpSize);
  if (is_rotated && tiles << kSplitBits <= gpu.multiprocessors * kWarps) {
    params.split_bits = kSplitBits;
  }
  const int64_t blocks =
      min<int64_t>(ceil_div(tiles << params.split_bits, kTilesPerBlock), gpu.multiprocessors);
  launch_cooperative(greedy_kernel<Box>, gpu, static_cast<int>(blocks), kCooperativeThreads,
                     params);
}

}  // namespace

void run_greedy(const Gpu& gpu, const NmsParams& params, const GreedyParams& greedy) {
  with_candidates(params, [&]<class Box>(const Candidates<Box>& candidates) {
    with_workspace([&](Workspace& workspace) {
      const KernelParams<Box> state(candidates, greedy, workspace);
      if (!workspace.is_sizing()) launch_greedy(gpu, state, params.is_rotated);
    });
  });
}

}  // namespace sceneops::nms_ops::cuda
