// NMS over all pairs, in one cooperative launch that stops when every image is done.
//
// The order is taken a chunk at a time. The whole grid tests a chunk against the boxes kept so far
// and against itself, a warp for each tile of 32 by 32 pairs. Then one block for each image settles
// the chunk from the bits that this left.

#include <cooperative_groups.h>

#include "ops/common/cuda/cooperative.cuh"
#include "ops/common/cuda/runtime.h"
#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/cuda/screen.cuh"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kChunk = kCooperativeThreads;
constexpr int kWarps = kChunk / kWarpSize;
// A lane's exact tests come one after another, and those of rotated boxes are slow. So while there
// are warps to spare, each takes one byte's worth of a tile's rivals.
constexpr int kSplitBits = 2;
constexpr int kSplitRivals = kWarpSize >> kSplitBits;

template <class Box>
struct BoxList {
  Hull* hulls;
  Candidate<Box>* candidates;

  BoxList(Workspace& memory, int64_t size)
      : hulls(memory.take<Hull>(size)), candidates(memory.take<Candidate<Box>>(size)) {}
};

template <class Box>
struct SweepJob {
  SweepJob(const Candidates<Box>& candidates, const Sweep& sweep, Workspace& memory)
      : candidates(candidates),
        sweep(sweep),
        images(candidates.layout.images),
        chunk(min(round_up(sweep.order.capacity, kWarpSize), kChunk)),
        kept_capacity(sweep.order.capacity > kChunk ? min(sweep.limit, sweep.order.capacity) : 0),
        staged(memory, 2 * images * chunk),
        kept(memory, images * kept_capacity),
        clashes(memory.take<unsigned>(images * chunk * (chunk / kWarpSize))),
        beaten(memory.take<unsigned>(images * kWarps)),
        kept_counts(memory.take<int>(images)),
        progress(memory.take<unsigned long long>(1)) {}

  Candidates<Box> candidates;
  Sweep sweep;
  int64_t images;
  int chunk;
  int kept_capacity;
  BoxList<Box> staged;  // This chunk and the next, of each image.
  BoxList<Box> kept;
  unsigned* clashes;  // [image][word][row]: the earlier boxes of the chunk that suppress a row.
  unsigned* beaten;   // [image][word]: the rows that a kept box suppresses.
  int* kept_counts;
  // Where the next chunk starts, above the longest kept list among the images that go on to it.
  unsigned long long* progress;
  int split_bits = 0;

  __device__ int count(int64_t image) const {
    return sweep.order.counts ? sweep.order.counts[image] : sweep.order.capacity;
  }

  __device__ int entry(int64_t image, int rank) const {
    return sweep.order.ids[image * sweep.order.capacity + rank];
  }

  __device__ int64_t first_staged(int64_t image, int start) const {
    return (2 * image + start / kChunk % 2) * chunk;
  }

  __device__ unsigned* clash_words(int64_t image, int word) const {
    return clashes + (image * (chunk / kWarpSize) + word) * chunk;
  }
};

// From the last block down, since the first ones are settling the chunk before.
template <class Box>
__device__ void stage_chunk(const SweepJob<Box>& job, int start) {
  for (int64_t task = threads_in_grid() - 1 - thread_in_grid(); task < job.images * job.chunk;
       task += threads_in_grid()) {
    const int64_t image = task / job.chunk;
    const int row = static_cast<int>(task - image * job.chunk);
    const int64_t place = job.first_staged(image, start) + row;
    if (start + row >= job.count(image)) {
      job.staged.hulls[place] = Hull::inert();
      continue;
    }
    const int entry = job.entry(image, start + row);
    const int* id_of_entry = job.sweep.id_of_entry;
    const Candidate<Box> candidate =
        job.candidates.at(image, id_of_entry ? id_of_entry[entry] : entry);
    job.staged.candidates[place] = candidate;
    job.staged.hulls[place] = job.candidates.rule.hull(candidate, 0);
  }
}

// Which of up to 32 rivals, out of those that are `eligible`, suppress this lane's row. With
// `is_one_enough`, some may be left out.
template <class Box>
__device__ unsigned suppressors(const SweepJob<Box>& job, int64_t row, const Hull* rival_hulls,
                                const Candidate<Box>* rivals, int rival_count, unsigned eligible,
                                bool is_one_enough) {
  __shared__ Hull tiles[kWarps][kWarpSize];
  Hull* tile = tiles[warp_index()];
  const Hull hull = job.staged.hulls[row];
  const Hull rival_hull = lane_index() < rival_count ? rival_hulls[lane_index()] : Hull::inert();
  __syncwarp();
  tile[lane_index()] = rival_hull;
  __syncwarp();
  unsigned suspects = 0;
#pragma unroll
  for (int i = 0; i < kWarpSize; ++i) suspects |= may_clash(hull, tile[i]) ? 1U << i : 0;
  suspects &= eligible;
  if (ballot(suspects != 0) == 0) return 0;

  Candidate<Box> own{};
  Candidate<Box> held{};
  if (suspects != 0) own = job.staged.candidates[row];
  if (!rival_hull.is_inert()) held = rivals[lane_index()];
  unsigned found = 0;
  do {
    const int suspect = suspects != 0 ? take_bit(suspects) : -1;
    const Candidate<Box> rival = shuffle(held, suspect);
    if (suspect >= 0 && job.candidates.rule.suppresses(rival, own)) {
      found |= 1U << suspect;
      if (is_one_enough) suspects = 0;
    }
  } while (ballot(suspects != 0) != 0);
  return found;
}

template <class Box>
__device__ void test_pairs(const SweepJob<Box>& job, int start, int longest_kept) {
  const int words = job.chunk / kWarpSize;
  const int columns = words + ceil_div(longest_kept, kWarpSize);
  // Neighbouring tiles go to different blocks, so that a few still use every multiprocessor.
  for (int64_t task = warp_index() * gridDim.x + blockIdx.x;
       task < job.images * words * columns << job.split_bits; task += kWarps * gridDim.x) {
    const int64_t tile = task >> job.split_bits;
    const auto part = static_cast<int>(task - (tile << job.split_bits));
    const int64_t strip = tile / words;
    const int64_t image = strip / columns;
    const int word = static_cast<int>(tile - strip * words);
    const int column = static_cast<int>(strip - image * columns);
    const int kept = job.kept_counts[image];
    if (kept >= job.sweep.limit || start + word * kWarpSize >= job.count(image)) continue;

    const int64_t first = job.first_staged(image, start);
    const int row = word * kWarpSize + lane_index();
    const bool is_own_chunk = column < words;
    const int first_rival = (is_own_chunk ? column : column - words) * kWarpSize;
    const int rival_count = (is_own_chunk ? (word + 1) * kWarpSize : kept) - first_rival;
    if (rival_count <= 0) continue;

    const int64_t place = (is_own_chunk ? first : image * job.kept_capacity) + first_rival;
    const unsigned share =
        job.split_bits > 0 ? ((1U << kSplitRivals) - 1) << part * kSplitRivals : kFullMask;
    const unsigned found = suppressors(
        job, first + row, (is_own_chunk ? job.staged.hulls : job.kept.hulls) + place,
        (is_own_chunk ? job.staged.candidates : job.kept.candidates) + place, rival_count,
        share & (column == word ? (1U << lane_index()) - 1 : kFullMask), !is_own_chunk);
    if (is_own_chunk && job.split_bits > 0) {
      reinterpret_cast<uint8_t*>(job.clash_words(image, column) + row)[part] =
          found >> part * kSplitRivals;
    } else if (is_own_chunk) {
      job.clash_words(image, column)[row] = found;
    } else if (const unsigned beaten = ballot(found != 0); beaten != 0 && lane_index() == 0) {
      atomicOr(job.beaten + image * kWarps + word, beaten);
    }
  }
}

// The lanes that stay, given the earlier lanes that suppress each. Every round settles at least one
// more lane, and usually all.
__device__ __forceinline__ unsigned survivors(bool is_alive, unsigned earlier_suppressors) {
  unsigned alive = ballot(is_alive);
  while (true) {
    const unsigned next = ballot(is_alive && (earlier_suppressors & alive) == 0);
    if (next == alive) return alive;
    alive = next;
  }
}

// One thread for each row, one warp after another.
template <class Box>
__device__ void settle_chunk(const SweepJob<Box>& job, int64_t image, int start) {
  __shared__ unsigned kept_words[kWarps];
  const int kept_before = job.kept_counts[image];
  const int length = job.count(image) - start;
  if (start > 0 && (length <= 0 || kept_before >= job.sweep.limit)) return;

  const int row = threadIdx.x;
  const int warp = warp_index();
  const bool exists = row < length;
  unsigned clashes[kWarps];
#pragma unroll
  for (int word = 0; word < kWarps; ++word) {
    clashes[word] = exists && word <= warp ? job.clash_words(image, word)[row] : 0;
  }
  const int entry = exists ? job.entry(image, start + row) : 0;
  unsigned* beaten = job.beaten + image * kWarps + warp;
  bool is_alive = exists && !has_bit(*beaten, lane_index());

  int kept = kept_before;
  int place = 0;
#pragma unroll
  for (int word = 0; word < kWarps; ++word) {
    if (word * kWarpSize >= length || kept >= job.sweep.limit) {
      if (warp >= word) is_alive = false;
      break;
    }
    if (warp == word) {
      const unsigned staying = survivors(is_alive, clashes[word]);
      if (lane_index() == 0) kept_words[word] = staying;
      place = kept + lanes_before(staying);
    }
    __syncthreads();
    const unsigned staying = kept_words[word];
    is_alive &= (clashes[word] & staying) == 0;
    kept += __popc(staying);
  }

  const bool goes_on = length > kChunk && kept < job.sweep.limit;
  if (is_alive && place < job.sweep.limit) {
    job.sweep.kept_entries[image * job.sweep.limit + place] = entry;
    if (goes_on) {
      const int64_t from = job.first_staged(image, start) + row;
      const int64_t to = image * job.kept_capacity + place;
      const Hull hull = job.staged.hulls[from];
      job.kept.candidates[to] = job.staged.candidates[from];
      job.kept.hulls[to] = hull;
    }
  }
  __syncthreads();
  if (lane_index() == 0) *beaten = 0;
  if (row != 0) return;
  job.kept_counts[image] = kept;
  if (goes_on) {
    atomicMax(job.progress, static_cast<unsigned long long>(start + kChunk) << 32 | kept);
  } else {
    job.sweep.kept_counts[image] = min(kept, job.sweep.limit);
  }
}

template <class Box>
__global__ void __launch_bounds__(kCooperativeThreads) sweep_kernel(const SweepJob<Box> job) {
  const auto grid = cooperative_groups::this_grid();
  for (int64_t word = thread_in_grid(); word < job.images * kWarps; word += threads_in_grid()) {
    job.beaten[word] = 0;
    if (word < job.images) job.kept_counts[word] = 0;
    if (word == 0) *job.progress = 0;
  }
  stage_chunk(job, 0);

  for (int start = 0;; start += kChunk) {
    grid.sync();
    const unsigned long long progress = *job.progress;
    if (progress >> 32 != static_cast<unsigned>(start)) return;
    test_pairs(job, start, static_cast<int>(static_cast<unsigned>(progress)));
    grid.sync();
    for (int64_t image = blockIdx.x; image < job.images; image += gridDim.x) {
      settle_chunk(job, image, start);
    }
    if (start + kChunk >= job.sweep.order.capacity) return;
    stage_chunk(job, start + kChunk);
  }
}

}  // namespace

cudaError_t launch_sweep(const Gpu& gpu, const Problem& problem, const Sweep& sweep,
                         Workspace& memory) {
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) -> cudaError_t {
    SweepJob<Box> job(candidates, sweep, memory);
    if (memory.is_sizing()) return cudaSuccess;
    constexpr int kTilesWorthABlock = 8;
    const int words = job.chunk / kWarpSize;
    const int64_t tiles = job.images * words * (words + job.kept_capacity / kWarpSize);
    if (problem.is_rotated && tiles << kSplitBits <= gpu.multiprocessors * kWarps) {
      job.split_bits = kSplitBits;
    }
    const int64_t blocks =
        min<int64_t>(ceil_div(tiles << job.split_bits, kTilesWorthABlock), gpu.multiprocessors);
    return launch_cooperative(sweep_kernel<Box>, gpu, static_cast<int>(blocks), kCooperativeThreads,
                              job);
  });
}

}  // namespace sceneops::nms_ops::cuda
