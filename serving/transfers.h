// Copies a call's inputs to the model, and its results to the caller.
//
// The model always gets copies, in one layout. So it cannot write to the caller's tensors, and its
// result does not depend on their strides, or on whether a graph ran.

#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <optional>

#include "serving/arguments.h"

namespace sceneops::serving {

/// Where results go. With `caller`, they will be used on that stream, and not on the current one.
struct Destination {
  std::optional<c10::Stream> caller;
  bool is_host = false;
};

/// Makes the current stream of the same device wait for the work that is queued on `stream`.
void wait_for(c10::Stream stream);

/// An uninitialised input of the dtype of `like`.
at::Tensor allocate_input(const at::Tensor& like, c10::IntArrayRef sizes, const Layout& layout,
                          c10::Device device);

/// Queues the copy on the current stream. Pageable memory goes through a pinned buffer.
void copy_input(const at::Tensor& source, const at::Tensor& target);

/// The tuple of arguments, with a copy of each tensor on `device`.
c10::IValue copy_arguments(const Arguments& arguments, c10::Device device);

/// `results` with a contiguous copy of each tensor, queued on the current stream. They then share
/// no memory with the model or a graph.
c10::IValue copy_results(const c10::IValue& results, const Destination& destination);

}  // namespace sceneops::serving
