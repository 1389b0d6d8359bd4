// Between an NHWC map and a chunk's columns, in both directions.
//
// A block takes a patch of pixels, one offset group and a slice of its channels, about a cache line
// wide. A team of lanes serves each pixel, and goes through its taps.

#include <bit>

#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/for_each.cuh"
#include "ops/deform_conv/cuda/corner_reader.cuh"
#include "ops/deform_conv/cuda/ordered.h"
#include "ops/deform_conv/cuda/strips.cuh"

namespace sceneops::deform_conv_ops {
namespace {

constexpr int kThreads = 512;
constexpr int kLineBytes = 128;
constexpr int kQuad = 4;

using Patches = Strips<8>;

struct TeamParams : GradientParams {
  Patches patches;
  CornerReader reader;
  Divider group_channels;
  Divider slices;  // Of an offset group.
  Divider offset_groups;
  int offset_group_channels;
  int slice_channels;
  int lane_bits;
};

// What one thread serves.
struct Member {
  int pixel;  // -1 for none.
  int lane;
  int first_slot;
  Span channels;  // Of the block.

  __device__ __forceinline__ explicit Member(const TeamParams& params) {
    int patch = blockIdx.x;
    const int start = params.slices.divmod(patch) * params.slice_channels;
    const int offset_group = params.offset_groups.divmod(patch);
    pixel = params.patches.pixel_at(patch * (kThreads >> params.lane_bits) +
                                    (threadIdx.x >> params.lane_bits));
    lane = threadIdx.x & ((1 << params.lane_bits) - 1);
    first_slot = offset_group * params.chunk.geometry.taps();
    const int first = offset_group * params.offset_group_channels;
    channels = {first + start,
                first + min(start + params.slice_channels, params.offset_group_channels)};
  }

  // Each further tap is a chunk's pixels on.
  template <class T>
  __device__ __forceinline__ const Sample<OpMath<T>>* first_sample(const Chunk& chunk) const {
    return static_cast<const Sample<OpMath<T>>*>(chunk.samples) +
           (first_slot * chunk.pixels + max(pixel, 0));
  }

  // Each further tap is a group's channels on.
  template <class T>
  __device__ __forceinline__ T* first_value(const TeamParams& params, int channel) const {
    const Geometry& g = params.chunk.geometry;
    const int in_group = params.group_channels.divmod(channel);
    return static_cast<T*>(params.columns) + int64_t{pixel} * g.column_size() +
           (channel * g.taps() * params.group_channels.divisor() + in_group);
  }
};

// kWidth channels at the corners of a sample.
template <class T, int kWidth>
struct Corners {
  OpMath<T> values[kWidth][kCorners];

  __device__ __forceinline__ Corners(const T* input, const CornerReader& reader,
                                     const Sample<OpMath<T>>& sample) {
    Words<T, kWidth> words[kCorners];
    reader.load<kWidth>(input, sample, words);
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const auto vector = bit_cast<Vector<T, kWidth>>(words[corner]);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i][corner] = static_cast<OpMath<T>>(vector[i]);
    }
  }

  __device__ __forceinline__ Vector<T, kWidth> blended(const Sample<OpMath<T>>& sample) const {
    Vector<T, kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result[i] = static_cast<T>(blend(sample, values[i]));
    return result;
  }
};

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads, 2) gather(const TeamParams params) {
  const Chunk& chunk = params.chunk;
  const Member member(params);
  const int channel = member.channels.begin + member.lane * kWidth;
  if (member.pixel < 0 || channel >= member.channels.end) return;
  const T* const input = static_cast<const T*>(params.input) + channel;
  const auto* samples = member.first_sample<T>(chunk);
  T* column = member.first_value<T>(params, channel);
  auto next = *samples;
#pragma unroll 1
  for (int left = chunk.geometry.taps(); left > 0; --left) {
    const auto sample = next;
    samples += chunk.pixels;
    if (left > 1) next = *samples;
    store_vector(column, Corners<T, kWidth>(input, params.reader, sample).blended(sample));
    column += params.group_channels.divisor();
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads, sizeof(T) < 8 ? 2 : 1) spread(const TeamParams params) {
  using Sum = OpMath<T>;
  const Chunk& chunk = params.chunk;
  const Geometry& g = chunk.geometry;
  const Member member(params);
  const int lanes = 1 << params.lane_bits;
  const int64_t area = g.output_pixels();
  const int64_t slots = g.samples_per_pixel();
  const int64_t in_offset =
      chunk.index_in_map(max(member.pixel, 0), 2 * slots) + 2 * area * member.first_slot;
  const int64_t in_mask =
      chunk.index_in_map(max(member.pixel, 0), slots) + area * member.first_slot;

  // Idle lanes stay, for the shuffles.
  for (int start = member.channels.begin; start < member.channels.end; start += lanes * kWidth) {
    const int channel = start + member.lane * kWidth;
    const bool is_active = member.pixel >= 0 && channel < member.channels.end;
    const auto* samples = member.first_sample<T>(chunk);
    T* column = member.first_value<T>(params, channel);
#pragma unroll 1
    for (int tap = 0; tap < g.taps(); ++tap) {
      const Sample<Sum> sample = *samples;
      Slopes<Sum> slopes;
      if (is_active) {
        const Vector<T, kWidth> given = load_vector<kWidth>(column);
        const Corners<T, kWidth> corners(static_cast<const T*>(params.input) + channel,
                                         params.reader, sample);
        Vector<Sum, kWidth> grad;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          grad[i] = static_cast<Sum>(given[i]);
          slopes.add(sample, corners.values[i], grad[i]);
        }
        if (params.rebuilds) store_vector(column, corners.blended(sample));
#pragma unroll
        for (int corner = 0; corner < kCorners; ++corner) {
          if (params.grad_input != nullptr && sample.has(corner) && sample.weight(corner) != 0) {
            add_scaled_atomically(static_cast<Sum*>(params.grad_input) + channel +
                                      int64_t{sample.pixel(corner, g.x.input)} * g.channels,
                                  sample.weight(corner), grad);
          }
        }
      }
#pragma unroll 1
      for (int step = 1; step < lanes; step *= 2) {
        slopes.down += __shfl_xor_sync(kFullMask, slopes.down, step);
        slopes.right += __shfl_xor_sync(kFullMask, slopes.right, step);
        slopes.mask += __shfl_xor_sync(kFullMask, slopes.mask, step);
      }
      if (member.lane == 0 && is_active) {
        if (params.grad_offset != nullptr) {
          Sum* const target = static_cast<Sum*>(params.grad_offset) + in_offset + 2 * area * tap;
          add_atomically(target, sample.mask * slopes.down);
          add_atomically(target + area, sample.mask * slopes.right);
        }
        if (params.grad_mask != nullptr) {
          add_atomically(static_cast<Sum*>(params.grad_mask) + in_mask + area * tap, slopes.mask);
        }
      }
      samples += chunk.pixels;
      column += params.group_channels.divisor();
    }
  }
}

// choose(T, width) gives the kernel. In deterministic mode a block takes all channels of its offset
// group, so that one thread makes all additions to a sample's gradients.
template <class Choose>
void launch_teams(const Gpu& gpu, const GradientParams& params, const Choose& choose) {
  const Geometry& g = params.chunk.geometry;
  const int channels = g.offset_group_channels();
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    constexpr int kWide = sizeof(T) < 8 ? kQuad : 1;
    const int width = g.group_channels() % kWide == 0 && channels % kWide == 0 ? kWide : 1;
    const int lanes = min(min<int>(kLineBytes / (width * sizeof(T)), kWarpSize),
                          static_cast<int>(std::bit_ceil<unsigned>(channels / width)));
    const int slice = params.is_deterministic ? channels : lanes * width;
    const TeamParams teams{params,
                           Patches(params.chunk),
                           CornerReader(g, sizeof(T)),
                           Divider(g.group_channels()),
                           Divider(ceil_div(channels, slice)),
                           Divider(g.offset_groups),
                           channels,
                           slice,
                           std::countr_zero<unsigned>(lanes)};
    const int blocks = ceil_div(teams.patches.positions(), kThreads / lanes) * g.offset_groups *
                       teams.slices.divisor();
    launch(width == 1 ? choose(T{}, std::integral_constant<int, 1>())
                      : choose(T{}, std::integral_constant<int, kWide>()),
           gpu, blocks, kThreads, 0, teams);
  });
}

}  // namespace

void write_samples(const Gpu& gpu, const SampleParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_item(gpu, params.chunk.sample_count(), WriteSample<T>{params});
  });
}

void gather_columns(const Gpu& gpu, const ColumnParams& params) {
  launch_teams(gpu, {params, nullptr, nullptr, nullptr, true, false},
               []<class T>(T, auto width) { return &gather<T, decltype(width)::value>; });
}

void spread_gradient(const Gpu& gpu, const GradientParams& params) {
  GradientParams rest = params;
  if (params.is_deterministic && params.grad_input != nullptr) {
    scatter_in_order(gpu, params);
    rest.grad_input = nullptr;
  }
  launch_teams(gpu, rest,
               []<class T>(T, auto width) { return &spread<T, decltype(width)::value>; });
}

}  // namespace sceneops::deform_conv_ops
