// Between an operator's tensors and the products' kernels.

#pragma once

#include <ATen/ops/constant_pad_nd.h>

#include "ops/sparse/host.h"

namespace sceneops::sparse_ops {

// Gives tensors the type, alignment and channel counts that the kernels need. Usually it copies
// nothing.
class Operands {
 public:
  explicit Operands(const at::Tensor& like)
      : result_type_(like.scalar_type()),
        type_(opmath_type(like)),
        multiple_(like.is_cpu() ? 1 : kChannelMultiple) {
    if (type_ == result_type_) return;
    on_device(like.device(), [&](auto device) {
      if (has_tensor_cores(device)) type_ = result_type_;
    });
  }

  at::ScalarType type() const { return type_; }

  int64_t padded(int64_t channels) const { return round_up(channels, multiple_); }

  // Features or a bias. An undefined tensor stays so.
  at::Tensor rows(const at::Tensor& tensor) const {
    return tensor.defined() ? prepared(tensor, 0) : tensor;
  }

  at::Tensor weight(const at::Tensor& tensor) const {
    return prepared(tensor, padded(tensor.size(0)) - tensor.size(0));
  }

  // Undoes the padding and the change of type.
  at::Tensor result(const at::Tensor& tensor, at::IntArrayRef sizes) const {
    if (tensor.sizes() == sizes && type_ == result_type_) return tensor;
    return allocate(c10::fromIntArrayRefSlow(sizes), result_type_, tensor)
        .copy_(tensor.as_strided(sizes, tensor.strides()));
  }

 private:
  at::Tensor prepared(at::Tensor tensor, int64_t added_rows) const {
    at::DimVector padding(2 * tensor.dim());
    padding.back() = added_rows;
    padding[1] = padded(tensor.size(-1)) - tensor.size(-1);
    if (added_rows > 0 || padding[1] > 0) tensor = at::constant_pad_nd(tensor, padding);
    return aligned(contiguous_as(tensor, type_));
  }

  at::ScalarType result_type_;
  at::ScalarType type_;
  int64_t multiple_;
};

// These two take operands, and a contiguous map.

inline Product product_of(const at::Tensor& features, const at::Tensor& neighbors,
                          int64_t out_channels) {
  return {dtype_of(features), map_of(neighbors, features.size(0)), features.size(1), out_channels,
          address<void>(features)};
}

inline at::Tensor convolved(const at::Tensor& features, const at::Tensor& weight,
                            const at::Tensor& neighbors, const at::Tensor& bias,
                            const at::Tensor& residual, bool relu, const int* count = nullptr) {
  at::Tensor output =
      allocate({neighbors.size(0), weight.size(0)}, features.scalar_type(), features);
  if (output.numel() == 0) return output;
  const ConvParams params{product_of(features, neighbors, weight.size(0)),
                          count,
                          address<void>(weight),
                          address<void>(bias),
                          address<void>(residual),
                          relu,
                          address<void>(output)};
  on_device(features.device(), [&](auto device) { convolve(device, params); });
  return output;
}

}  // namespace sceneops::sparse_ops
