#include "ops/attention/cpu/queries.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::attention_ops::cpu {
namespace {

// One query and head.
template <class T>
struct Item {
  SCENEOPS_INLINE Item(const Attention& params, Queries queries, int64_t query)
      : params(params),
        index((queries.image * params.queries + query) * params.heads + queries.head),
        first_value((queries.image * params.pixels * params.heads + queries.head) *
                    params.channels),
        stride(params.heads * params.channels) {}

  // Calls use(place, sample, weight) for a level's samples.
  template <class Use>
  SCENEOPS_INLINE void for_each_sample(int level, const Use& use) const {
    const auto* const locations = static_cast<const T*>(params.locations.data);
    for (int i = level == 0 ? 0 : params.levels[level - 1].sample_end;
         i < params.levels[level].sample_end; ++i) {
      const int64_t place = index * params.samples + i;
      use(place,
          Sample<T>(params.levels[level], locations[2 * place], locations[2 * place + 1],
                    params.is_discrete),
          static_cast<const T*>(params.weights.data)[place]);
    }
  }

  SCENEOPS_INLINE int64_t offset_of(const Sample<T>& sample, int corner) const {
    return first_value + sample.pixel(corner) * stride;
  }

  const Attention& params;
  int64_t index;
  int64_t first_value;
  int64_t stride;
};

// Calls run<kCount>(channel) for vectors, half a vector and then single values.
template <class T, class Run>
SCENEOPS_INLINE void for_each_vector(int64_t channels, const Run& run) {
  constexpr int kLanes = simd::kLanes<T>;
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes) run.template operator()<kLanes>(channel);
  if (channel + kLanes / 2 <= channels) {
    run.template operator()<kLanes / 2>(channel);
    channel += kLanes / 2;
  }
  for (; channel < channels; ++channel) run.template operator()<1>(channel);
}

}  // namespace

template <SimdLevel kLevel, class T>
void Kernels<kLevel, T>::attend(const Attention& params, Queries queries, T* output) {
  const auto* const value = static_cast<const T*>(params.value);
  const int64_t channels = params.channels;
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const Item<T> item(params, queries, query);
    T* const sums = output + item.index * channels;
    for (int64_t channel = 0; channel < channels; ++channel) sums[channel] = 0;
    for (int level = 0; level < params.level_count; ++level) {
      item.for_each_sample(level, [&](int64_t, const Sample<T>& sample, T weight) {
        if (!sample.is_inside()) return;
        const T* sources[kCorners];
        T shares[kCorners];
        for (int corner = 0; corner < kCorners; ++corner) {
          sources[corner] = value + item.offset_of(sample, corner);
          shares[corner] = weight * sample.share(corner);
        }
        for_each_vector<T>(channels, [&]<int kCount>(int64_t channel) {
          const auto term = [&](int i) {
            return shares[i] * simd::load<kCount>(sources[i] + channel);
          };
          simd::store(sums + channel, simd::load<kCount>(sums + channel) +
                                          ((term(0) + term(1)) + (term(2) + term(3))));
        });
      });
    }
  }
}

template <SimdLevel kLevel, class T>
void Kernels<kLevel, T>::sample_gradients(const AttentionGradients& params, Queries queries) {
  const auto* const value = static_cast<const T*>(params.value);
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const Item<T> item(params, queries, query);
    const T* const grad = static_cast<const T*>(params.grad) + item.index * params.channels;
    for (int level = 0; level < params.level_count; ++level) {
      item.for_each_sample(level, [&](int64_t place, const Sample<T>& sample, T weight) {
        T products[kCorners]{};
        for (int corner = 0; corner < kCorners && sample.is_inside(); ++corner) {
          const T* const source = value + item.offset_of(sample, corner);
          simd::Vector<T> sums{};
          int64_t channel = 0;
          for (; channel + simd::kLanes<T> <= params.channels; channel += simd::kLanes<T>) {
            sums += simd::load(grad + channel) * simd::load(source + channel);
          }
          products[corner] = simd::reduce_sum<T>(sums);
          for (; channel < params.channels; ++channel)
            products[corner] += grad[channel] * source[channel];
        }
        const auto gradients = sample.gradients(products);
        const T factor = sample.is_inside() ? weight : 0;
        static_cast<T*>(params.grad_locations.data)[2 * place] = factor * gradients.x;
        static_cast<T*>(params.grad_locations.data)[2 * place + 1] = factor * gradients.y;
        static_cast<T*>(params.grad_weights.data)[place] = gradients.weight;
      });
    }
  }
}

template <SimdLevel kLevel, class T>
void Kernels<kLevel, T>::value_gradient(const AttentionGradients& params, Queries queries,
                                        int level) {
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const Item<T> item(params, queries, query);
    const T* const grad = static_cast<const T*>(params.grad) + item.index * params.channels;
    item.for_each_sample(level, [&](int64_t, const Sample<T>& sample, T weight) {
      for (int corner = 0; corner < kCorners && sample.is_inside(); ++corner) {
        if (sample.share(corner) == 0) continue;
        T* const sums = static_cast<T*>(params.grad_value) + item.offset_of(sample, corner);
        const T share = weight * sample.share(corner);
        for_each_vector<T>(params.channels, [&]<int kCount>(int64_t channel) {
          simd::store(sums + channel, simd::load<kCount>(sums + channel) +
                                          share * simd::load<kCount>(grad + channel));
        });
      }
    });
  }
}

template struct Kernels<simd::kLevel, float>;
template struct Kernels<simd::kLevel, double>;

}  // namespace sceneops::attention_ops::cpu
