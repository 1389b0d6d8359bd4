#include "ops/voxel/cpu/loops.h"

#include "ops/common/cpu/simd.h"
#include "ops/voxel/pillar_net.h"

namespace sceneops::voxel_ops::cpu {
namespace {

using simd::kLanes;
using simd::load;
using simd::Vector;

template <class T>
void locate(const Clouds& clouds, int64_t begin, int64_t end, Cell* cells) {
  const Lattice<T> grid = clouds.grid.as<T>();
  const int64_t columns = clouds.points.columns;
  for (; begin + kLanes<T> <= end; begin += kLanes<T>, cells += kLanes<T>) {
    const T* points = clouds.points.row<const T>(begin);
    Vector<T> position[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) {
      Vector<T> values{};
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = points[lane * columns + axis];
      position[axis] = values;
    }
    grid.locate(position);
    using Ints = Vector<int, kLanes<T>>;
    const Ints x = __builtin_convertvector(position[0], Ints);
    const Ints y = __builtin_convertvector(position[1], Ints);
    const Ints z = __builtin_convertvector(position[2], Ints);
    for (int lane = 0; lane < kLanes<T>; ++lane) cells[lane] = {z[lane], y[lane], x[lane]};
  }
  for (; begin < end; ++begin) *cells++ = grid.cell_of(clouds.points.row<const T>(begin));
}

// Rows are read in the grouping's order, which the hardware prefetcher cannot predict.
template <class T>
SCENEOPS_INLINE void prefetch_ahead(const Groups& groups, const Matrix& feats, int position,
                                    int64_t channel) {
  constexpr int kAhead = 16;
  if (position + kAhead >= groups.points) return;
  __builtin_prefetch(feats.row<const T>(max(groups.point_at(position + kAhead), 0)) + channel);
}

// Calls run.template operator()<kCount>(channel) on vectors that cover the channels. The last one
// may overlap the one before, so that nothing is read past a row.
template <int kCount, class Run>
SCENEOPS_INLINE void for_each_vector(int64_t channels, Run run) {
  if (channels >= kCount) {
    for (int64_t channel = 0; channel < channels; channel += kCount) {
      run.template operator()<kCount>(min(channel, channels - kCount));
    }
  } else if constexpr (kCount > 1) {
    for_each_vector<kCount / 2>(channels, run);
  }
}

template <class T, bool kIsMax>
void reduce_as(const ReductionStep step, int begin, int end) {
  const Groups& groups = step.groups;
  const int64_t channels = step.feats.columns;
  T* const runs = static_cast<T*>(step.runs);
  T* const results = step.level > 0 ? runs + groups.slots_below(step.level) * channels
                                    : static_cast<T*>(step.voxel_feats);
  const bool divides = step.level == 0 && step.reduction == Reduction::kMean;
  for (int item = begin; item < end; ++item) {
    const Span span = step.span_of(item);
    for_each_vector<kLanes<T>>(channels, [&]<int kCount>(int64_t channel) {
      auto total = reduction_start<kIsMax, Vector<T, kCount>>();
      const Span rest = step.take_runs(span, [&](int first, int count) {
        for (int64_t run = first; run < first + count; ++run) {
          total = reduced<kIsMax>(total, load<kCount>(runs + run * channels + channel));
        }
      });
      for (int position = rest.begin; position < rest.end; ++position) {
        prefetch_ahead<T>(groups, step.feats, position, channel);
        if (const int point = groups.point_at(position); point >= 0) {
          total = reduced<kIsMax>(total, load<kCount>(step.feats.row<const T>(point) + channel));
        }
      }
      if (divides && span.size() > 1) total /= static_cast<T>(span.size());
      simd::store(results + item * channels + channel, total);
    });
  }
}

template <class T>
void reduce(const ReductionStep& step, int begin, int end) {
  if (step.reduction == Reduction::kMax) return reduce_as<T, true>(step, begin, end);
  reduce_as<T, false>(step, begin, end);
}

template <class T>
void max_gradient(const MaxGradientParams& params, int begin, int end) {
  const int64_t channels = params.feats.columns;
  for (int64_t voxel = begin; voxel < end; ++voxel) {
    const Span span = params.groups.members(voxel);
    for_each_vector<kLanes<T>>(channels, [&]<int kCount>(int64_t channel) {
      const int64_t first = voxel * channels + channel;
      const auto maxima = load<kCount>(static_cast<const T*>(params.maxima) + first);
      auto unclaimed = load<kCount>(static_cast<const T*>(params.grad) + first);
      const Vector<T, kCount> zeros{};
      for (int position = span.begin; position < span.end; ++position) {
        prefetch_ahead<T>(params.groups, params.feats, position, channel);
        const int64_t point = params.groups.point_at(position);
        if (point < 0) continue;
        const auto is_maximum = load<kCount>(params.feats.row<const T>(point) + channel) == maxima;
        simd::store(static_cast<T*>(params.grad_feats) + point * channels + channel,
                    is_maximum ? unclaimed : zeros);
        unclaimed = is_maximum ? zeros : unclaimed;
      }
    });
  }
}

template <class T>
void paint_pillars(const ChainedPillars& pillars, int64_t begin, int64_t end) {
  const EncodeParams& params = pillars.params;
  const PillarNet<T> net = *static_cast<const PillarNet<T>*>(pillars.net);
  T* const canvas = static_cast<T*>(params.canvas);
  __builtin_memset(canvas + begin * net.channels(), 0, (end - begin) * net.channels() * sizeof(T));
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    const Chain chain = pillars.chains[pixel];
    if (chain.points == 0) continue;
    const auto in_cloud = static_cast<int>(pixel % params.pixels());
    const Xyz<T> centre = net.centre_of(in_cloud / params.width, in_cloud % params.width);
    const auto for_each_point = [&](auto use) {
      for (int i = 0, point = chain.last; i < chain.points; ++i, point = pillars.earlier[point]) {
        use(point, net.offset_of(point, centre));
      }
    };
    OffsetSum<T> sum;
    for_each_point([&](int /*point*/, const Xyz<T>& offset) { net.add(offset, sum); });
    const PillarSummary<T> summary = net.summary(centre, sum, chain.points);
    for_each_vector<kLanes<T>>(net.channels(), [&]<int kCount>(int64_t channel) {
      const auto read = [&](const T* row) { return load<kCount>(row + channel); };
      auto greatest = reduction_start<true, Vector<T, kCount>>();
      for_each_point([&](int point, const Xyz<T>& offset) {
        Vector<T, kCount> term{};
        net.for_each_product(point, offset, [&](const T* row, T x) { term += read(row) * x; });
        greatest = greater_of(term, greatest);
      });
      simd::store(canvas + pixel * net.channels() + channel, net.feature(greatest, summary, read));
    });
  }
}

}  // namespace

template <SimdLevel kLevel, class T>
Loops loops_for() {
  return {locate<T>, reduce<T>, max_gradient<T>, paint_pillars<T>};
}

template Loops loops_for<simd::kLevel, float>();
template Loops loops_for<simd::kLevel, double>();

}  // namespace sceneops::voxel_ops::cpu
