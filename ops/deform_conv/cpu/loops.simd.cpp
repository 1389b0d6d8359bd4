// Vectors run along the channels.

#include "ops/deform_conv/cpu/loops.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::deform_conv_ops {
namespace {

using simd::kLanes;

// Calls visit(pixel, slot, sample, for_each_run) for each sample of these pixels. In turn,
// for_each_run(step) calls step(first channel, place in the columns) for each run of that sample.
template <class T, class Visit>
SCENEOPS_INLINE void for_each_sample(const ColumnParams& params, int run, Span pixels,
                                     const Visit& visit) {
  const Chunk& chunk = params.chunk;
  const Geometry& g = chunk.geometry;
  const int taps = g.taps();
  const int group_channels = g.group_channels();
  const int shared_channels = g.offset_group_channels();
  for (int pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    T* const column = static_cast<T*>(params.columns) + int64_t{pixel} * g.column_size();
    for (int offset_group = 0; offset_group < g.offset_groups; ++offset_group) {
      const int first = offset_group * shared_channels;
      const int first_in_group = first % group_channels;
      for (int tap = 0; tap < taps; ++tap) {
        const int slot = offset_group * taps + tap;
        const Sample<T> sample =
            static_cast<const Sample<T>*>(chunk.samples)[slot * chunk.pixels + pixel];
        visit(pixel, slot, sample, [&](const auto& step) {
          int group_start = (first - first_in_group) * taps + tap * group_channels;
          for (int channel = first, in_group = first_in_group; channel < first + shared_channels;
               channel += run) {
            step(channel, column + group_start + in_group);
            in_group += run;
            if (in_group == group_channels) {
              in_group = 0;
              group_start += group_channels * taps;
            }
          }
        });
      }
    }
  }
}

// One run of channels at each corner of a sample.
template <class T>
struct CornerRuns {
  const T* starts[kCorners];

  CornerRuns(const ColumnParams& params, const Sample<T>& sample, int channel, const T* zeros) {
    const Geometry& g = params.chunk.geometry;
    const T* const input = static_cast<const T*>(params.input) + channel;
    SCENEOPS_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      starts[corner] = sample.has(corner)
                           ? input + int64_t{sample.pixel(corner, g.x.input)} * g.channels
                           : zeros;
    }
  }

  // Calls on_vector(index, corners) for whole vectors, and on_scalar for the rest.
  template <class OnVector, class OnScalar>
  SCENEOPS_INLINE void for_each(int run, const OnVector& on_vector,
                                const OnScalar& on_scalar) const {
    // Not a structured binding, on which clang-tidy 22 crashes.
    const T* const a = starts[0];
    const T* const b = starts[1];
    const T* const c = starts[2];
    const T* const d = starts[3];
    int i = 0;
    for (; i + kLanes<T> <= run; i += kLanes<T>) {
      const simd::Vector<T> corners[] = {simd::load(a + i), simd::load(b + i), simd::load(c + i),
                                         simd::load(d + i)};
      on_vector(i, corners);
    }
    for (; i < run; ++i) {
      const T corners[] = {a[i], b[i], c[i], d[i]};
      on_scalar(i, corners);
    }
  }
};

template <class T>
[[gnu::flatten]] void gather(const ColumnParams& params, int run, const T* zeros, Span pixels) {
  for_each_sample<T>(
      params, run, pixels, [&](int, int, Sample<T> sample, const auto& for_each_run) {
        for_each_run([&](int channel, T* column) {
          CornerRuns<T>(params, sample, channel, zeros)
              .for_each(
                  run,
                  [&](int i, const auto& corners) {
                    simd::store(column + i, blend(sample, corners));
                  },
                  [&](int i, const auto& corners) { column[i] = blend(sample, corners); });
        });
      });
}

template <class T>
[[gnu::flatten]] void differentiate(const GradientParams& params, int run, const T* zeros,
                                    Span pixels) {
  const Chunk& chunk = params.chunk;
  const int64_t area = chunk.geometry.output_pixels();
  const int slots = chunk.geometry.samples_per_pixel();
  const bool rebuilds = params.rebuilds;
  for_each_sample<T>(
      params, run, pixels, [&](int pixel, int slot, Sample<T> sample, const auto& for_each_run) {
        Slopes<simd::Vector<T>> wide;
        Slopes<T> rest;
        for_each_run([&](int channel, T* column) {
          CornerRuns<T>(params, sample, channel, zeros)
              .for_each(
                  run,
                  [&](int i, const auto& corners) {
                    wide.add(sample, corners, simd::load(column + i));
                    if (rebuilds) simd::store(column + i, blend(sample, corners));
                  },
                  [&](int i, const auto& corners) {
                    rest.add(sample, corners, column[i]);
                    if (rebuilds) column[i] = blend(sample, corners);
                  });
        });
        if (params.grad_offset != nullptr) {
          T* const grad = static_cast<T*>(params.grad_offset) +
                          chunk.index_in_map(pixel, int64_t{2} * slots) + 2 * area * slot;
          grad[0] += sample.mask * (simd::reduce_sum<T>(wide.down) + rest.down);
          grad[area] += sample.mask * (simd::reduce_sum<T>(wide.right) + rest.right);
        }
        if (params.grad_mask != nullptr) {
          static_cast<T*>(params.grad_mask)[chunk.index_in_map(pixel, slots) + area * slot] +=
              simd::reduce_sum<T>(wide.mask) + rest.mask;
        }
      });
}

template <class T>
[[gnu::flatten]] void scatter(const GradientParams& params, int run, Span shares) {
  const Geometry& g = params.chunk.geometry;
  for_each_sample<T>(
      params, run, {0, params.chunk.pixels},
      [&](int, int, Sample<T> sample, const auto& for_each_run) {
        for (int corner = 0; corner < kCorners; ++corner) {
          const int pixel = sample.pixel(corner, g.x.input);
          if (!sample.has(corner) || !is_inside(pixel % kShares - shares.begin, shares.size()))
            continue;
          const T weight = sample.weight(corner);
          if (weight == 0) continue;
          T* const target = static_cast<T*>(params.grad_input) + int64_t{pixel} * g.channels;
          for_each_run([&](int channel, const T* grad) {
            T* const sums = target + channel;
            int i = 0;
            for (; i + kLanes<T> <= run; i += kLanes<T>) {
              simd::store(sums + i, simd::load(sums + i) + weight * simd::load(grad + i));
            }
            for (; i < run; ++i) sums[i] += weight * grad[i];
          });
        }
      });
}

}  // namespace

template <SimdLevel kLevel, class T>
Loops<T> loops_for() {
  return {gather<T>, differentiate<T>, scatter<T>};
}

template Loops<float> loops_for<simd::kLevel, float>();
template Loops<double> loops_for<simd::kLevel, double>();

}  // namespace sceneops::deform_conv_ops
