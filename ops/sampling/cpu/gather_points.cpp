// A thread takes a few channels of one cloud at a time, so sums have a fixed order.

#include "ops/common/cpu/parallel.h"
#include "ops/sampling/kernels.h"

namespace sceneops::sampling_ops {
namespace cpu {
namespace {

// Channels that share each index and weight.
constexpr int kShared = 4;

// Calls run(channel count as a constant, first tap, features, values) for each group of channels.
template <class T, class Run>
void for_each_group(const LinkParams& params, const Run& run) {
  const int64_t groups = ceil_div(params.channels, kShared);
  const int64_t links = params.count * params.taps;
  parallel_ranges(params.batch * groups, kShared * links, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const int64_t cloud = group / groups;
      const auto run_from = [&](int64_t channel, auto width) {
        run(width, cloud * links, params.features.at<T>(cloud, channel, 0, 0),
            static_cast<T*>(params.values) + (cloud * params.channels + channel) * params.count);
      };
      int64_t channel = group % groups * kShared;
      if (channel + kShared <= params.channels) {
        run_from(channel, std::integral_constant<int, kShared>());
      } else {
        for (; channel < params.channels; ++channel)
          run_from(channel, std::integral_constant<int, 1>());
      }
    }
  });
}

// For one tap without a weight. Calls link(row, offset or -1, value), a channel at a time over a
// stretch of values, whose loop then holds nothing but the access.
template <class T, class Link>
void for_each_plain_link(const LinkParams params, const Link& link) {
  constexpr int kStretch = 1024;
  for_each_group<T>(params, [params, link](auto width, int64_t tap, T* features, T* values) {
    int64_t offsets[kStretch];
    for (int64_t start = 0; start < params.count; start += kStretch) {
      const auto length = min<int64_t>(params.count - start, kStretch);
      for (int64_t j = 0; j < length; ++j) {
        const int64_t point = params.point_at(tap + start + j);
        offsets[j] = point < 0 ? -1 : point * params.features.column_stride;
      }
      for (int i = 0; i < width; ++i) {
        T* const row = features + i * params.features.channel_stride;
        T* const stretch = values + i * params.count + start;
#pragma GCC unroll 4
        for (int64_t j = 0; j < length; ++j) link(row, offsets[j], stretch[j]);
      }
    }
  });
}

bool is_plain(const LinkParams& params) {
  return params.taps == 1 && params.weights == nullptr;
}

template <class T>
void blend_as(const LinkParams params) {
  if (is_plain(params)) {
    return for_each_plain_link<T>(params, [](const T* row, int64_t offset, T& value) {
      value = offset < 0 ? T{} : row[offset];
    });
  }
  for_each_group<T>(params, [params](auto width, int64_t tap, const T* features, T* values) {
    for (int64_t value = 0; value < params.count; ++value) {
      T sums[width.value] = {};
      for (const int64_t end = tap + params.taps; tap < end; ++tap) {
        const int64_t point = params.point_at(tap);
        if (point < 0) continue;
        const T weight = params.weight_at<T>(tap);
        const T* const source = features + point * params.features.column_stride;
        for (int i = 0; i < width; ++i)
          sums[i] += weight * source[i * params.features.channel_stride];
      }
      for (int i = 0; i < width; ++i) values[i * params.count + value] = sums[i];
    }
  });
}

template <class T>
void spread_as(const LinkParams params) {
  if (is_plain(params)) {
    return for_each_plain_link<T>(params, [](T* row, int64_t offset, T value) {
      if (offset >= 0) row[offset] += value;
    });
  }
  for_each_group<T>(params, [params](auto width, int64_t tap, T* features, const T* values) {
    for (int64_t value = 0; value < params.count; ++value) {
      for (const int64_t end = tap + params.taps; tap < end; ++tap) {
        const int64_t point = params.point_at(tap);
        if (point < 0) continue;
        const T weight = params.weight_at<T>(tap);
        T* const target = features + point * params.features.column_stride;
        for (int i = 0; i < width; ++i) {
          target[i * params.features.channel_stride] += weight * values[i * params.count + value];
        }
      }
    }
  });
}

}  // namespace
}  // namespace cpu

void blend(Cpu /*cpu*/, const LinkParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) { cpu::blend_as<T>(params); });
}

void spread(Cpu /*cpu*/, const LinkParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) { cpu::spread_as<T>(params); });
}

}  // namespace sceneops::sampling_ops
