// The pillar encoder. One pass over each cloud chains every pillar's points together in their
// order, and threads then share the pixels.

#include <algorithm>
#include <memory>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/voxel/cpu/loops.h"
#include "ops/voxel/pillar_net.h"

namespace sceneops::voxel_ops {
namespace cpu {
namespace {

// The cloud's `earlier` come in as its points' pixels.
void chain_points(const EncodeParams& params, int64_t cloud, Chain* chains, int* earlier) {
  const auto first = static_cast<int>(cloud * params.clouds.length);
  int pillars = 0;
  for (int point = first; point < first + params.clouds.length; ++point) {
    if (earlier[point] < 0) continue;
    Chain& chain = chains[cloud * params.pixels() + earlier[point]];
    if (chain.points == 0 ? pillars == params.max_pillars : chain.points == params.max_points) {
      continue;
    }
    if (chain.points++ == 0) ++pillars;
    earlier[point] = chain.last;
    chain.last = point;
  }
}

template <class T>
void encode(const EncodeParams& params) {
  const Clouds& clouds = params.clouds;
  std::vector<T> table(PillarNet<T>::table_size(params));
  const PillarNet<T> net(params, table.data());
  for (int64_t channel = 0; channel < net.channels(); ++channel) {
    net.regroup(channel, static_cast<const T*>(params.bias)[channel]);
  }

  std::vector<Chain> chains(clouds.count() * params.pixels());
  const auto earlier = std::make_unique_for_overwrite<int[]>(clouds.points.rows);
  parallel_ranges(clouds.points.rows, 32, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) earlier[point] = pixel_of(params, net, point);
  });
  parallel_ranges(clouds.count(), int64_t{8} * clouds.length, [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      chain_points(params, cloud, chains.data(), earlier.get());
    }
  });
  const auto paint = loops(sizeof(T)).paint_pillars;
  balanced_ranges(std::ssize(chains), net.channels(), [&](int64_t begin, int64_t end) {
    paint({params, &net, chains.data(), earlier.get()}, begin, end);
  });
}

}  // namespace
}  // namespace cpu

void encode_pillars(Cpu /*cpu*/, const EncodeParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) { cpu::encode<T>(params); });
}

}  // namespace sceneops::voxel_ops
