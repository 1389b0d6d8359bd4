#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/lookup/served/kernels.h"

namespace sceneops::lookup_ops {
namespace {

// Runs of a fixed length keep the sums the same for any number of threads.
template <class T>
void measure_image(const NormParams& params, int64_t image) {
  constexpr int64_t kRun = 256;
  const int64_t channels = params.channels;
  const int64_t runs = ceil_div(params.pixels, kRun);
  const T* const pivot = static_cast<const T*>(params.map) + params.pivot(image);
  std::vector<T> partials(runs * 2 * channels);
  parallel_ranges(runs, kRun * channels, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin * kRun; pixel < min(end * kRun, params.pixels); ++pixel) {
      const T* const values =
          static_cast<const T*>(params.map) + (image * params.pixels + pixel) * channels;
      T* __restrict const sums = &partials[pixel / kRun * 2 * channels];
      for (int64_t channel = 0; channel < channels; ++channel) {
        const T difference = values[channel] - pivot[channel];
        sums[channel] += difference;
        sums[channels + channel] += difference * difference;
      }
    }
  });
  std::vector<double> totals(2 * channels);
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t i = 0; i < 2 * channels; ++i) totals[i] += partials[run * 2 * channels + i];
  }
  for (int channel = 0; channel < channels; ++channel) {
    params.write_statistics<T>(image, channel, totals[channel], totals[channels + channel]);
  }
}

}  // namespace

void normalize(Cpu cpu, const NormParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const Normalize<T> step{params};
    for (int64_t image = 0; image < params.images; ++image) {
      measure_image<T>(params, image);
      for_each_item(cpu, params.pixels, params.channels, [&](int64_t pixel) {
        for (int channel = 0; channel < params.channels; channel += kPackWidth) {
          step(image, pixel, channel);
        }
      });
    }
  });
}

void apply_gate(Cpu cpu, const GateParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const Gate<T> step{params};
    for_each_item(cpu, params.pixels, 20 * params.hidden_channels, [&](int64_t pixel) {
      for (int64_t pack = 0; pack < params.result_channels / kPackWidth; ++pack) step(pixel, pack);
    });
  });
}

void upsample(Cpu cpu, const UpsampleParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const UpsamplePixel<T> step{params};
    for_each_item(cpu, step.items(), /*item_cost=*/200, step);
  });
}

}  // namespace sceneops::lookup_ops
