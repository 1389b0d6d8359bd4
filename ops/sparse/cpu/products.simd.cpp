// For each tap, a tile lists the rows that have it, and multiplies those in blocks that fill the
// registers. So an absent tap costs no arithmetic. Each sum takes its terms in one order, whatever
// block, tile or thread it falls to.

#include "ops/sparse/cpu/products.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::sparse_ops::cpu {
namespace {

using simd::load;
using simd::store;
using simd::Vector;

constexpr int kBlockRows = 6;
constexpr int kBlockVectors = simd::kLevel == SimdLevel::kAvx512 ? 4 : 2;

// The rows of a tile that have one tap: the address of each one's input, and its offset in the
// tile.
template <class T>
struct Pairs {
  const T* inputs[kTileRows];
  int64_t outputs[kTileRows];
  int count = 0;

  SCENEOPS_INLINE Pairs(const Product& product, int64_t tap, int64_t begin, int64_t end,
                        int64_t output_stride) {
    const NeighborMap map = product.map;
    int64_t rows[kTileRows];
    int found = 0;
    for (int64_t row = begin; row < end; ++row) {
      rows[found] = row;  // No branch: presence is hard to predict.
      found += map.at(row, tap) != kAbsent;
    }
    for (int pair = 0; pair < found; ++pair) {
      inputs[pair] = static_cast<const T*>(product.features) +
                     map.entries[rows[pair] * map.taps + tap] * product.in_channels;
      __builtin_prefetch(inputs[pair]);
      outputs[pair] = (rows[pair] - begin) * output_stride;
    }
    count = found;
  }
};

// Adds to kVectors vectors of the sums, for the pairs from `first` on.
template <int kRows, int kVectors, class T>
void multiply_pairs(const Pairs<T>& pairs, int first, const T* weight, int64_t depth, T* sums) {
  constexpr int kLanes = simd::kLanes<T>;
  for (; first + kRows <= pairs.count; first += kRows) {
    Vector<T> block[kRows][kVectors] = {};
    const T* const* const inputs = pairs.inputs + first;
    for (int64_t in = 0; in < depth; ++in) {
      Vector<T> filters[kVectors];
      SCENEOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) filters[v] = load(weight + (v * depth + in) * kLanes);
      SCENEOPS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        SCENEOPS_UNROLL
        for (int v = 0; v < kVectors; ++v) block[row][v] += inputs[row][in] * filters[v];
      }
    }
    SCENEOPS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      T* const row_sums = sums + pairs.outputs[first + row];
      SCENEOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        T* const target = row_sums + v * kLanes;
        store(target, load(target) + block[row][v]);
      }
    }
  }
  if constexpr (kRows > 1) {
    if (first < pairs.count) multiply_pairs<kRows - 1, kVectors>(pairs, first, weight, depth, sums);
  }
}

// All pairs take one panel of the weight before the next, so that it stays in the L1 cache.
template <int kVectors, class T>
void multiply_panels(const Pairs<T>& pairs, const T* weight, int64_t depth, int64_t width,
                     T* sums) {
  constexpr int kPanel = kVectors * simd::kLanes<T>;
  for (; width >= kPanel; width -= kPanel, weight += kPanel * depth, sums += kPanel) {
    multiply_pairs<kBlockRows, kVectors>(pairs, 0, weight, depth, sums);
  }
  if constexpr (kVectors > 1) multiply_panels<kVectors / 2>(pairs, weight, depth, width, sums);
}

// Applies the epilogue to a row's channels from `channel` on, kCount at a time.
template <int kCount, class T>
SCENEOPS_INLINE void finish_row(const ConvParams& params, const T* sums, int64_t row,
                                int64_t channel) {
  const auto* const bias = static_cast<const T*>(params.bias);
  const auto* const residual = static_cast<const T*>(params.residual);
  const int64_t start = row * params.out_channels;
  for (; channel + kCount <= params.out_channels; channel += kCount) {
    Vector<T, kCount> sum = load<kCount>(sums + channel);
    if (bias != nullptr) sum += load<kCount>(bias + channel);
    if (residual != nullptr) sum += load<kCount>(residual + start + channel);
    if (params.relu) sum = simd::vmax(Vector<T, kCount>{}, sum);
    store(static_cast<T*>(params.output) + start + channel, sum);
  }
  if constexpr (kCount > 1) finish_row<1>(params, sums, row, channel);
}

// One tap of a weight's gradient, and what a tile adds to it.
template <class T>
struct TapGradient {
  const Pairs<T>& pairs;
  const T* grad;
  T* filters;
  int64_t filter_stride;
  int64_t in_channels;
  int64_t out_channels;

  // Takes kVectors * kCount input channels from `in`, for the output channels from `out` on.
  template <int kRows, int kVectors, int kCount>
  void add_panel(int64_t out, int64_t in) const {
    for (; out + kRows <= out_channels; out += kRows) {
      Vector<T, kCount> block[kRows][kVectors] = {};
      for (int pair = 0; pair < pairs.count; ++pair) {
        const T* const grads = grad + out + pairs.outputs[pair];
        Vector<T, kCount> values[kVectors];
        SCENEOPS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          values[v] = load<kCount>(pairs.inputs[pair] + in + v * kCount);
        }
        SCENEOPS_UNROLL
        for (int row = 0; row < kRows; ++row) {
          SCENEOPS_UNROLL
          for (int v = 0; v < kVectors; ++v) block[row][v] += grads[row] * values[v];
        }
      }
      SCENEOPS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        SCENEOPS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          T* const target = filters + (out + row) * filter_stride + in + v * kCount;
          store(target, load<kCount>(target) + block[row][v]);
        }
      }
    }
    if constexpr (kRows > 1)
      add_panel<kRows == kBlockRows ? 4 : kRows / 2, kVectors, kCount>(out, in);
  }

  // Takes the input channels from `in` on, in ever narrower panels.
  template <int kVectors, int kCount>
  void add(int64_t in) const {
    for (; in + kVectors * kCount <= in_channels; in += kVectors * kCount) {
      add_panel<kBlockRows, kVectors, kCount>(0, in);
    }
    if constexpr (kVectors > 1) {
      add<kVectors / 2, kCount>(in);
    } else if constexpr (kCount > 1) {
      add<1, (kCount > 4 ? 4 : 1)>(in);
    }
  }
};

}  // namespace

template <SimdLevel kLevel, class T>
void Products<kLevel, T>::convolve_tile(const ConvParams& params, const T* packed, int64_t tile,
                                        T* sums) {
  static_assert(kLanes == simd::kLanes<T>);
  const int64_t begin = tile * kTileRows;
  const int64_t end = min(begin + kTileRows, params.map.rows);
  const int64_t depth = params.in_channels;
  const int64_t width = round_up(params.out_channels, kLanes);
  __builtin_memset(sums, 0, (end - begin) * width * sizeof(T));
  for (int64_t tap = 0; tap < params.map.taps; ++tap) {
    const Pairs<T> pairs(params, tap, begin, end, width);
    multiply_panels<kBlockVectors>(pairs, packed + tap * width * depth, depth, width, sums);
  }
  for (int64_t row = begin; row < end; ++row) {
    finish_row<kLanes>(params, sums + (row - begin) * width, row, 0);
  }
}

template <SimdLevel kLevel, class T>
void Products<kLevel, T>::add_weight_gradient(const GradientParts& params, int64_t part,
                                              int64_t tap) {
  const int64_t filter_stride = params.map.taps * params.in_channels;
  T* const filters = static_cast<T*>(params.parts) + part * params.out_channels * filter_stride +
                     tap * params.in_channels;
  const int64_t end = params.first_row(part + 1);
  for (int64_t begin = params.first_row(part); begin < end; begin += kTileRows) {
    const Pairs<T> pairs(params, tap, begin, min(begin + kTileRows, end), params.out_channels);
    if (pairs.count == 0) continue;
    const T* const grad = static_cast<const T*>(params.grad) + begin * params.out_channels;
    const TapGradient<T> gradient{
        pairs, grad, filters, filter_stride, params.in_channels, params.out_channels};
    gradient.template add<kBlockVectors, kLanes>(0);
  }
}

template struct Products<simd::kLevel, float>;
template struct Products<simd::kLevel, double>;

}  // namespace sceneops::sparse_ops::cpu
