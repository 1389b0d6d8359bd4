// The gradient of the values for a decoder, whose few queries leave most of the time to clearing
// and converting the sums. Here a block owns pixels of one head. It links the corners that fall on
// each into a list, and writes each sum once, in the values' type.

#include "ops/attention/cuda/levels.cuh"
#include "ops/common/divider.h"

namespace sceneops::attention_ops {
namespace {

constexpr int kOwnerThreads = 384;
#if __CUDA_ARCH__ == 750
constexpr int kResidentOwners = 2;  // Turing's multiprocessors hold only 1,024 threads.
#else
constexpr int kResidentOwners = 3;
#endif
constexpr int kMostOwnedPixels = 1536;
constexpr int kMostLinks = 5120;
constexpr int kLinksAtOnce = 3;
constexpr int kNoLink = 0xffff;
// Each owner goes through all samples of its head.
constexpr int kMostOwners = 64;

struct alignas(2 * sizeof(float)) Link {
  uint16_t next;
  uint16_t query;
  float weight;
};

struct OwnerLaunch : AttentionGradients {
  // Of a head. They take pixels in turn, which spreads the coarse levels and any crowd over all.
  Divider owners;
  Divider query_samples;
  Divider pieces;
};

template <class T>
__global__ void __launch_bounds__(kOwnerThreads, kResidentOwners)
    owned_pixels_kernel(const OwnerLaunch params) {
  constexpr int kValues = kPieceValues<T>;
  __shared__ LevelTable table;
  __shared__ int first_links[kMostOwnedPixels];
  __shared__ Link links[kMostLinks];
  __shared__ int link_count;
  table.fill(params);

  const auto heads = static_cast<unsigned>(params.heads);
  const int owners = params.owners.divisor();
  const int owner = blockIdx.x / heads % owners;
  const int64_t image = blockIdx.x / heads / owners;
  const int64_t first_item = image * params.queries * heads + blockIdx.x % heads;
  const int samples = static_cast<int>(params.queries) * params.samples;
  const int row_values = heads * static_cast<int>(params.channels);

  const auto link_corners = [&](Span pixels) {
    const auto given_at = [&](int index) {
      int query = index;
      const int in_query = params.query_samples.divmod(query);
      return Given<T>(params, (first_item + query * heads) * params.samples + in_query,
                      index < samples);
    };
    Given<T> next = given_at(threadIdx.x);
    for (int index = threadIdx.x; index < samples; index += kOwnerThreads) {
      const Given<T> given = next;
      next = given_at(index + kOwnerThreads);
      int query = index;
      int level = 0;
      const Sample<float> sample =
          given.in(params, table.level_of(params.query_samples.divmod(query), level));
      if (!sample.is_inside()) continue;
      int places[kCorners];
      unsigned own = 0;
#pragma unroll
      for (int corner = 0; corner < kCorners; ++corner) {
        places[corner] = sample.pixel(corner);
        const bool is_own = params.owners.divmod(places[corner]) == owner;
        own |= unsigned{is_own && sample.share(corner) != 0} << corner;
      }
      // Most samples have one such corner at most, so the lanes take theirs together.
      while (own != 0) {
        const int taken = take_bit(own);
        int pixel = places[0];
        float share = sample.share(0);
#pragma unroll
        for (int corner = 1; corner < kCorners; ++corner) {
          pixel = corner == taken ? places[corner] : pixel;
          share = corner == taken ? sample.share(corner) : share;
        }
        if (!is_inside(pixel - pixels.begin, pixels.size())) continue;
        const int link = atomicAdd(&link_count, 1);
        if (link >= kMostLinks) continue;
        links[link] = {static_cast<uint16_t>(atomicExch(&first_links[pixel], link)),
                       static_cast<uint16_t>(query), given.weight(params) * share};
      }
    }
  };

  const auto write_sums = [&](Span pixels) {
    const T* const grads = static_cast<const T*>(params.grad) + first_item * params.channels;
    T* const target = static_cast<T*>(params.grad_value) +
                      (image * params.pixels + owner) * row_values +
                      blockIdx.x % heads * params.channels;
    const int pieces = params.pieces.divisor();
    for (int index = pixels.begin * pieces + threadIdx.x; index < pixels.end * pieces;
         index += kOwnerThreads) {
      int pixel = index;
      const int channel = params.pieces.divmod(pixel) * kValues;
      float sums[kValues] = {};
      for (int next = first_links[pixel]; next != kNoLink;) {
        // Several loads are under way before any is used.
        float weights[kLinksAtOnce] = {};
        Words<T, kValues> words[kLinksAtOnce] = {};
#pragma unroll
        for (int k = 0; k < kLinksAtOnce && next != kNoLink; ++k) {
          const Link link = links[next];
          words[k] = load_words<kValues>(grads + int64_t{link.query} * row_values + channel);
          weights[k] = link.weight;
          next = link.next;
        }
#pragma unroll
        for (int k = 0; k < kLinksAtOnce; ++k) {
          const auto values = bit_cast<Vector<T, kValues>>(words[k]);
#pragma unroll
          for (int i = 0; i < kValues; ++i) sums[i] += weights[k] * static_cast<float>(values[i]);
        }
      }
      Vector<T, kValues> results;
#pragma unroll
      for (int i = 0; i < kValues; ++i) results[i] = static_cast<T>(sums[i]);
      store_vector(target + int64_t{pixel * owners} * row_values + channel, results);
    }
  };

  // All pixels at once, unless they have too many corners. Those of one pixel always fit.
  const int owned = ceil_div(params.pixels - owner, owners);
  for (int begin = 0, most = owned; begin < owned;) {
    const Span pixels{begin, min(begin + most, owned)};
    __syncthreads();
    for (int pixel = begin + threadIdx.x; pixel < pixels.end; pixel += kOwnerThreads) {
      first_links[pixel] = kNoLink;
    }
    if (threadIdx.x == 0) link_count = 0;
    __syncthreads();
    link_corners(pixels);
    __syncthreads();
    if (link_count > kMostLinks) {
      most = ceil_div(pixels.size(), 2);
    } else {
      write_sums(pixels);
      begin = pixels.end;
      most = min(2 * most, owned);
    }
  }
}

// Leaves a third of the links spare, for crowds.
int64_t least_owners(const Attention& params) {
  return max<int64_t>(ceil_div(params.pixels, kMostOwnedPixels),
                      ceil_div(params.queries * params.samples * kCorners, kMostLinks * 2 / 3));
}

}  // namespace

bool suits_owned_pixels(const Gpu& /*gpu*/, const Attention& params) {
  int most_points = 0;
  for (int level = 0, first = 0; level < params.level_count; ++level) {
    most_points = max(most_points, params.levels[level].sample_end - first);
    first = params.levels[level].sample_end;
  }
  return params.queries * most_points <= kMostLinks && least_owners(params) <= kMostOwners;
}

void write_value_gradient(const Gpu& gpu, const AttentionGradients& params) {
  const int64_t sets = params.batch_size * params.heads;
  const int64_t to_fill_gpu =
      min<int64_t>(kResidentOwners * gpu.multiprocessors / sets, kMostOwners);
  const auto owners = static_cast<int>(max(least_owners(params), to_fill_gpu));
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) <= sizeof(float)) {
      const auto pieces = static_cast<int>(params.channels * sizeof(T) / kPieceBytes);
      launch(owned_pixels_kernel<T>, gpu, sets * owners, kOwnerThreads, 0,
             OwnerLaunch{params, Divider(owners), Divider(params.samples), Divider(pieces)});
    }
  });
}

}  // namespace sceneops::attention_ops
