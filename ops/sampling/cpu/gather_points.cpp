// A thread takes a few channels of one cloud at a time, so sums have a fixed order.

#include <array>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/sampling/kernels.h"

namespace sceneops::sampling_ops {
namespace cpu {
namespace {

// Channels that share each index and weight.
constexpr int kShared = 4;

// Calls run(width, feature, first tap, values) for each group of channels. `width` is their number
// as a constant, and feature(point, channel) is a reference.
template <class T, bool kWritesFeatures, class Run>
void for_each_group(const LinkParams params, const Run& run) {
  const int64_t groups = ceil_div(params.channels, kShared);
  const int64_t links = params.count * params.taps;
  // With its channels side by side, one access serves a point. Enough links pay for that copy.
  const bool packs = links >= 2 * params.points;
  parallel_ranges(params.batch * groups, kShared * links, [&](int64_t begin, int64_t end) {
    std::vector<std::array<T, kShared>> packed(packs ? params.points : 0);
    const auto in_packed = [rows = packed.data()](int64_t point, int i) -> T& {
      return rows[point][i];
    };
    for (int64_t group = begin; group < end; ++group) {
      const int64_t cloud = group / groups;
      const auto run_from = [&](int64_t channel, auto width, const auto& feature) {
        run(width, feature, cloud * links,
            static_cast<T*>(params.values) + (cloud * params.channels + channel) * params.count);
      };
      const auto in_place = [&](int64_t channel) {
        return [features = params.features, cloud, channel](int64_t point, int i) -> T& {
          return *features.at<T>(cloud, channel + i, 0, point);
        };
      };
      const auto copy = [&](const auto& from, const auto& to) {
        for (int64_t point = 0; point < params.points; ++point) {
          for (int i = 0; i < kShared; ++i) to(point, i) = from(point, i);
        }
      };
      const std::integral_constant<int, kShared> all;
      int64_t channel = group % groups * kShared;
      if (channel + kShared > params.channels) {
        for (; channel < params.channels; ++channel) {
          run_from(channel, std::integral_constant<int, 1>(), in_place(channel));
        }
      } else if (packs) {
        copy(in_place(channel), in_packed);
        run_from(channel, all, in_packed);
        if constexpr (kWritesFeatures) copy(in_packed, in_place(channel));
      } else {
        run_from(channel, all, in_place(channel));
      }
    }
  });
}

// One tap without a weight, which needs no arithmetic.
bool is_plain(const LinkParams& params) {
  return params.taps == 1 && params.weights == nullptr;
}

template <class T, bool kIsPlain>
void blend_as(const LinkParams params) {
  for_each_group<T, false>(params, [params](auto width, auto feature, int64_t tap, T* values) {
    for (int64_t value = 0; value < params.count; ++value) {
      T sums[width.value] = {};
      for (const int64_t end = tap + (kIsPlain ? 1 : params.taps); tap < end; ++tap) {
        const int64_t point = params.point_at(tap);
        if (point < 0) continue;
        const T weight = kIsPlain ? 1 : params.weight_at<T>(tap);
        for (int i = 0; i < width; ++i) {
          sums[i] = kIsPlain ? feature(point, i) : sums[i] + weight * feature(point, i);
        }
      }
      for (int i = 0; i < width; ++i) values[i * params.count + value] = sums[i];
    }
  });
}

template <class T, bool kIsPlain>
void spread_as(const LinkParams params) {
  for_each_group<T, true>(params, [params](auto width, auto feature, int64_t tap, const T* values) {
    for (int64_t value = 0; value < params.count; ++value) {
      T terms[width.value];
      for (int i = 0; i < width; ++i) terms[i] = values[i * params.count + value];
      for (const int64_t end = tap + (kIsPlain ? 1 : params.taps); tap < end; ++tap) {
        const int64_t point = params.point_at(tap);
        if (point < 0) continue;
        const T weight = kIsPlain ? 1 : params.weight_at<T>(tap);
        for (int i = 0; i < width; ++i) feature(point, i) += weight * terms[i];
      }
    }
  });
}

}  // namespace
}  // namespace cpu

void blend(Cpu /*cpu*/, const LinkParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    cpu::is_plain(params) ? cpu::blend_as<T, true>(params) : cpu::blend_as<T, false>(params);
  });
}

void spread(Cpu /*cpu*/, const LinkParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    cpu::is_plain(params) ? cpu::spread_as<T, true>(params) : cpu::spread_as<T, false>(params);
  });
}

}  // namespace sceneops::sampling_ops
