// What a served RAFT does between its convolutions. None of these has a derivative or synchronises.
// Maps are (N, C, H, W) with any strides, and those returned are channels-last.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace sceneops::lookup_ops {

// Normalises each channel of each image, with a ReLU if `relu`. Any `residual` is then added, and
// another ReLU follows. The channels are a multiple of 8.
at::Tensor instance_norm(const at::Tensor& map, double eps, bool relu,
                         const std::optional<at::Tensor>& residual);

// The correlation pyramid as a vector if it takes at most `most_bytes`, and otherwise nothing. A
// few spare elements follow. So one exported graph has both methods, and needs no guard on a size.
at::Tensor scores_if_small(const at::Tensor& first, const at::Tensor& features, int64_t levels,
                           int64_t most_bytes);

// The lookup at each pixel plus its `flow`, from scores_if_small() or else from the features. Zero
// channels follow, up to `channels`.
at::Tensor lookup_flow(const at::Tensor& first, const at::Tensor& features,
                       const at::Tensor& scores, const at::Tensor& flow, int64_t levels,
                       int64_t radius, int64_t channels);

// Either half of a convolutional GRU. The last D channels of `state` are the hidden state h, and
// the others are its input. `gates` has the 2 D products for z and r, and `context` the 3 D terms
// for z, r and q that are the same in every update. D and the channels of `state` are multiples
// of 8.
//
// Without `candidate`, h becomes r * h. With those products for q, it becomes (1 - z) * h + z * q.
// The result keeps the input's channels if `keeps_input`.
at::Tensor gru_gate(const at::Tensor& state, const at::Tensor& gates, const at::Tensor& context,
                    const std::optional<at::Tensor>& candidate, bool keeps_input);

// Makes a flow and its vectors eight times as large, and returns the contiguous centre of that, of
// `size`. It blends 3x3 neighbours by the softmax of 9 of the 576 `logits`, or else bilinearly.
// Images for which the (N,) bools `valid` are false get NaN.
at::Tensor upsample_eightfold(const at::Tensor& flow, const std::optional<at::Tensor>& logits,
                              c10::SymIntArrayRef size, const at::Tensor& valid);

}  // namespace sceneops::lookup_ops
