// Reductions over voxels in the order of reduction.h, with no atomics on floats. A thread has one
// channel, or four, of one voxel or run.

#include "ops/common/cuda/rows.cuh"
#include "ops/common/cuda/scalar.cuh"
#include "ops/voxel/cuda/launchers.h"

namespace sceneops::voxel_ops::cuda {
namespace {

constexpr int kQuad = 4;

template <class T, int kWidth, bool kIsMax>
struct Reduce {
  using W = Wide<T>;
  using Total = Pack<W, kWidth>;

  ReductionStep step;

  __device__ __forceinline__ void operator()(int64_t task, int64_t unit) const {
    const Span span = step.span_of(static_cast<int>(task));
    const int64_t channels = step.feats.columns;
    const int64_t channel = unit * kWidth;
    W* const runs = static_cast<W*>(step.runs) + channel;

    Total total;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) total[c] = reduction_start<kIsMax, W>();
    const Span rest = step.take_runs(span, [&](int first, int count) {
      add_rows(total, runs, {first, first + count}, [](int run) { return run; });
    });
    add_rows(total, step.feats.row<const T>(0) + channel, rest,
             [&](int position) { return step.groups.point_at(position); });

    if (step.level > 0) {
      return store_pack(runs + (step.groups.slots_below(step.level) + task) * channels, total);
    }
    const bool divides = step.reduction == Reduction::kMean && span.size() > 1;
    Pack<T, kWidth> result;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      result[c] = static_cast<T>(divides ? total[c] / static_cast<W>(span.size()) : total[c]);
    }
    store_pack(static_cast<T*>(step.voxel_feats) + task * channels + channel, result);
  }

  // Skips a position whose row is negative.
  template <class Value, class RowAt>
  __device__ __forceinline__ void add_rows(Total& total, const Value* column, Span span,
                                           RowAt row_at) const {
    // The rows whose loads are in flight together.
    constexpr int kBatch = kWidth == 1 ? 8 : 4;
#pragma unroll 1
    for (int first = span.begin; first < span.end; first += kBatch) {
      int rows[kBatch];
      Words<Value, kWidth> loaded[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) rows[i] = first + i < span.end ? row_at(first + i) : -1;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (rows[i] >= 0) loaded[i] = load_words<kWidth>(column + rows[i] * step.feats.columns);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto values = bit_cast<Pack<Value, kWidth>>(loaded[i]);
#pragma unroll
        for (int c = 0; c < kWidth; ++c) {
          if (rows[i] >= 0) total[c] = reduced<kIsMax>(total[c], static_cast<W>(values[c]));
        }
      }
    }
  }
};

// Notes the first point that equals each maximum.
template <class T, int kWidth>
struct FindSources {
  MaxGradientJob job;
  int* sources;

  __device__ __forceinline__ void operator()(int64_t point, int64_t unit) const {
    const auto values = load_pack<kWidth>(job.feats.row<const T>(point) + unit * kWidth);
    const int voxel = job.groups.voxel_of(point);
    if (voxel < 0) return;
    const int64_t place = voxel * job.feats.columns + unit * kWidth;
    const auto maxima = load_pack<kWidth>(static_cast<const T*>(job.maxima) + place);
    // Looking first spares the atomics where a crowded voxel is full of ties.
    const auto known = load_pack<kWidth>(sources + place);
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      if (static_cast<Wide<T>>(values[c]) == static_cast<Wide<T>>(maxima[c]) && point < known[c]) {
        atomicMin(sources + place + c, static_cast<int>(point));
      }
    }
  }
};

template <class T, int kWidth>
struct SpreadToSources {
  MaxGradientJob job;
  const int* sources;

  __device__ __forceinline__ void operator()(int64_t point, int64_t unit) const {
    Pack<T, kWidth> result = {};
    if (const int voxel = job.groups.voxel_of(point); voxel >= 0) {
      const int64_t place = voxel * job.feats.columns + unit * kWidth;
      const auto grad = load_pack<kWidth>(static_cast<const T*>(job.grad) + place);
      const auto points = load_pack<kWidth>(sources + place);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        if (points[c] == point) result[c] = grad[c];
      }
    }
    store_pack(static_cast<T*>(job.grad_feats) + point * job.feats.columns + unit * kWidth, result);
  }
};

// Returns run(T{}, width), with the channels that a thread can move at once as a constant.
template <class Run>
cudaError_t with_type_and_width(Scalar scalar, const Matrix& feats,
                                std::initializer_list<const void*> arrays, Run run) {
  const bool has_quads =
      feats.columns % kQuad == 0 &&
      access_bytes(0, arrays) >= lesser(kQuad * feats.element_bytes, kMaxAccessBytes);
  return with_type(scalar, [&](auto value) {
    return has_quads ? run(value, std::integral_constant<int, kQuad>())
                     : run(value, std::integral_constant<int, 1>());
  });
}

}  // namespace

cudaError_t launch_reduce(const Gpu& gpu, Scalar scalar, const ReductionStep& step) {
  return with_type_and_width(
      scalar, step.feats, {step.feats.data},
      [&]<class T, int kWidth>(T, std::integral_constant<int, kWidth>) {
        const int64_t units = step.feats.columns / kWidth;
        return step.reduction == Reduction::kMax
                   ? for_each_unit(gpu, step.tasks(), units, Reduce<T, kWidth, true>{step})
                   : for_each_unit(gpu, step.tasks(), units, Reduce<T, kWidth, false>{step});
      });
}

cudaError_t launch_max_gradient(const Gpu& gpu, Scalar scalar, const MaxGradientJob& job,
                                int* sources) {
  constexpr int kAboveAnyPoint = 0x7f;
  const cudaError_t cleared = cudaMemsetAsync(
      sources, kAboveAnyPoint, job.groups.voxels * job.feats.columns * sizeof(int), gpu.stream);
  if (cleared != cudaSuccess) return cleared;
  return with_type_and_width(
      scalar, job.feats, {job.feats.data, job.maxima, job.grad},
      [&]<class T, int kWidth>(T, std::integral_constant<int, kWidth>) {
        const int64_t units = job.feats.columns / kWidth;
        const cudaError_t found =
            for_each_unit(gpu, job.feats.rows, units, FindSources<T, kWidth>{job, sources});
        if (found != cudaSuccess) return found;
        return for_each_unit(gpu, job.feats.rows, units, SpreadToSources<T, kWidth>{job, sources});
      });
}

}  // namespace sceneops::voxel_ops::cuda
