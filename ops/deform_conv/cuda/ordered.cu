// The input's gradient without atomics. Samples are sorted by their upper left pixel. Those that
// share it also share each other corner, so for one corner at a time, one warp owns each sum.

#include "ops/common/cuda/radix_sort.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/deform_conv/cuda/ordered.h"

namespace sceneops::deform_conv_ops {
namespace {

// An item is a key above the index of a sample. The key is the lower right pixel plus 1, or 0 for a
// sample that is off the map.
constexpr int kIndexBits = 32;
constexpr int kKeyBits = 29;

template <class T>
struct ListSample {
  Chunk chunk;
  Item* items;

  __device__ __forceinline__ void operator()(int64_t index) const {
    const Sample<T> sample = static_cast<const Sample<T>*>(chunk.samples)[index];
    const Item key = sample.code == 0 ? 0 : sample.pixel(kCorners - 1, chunk.geometry.x.input) + 1;
    items[index] = key << kIndexBits | index;
  }
};

// The sort is stable, so the items with one key are in the order of their offset groups.
template <class T>
struct AddRun {
  GradientParams params;
  const Item* items;
  int corner;

  __device__ __forceinline__ void operator()(int64_t first) const {
    using Sum = OpMath<T>;
    const Chunk& chunk = params.chunk;
    const Geometry& g = chunk.geometry;
    const auto* const samples = static_cast<const Sample<Sum>*>(chunk.samples);
    const Item key = items[first] >> kIndexBits;
    if (key == 0) return;
    const int group_samples = g.taps() * chunk.pixels;
    const int offset_group = static_cast<int>(items[first]) / group_samples;
    const Item least = key << kIndexBits | offset_group * group_samples;
    if (first > 0 && items[first - 1] >= least) return;

    const int64_t pixel = samples[static_cast<int>(items[first])].pixel(corner, g.x.input);
    const int channels = g.offset_group_channels();
    for (int channel = offset_group * channels + lane_index();
         channel < (offset_group + 1) * channels; channel += kWarpSize) {
      const int in_group = channel % g.group_channels();
      const T* const grads =
          static_cast<const T*>(params.columns) + (channel - in_group) * g.taps() + in_group;
      Sum sum = 0;
      for (int64_t i = first; i < chunk.sample_count() && items[i] < least + group_samples; ++i) {
        const auto index = static_cast<int>(items[i]);
        const Sample<Sum> sample = samples[index];
        if (!sample.has(corner) || sample.weight(corner) == 0) continue;
        const int tap = (index - offset_group * group_samples) / chunk.pixels;
        sum +=
            sample.weight(corner) *
            static_cast<Sum>(
                grads[int64_t{index % chunk.pixels} * g.column_size() + tap * g.group_channels()]);
      }
      // A corner that no sample has may lie outside the array.
      if (sum != 0) static_cast<Sum*>(params.grad_input)[pixel * g.channels + channel] += sum;
    }
  }
};

}  // namespace

void scatter_in_order(const Gpu& gpu, const GradientParams& params) {
  const int count = params.chunk.sample_count();
  with_workspace([&](Workspace& workspace) {
    SortMemory memory(workspace, count, /*blocks=*/1);
    if (workspace.is_sizing()) return;
    dispatch_dtype(params.dtype, [&]<class T>(T) {
      for_each_item(gpu, count, ListSample<OpMath<T>>{params.chunk, memory.items});
      sort_with_cub(gpu, memory, kIndexBits, kIndexBits + kKeyBits);
      for (int corner = 0; corner < kCorners; ++corner) {
        for_each_item_by_warp(gpu, count, AddRun<T>{params, memory.items, corner});
      }
    });
  });
}

}  // namespace sceneops::deform_conv_ops
