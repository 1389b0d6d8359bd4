// Shares the queries among the threads. One head at a time keeps its values in the cache.

#include "ops/attention/cpu/queries.h"
#include "ops/common/cpu/parallel.h"

namespace sceneops::attention_ops {
namespace {

// Calls run(T{}, Kernels{}) for the dtype and this processor.
template <class Run>
void dispatch_kernels(Dtype dtype, const Run& run) {
  dispatch_opmath(dtype, [&]<class T>(T value) {
    for_simd_level([&](auto level) { run(value, cpu::Kernels<decltype(level)::value, T>()); });
  });
}

int64_t query_cost(const Attention& params) {
  return params.samples * (32 + params.channels);
}

template <class Run>
void for_each_range(const Attention& params, const Run& run) {
  const int64_t count = params.batch_size * params.heads * params.queries;
  parallel_ranges(count, query_cost(params), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t pair = begin / params.queries;
      const int64_t first = begin % params.queries;
      const int64_t last = min(params.queries, first + end - begin);
      run(cpu::Queries{pair / params.heads, pair % params.heads, first, last});
      begin += last - first;
    }
  });
}

}  // namespace

void attend(Cpu /*cpu*/, const Attention& params, void* output) {
  dispatch_kernels(params.dtype, [&]<class T, class Kernels>(T, Kernels) {
    for_each_range(params, [&](cpu::Queries queries) {
      Kernels::attend(params, queries, static_cast<T*>(output));
    });
  });
}

void sample_gradients(Cpu /*cpu*/, const AttentionGradients& params) {
  dispatch_kernels(params.dtype, [&]<class T, class Kernels>(T, Kernels) {
    for_each_range(params,
                   [&](cpu::Queries queries) { Kernels::sample_gradients(params, queries); });
  });
}

void value_gradient(Cpu /*cpu*/, const AttentionGradients& params) {
  dispatch_kernels(params.dtype, [&]<class T, class Kernels>(T, Kernels) {
    // One thread has all of an image's head and level, so its sums have a fixed order.
    const int levels = params.level_count;
    parallel_ranges(params.batch_size * params.heads * levels,
                    params.queries * query_cost(params) / levels, [&](int64_t begin, int64_t end) {
                      for (int64_t item = begin; item < end; ++item) {
                        const int64_t pair = item / levels;
                        Kernels::value_gradient(
                            params, {pair / params.heads, pair % params.heads, 0, params.queries},
                            static_cast<int>(item % levels));
                      }
                    });
  });
}

}  // namespace sceneops::attention_ops
