// Reductions over voxels in the order of reduction.h, with no atomics on floats. A thread has one
// channel, or four, of one voxel or run.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace {

constexpr int kQuad = 4;

template <class T, int kWidth, bool kIsMax>
struct Reduce {
  using W = OpMath<T>;
  using Total = Vector<W, kWidth>;

  ReductionStep step;

  __device__ __forceinline__ void operator()(int64_t item, int64_t unit) const {
    const Span span = step.span_of(static_cast<int>(item));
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
      return store_vector(runs + (step.groups.slots_below(step.level) + item) * channels, total);
    }
    const bool divides = step.reduction == Reduction::kMean && span.size() > 1;
    Vector<T, kWidth> result;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      result[c] = static_cast<T>(divides ? total[c] / static_cast<W>(span.size()) : total[c]);
    }
    store_vector(static_cast<T*>(step.voxel_feats) + item * channels + channel, result);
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
        const auto values = bit_cast<Vector<Value, kWidth>>(loaded[i]);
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
  MaxGradientParams params;
  int* sources;

  __device__ __forceinline__ void operator()(int64_t point, int64_t unit) const {
    const auto values = load_vector<kWidth>(params.feats.row<const T>(point) + unit * kWidth);
    const int voxel = params.groups.voxel_of(point);
    if (voxel < 0) return;
    const int64_t place = voxel * params.feats.columns + unit * kWidth;
    const auto maxima = load_vector<kWidth>(static_cast<const T*>(params.maxima) + place);
    // Looking first spares the atomics where a crowded voxel is full of ties.
    const auto known = load_vector<kWidth>(sources + place);
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      if (static_cast<OpMath<T>>(values[c]) == static_cast<OpMath<T>>(maxima[c]) &&
          point < known[c]) {
        atomicMin(sources + place + c, static_cast<int>(point));
      }
    }
  }
};

template <class T, int kWidth>
struct SpreadToSources {
  MaxGradientParams params;
  const int* sources;

  __device__ __forceinline__ void operator()(int64_t point, int64_t unit) const {
    Vector<T, kWidth> result = {};
    if (const int voxel = params.groups.voxel_of(point); voxel >= 0) {
      const int64_t place = voxel * params.feats.columns + unit * kWidth;
      const auto grad = load_vector<kWidth>(static_cast<const T*>(params.grad) + place);
      const auto points = load_vector<kWidth>(sources + place);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        if (points[c] == point) result[c] = grad[c];
      }
    }
    store_vector(static_cast<T*>(params.grad_feats) + point * params.feats.columns + unit * kWidth,
                 result);
  }
};

// Calls run(T{}, width), with the channels that a thread can move at once as a constant.
template <class Run>
void dispatch_dtype_and_width(Dtype dtype, const Matrix& feats,
                              std::initializer_list<const void*> arrays, Run run) {
  const bool has_quads = feats.columns % kQuad == 0 &&
                         access_bytes(0, arrays) >= min(kQuad * feats.element_bytes, kPieceBytes);
  dispatch_dtype(dtype, [&](auto value) {
    has_quads ? run(value, std::integral_constant<int, kQuad>())
              : run(value, std::integral_constant<int, 1>());
  });
}

}  // namespace

void reduce_voxels(const Gpu& gpu, const ReduceParams& params) {
  const Matrix& feats = params.first_step.feats;
  const auto run = [&]<class T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    for_each_step(params.first_step, [&](const ReductionStep& step) {
      if (step.reduction == Reduction::kMax) {
        for_each_in_rows(gpu, step.items(), feats.columns / kWidth, Reduce<T, kWidth, true>{step});
      } else {
        for_each_in_rows(gpu, step.items(), feats.columns / kWidth, Reduce<T, kWidth, false>{step});
      }
    });
  };
  dispatch_dtype_and_width(params.dtype, feats, {feats.data}, run);
}

void max_gradient(const Gpu& gpu, const MaxGradientParams& params) {
  constexpr int kAboveAnyPoint = 0x7f;
  const Matrix& feats = params.feats;
  const int64_t maxima = params.groups.voxels * feats.columns;
  const DeviceBuffer<int> sources(maxima);
  check(cudaMemsetAsync(sources.get(), kAboveAnyPoint, maxima * sizeof(int), gpu.stream));
  const auto run = [&]<class T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    const int64_t units = feats.columns / kWidth;
    for_each_in_rows(gpu, feats.rows, units, FindSources<T, kWidth>{params, sources.get()});
    for_each_in_rows(gpu, feats.rows, units, SpreadToSources<T, kWidth>{params, sources.get()});
  };
  dispatch_dtype_and_width(params.dtype, feats, {feats.data, params.maxima, params.grad}, run);
}

}  // namespace sceneops::voxel_ops
