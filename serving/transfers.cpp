#include "serving/transfers.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_permuted.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstring>

#include "serving/values.h"

namespace sceneops::serving {
namespace {

at::Tensor pinned_like(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), at::TensorOptions(tensor.scalar_type()).pinned_memory(true));
}

at::Tensor staged(const at::Tensor& source) {
  at::Tensor buffer = pinned_like(source);
  if (!source.is_contiguous() || source.is_conj() || source.is_neg()) return buffer.copy_(source);
  // copy_ would wake a pool of OpenMP threads for each calling thread.
  std::memcpy(buffer.mutable_data_ptr(), source.const_data_ptr(), source.nbytes());
  return buffer;
}

}  // namespace

void wait_for(c10::Stream stream) {
  const c10::impl::VirtualGuardImpl backend(stream.device_type());
  c10::Event event(stream.device_type());
  event.record(stream);
  event.block(backend.getStream(stream.device()));
}

at::Tensor allocate_input(const at::Tensor& like, c10::IntArrayRef sizes, const Layout& layout,
                          c10::Device device) {
  const auto options =
      at::TensorOptions(like.scalar_type()).device(layout.stays_on_host ? c10::kCPU : device);
  return layout.order.empty() ? at::empty(sizes, options)
                              : at::empty_permuted(sizes, layout.order, options);
}

void copy_input(const at::Tensor& source, const at::Tensor& target) {
  if (source.numel() == 0) return;
  const bool is_pageable = target.is_cuda() && source.is_cpu() && !source.is_pinned();
  target.copy_(is_pageable ? staged(source) : source, /*non_blocking=*/target.is_cuda());
}

c10::IValue copy_arguments(const Arguments& arguments, c10::Device device) {
  std::vector<at::Tensor> tensors = tensors_in(arguments.values);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor source = tensors[i];
    if (is_dense(source)) {
      tensors[i] = allocate_input(source, source.sizes(), arguments.layouts[i], device);
      copy_input(source, tensors[i]);
    } else {
      tensors[i] = source.to(device).clone();
    }
  }
  return replace_tensors(arguments.values, tensors);
}

c10::IValue copy_results(const c10::IValue& results, const Destination& destination) {
  const std::vector<at::Tensor> sources = tensors_in(results);
  std::vector<at::Tensor> copies(sources.size());
  {
    // Memory of the caller's stream is safe to free there without a record of its use.
    const c10::OptionalStreamGuard stream_guard(destination.caller);
    for (size_t i = 0; i < sources.size(); ++i) {
      const at::Tensor& source = sources[i];
      if (!is_dense(source)) continue;
      copies[i] = destination.is_host && source.is_cuda()
                      ? pinned_like(source)
                      : at::empty(source.sizes(), source.options());
    }
  }
  // That memory may still be in use by the caller's earlier work.
  if (destination.caller && !destination.is_host) wait_for(*destination.caller);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (copies[i].defined()) {
      copies[i].copy_(sources[i], /*non_blocking=*/true);
    } else {
      copies[i] = destination.is_host ? sources[i].cpu().clone() : sources[i].clone();
    }
  }
  return replace_tensors(results, copies);
}

}  // namespace sceneops::serving
