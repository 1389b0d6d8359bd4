#include "ops/convolution/cpu/rows.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::convolution_ops::cpu {
namespace {

using simd::kLanes;
using simd::load;

template <class T>
SCENEOPS_INLINE void copy_channels(const T* source, int64_t stride, int count, T* target) {
  int channel = 0;
  for (; stride == 1 && channel + kLanes<T> <= count; channel += kLanes<T>) {
    simd::store(target + channel, load(source + channel));
  }
  for (; channel < count; ++channel) target[channel] = source[channel * stride];
}

template <class T>
SCENEOPS_INLINE void finish_pixel(const Epilogue& epilogue, const T* residual, T* pixel) {
  const auto* const bias = static_cast<const T*>(epilogue.bias);
  const auto slope = static_cast<T>(epilogue.negative_slope);
  const int64_t stride = residual == nullptr ? 1 : epilogue.residual.channel_stride;
  const int count = epilogue.channels;
  int channel = 0;
  for (; stride == 1 && channel + kLanes<T> <= count; channel += kLanes<T>) {
    simd::Vector<T> sum = load(pixel + channel);
    if (bias != nullptr) sum += load(bias + channel);
    if (residual != nullptr) sum += load(residual + channel);
    simd::store(pixel + channel, leaky_relu(sum, slope));
  }
  for (; channel < count; ++channel) {
    T sum = pixel[channel];
    if (bias != nullptr) sum += bias[channel];
    if (residual != nullptr) sum += residual[channel * stride];
    pixel[channel] = leaky_relu(sum, slope);
  }
}

}  // namespace

template <SimdLevel kLevel, class T>
void join_rows(const JoinParams& params, int64_t begin, int64_t end) {
  const auto [images, channels, height, width] = params.sizes;
  const Epilogue& epilogue = params.epilogue;
  const int filled = params.parts[params.part_count - 1].end;
  T* pixel = static_cast<T*>(params.output) + begin * width * channels;
  for (int64_t line = begin; line < end; ++line) {
    const int64_t image = line / height;
    const auto row = static_cast<int>(line % height);
    for (int column = 0; column < width; ++column, pixel += channels) {
      for (int index = 0; index < params.part_count; ++index) {
        const Part& part = params.parts[index];
        if (part.map.data == params.output) continue;
        copy_channels(part.pixel<T>(image, row, column), part.map.channel_stride,
                      part.end - part.begin, pixel + part.begin);
      }
      for (int channel = filled; channel < channels; ++channel) pixel[channel] = 0;
      const bool has_residual = epilogue.residual.data != nullptr;
      finish_pixel(epilogue, has_residual ? epilogue.residual_at<T>(image, row, column) : nullptr,
                   pixel);
    }
  }
}

template void join_rows<simd::kLevel, float>(const JoinParams&, int64_t, int64_t);
template void join_rows<simd::kLevel, double>(const JoinParams&, int64_t, int64_t);

}  // namespace sceneops::convolution_ops::cpu
