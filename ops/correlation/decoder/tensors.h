// What the decoder's host files share.

#pragma once

#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/decoder/flow_kernels.h"

namespace sceneops::correlation_ops {

inline void check_flow(const ArgumentChecker& check, const at::Tensor& flow) {
  check_features(check, "flow", flow);
  check.require(are_equal(flow.sym_size(1), 2), "flow", flow.sym_sizes(), "have 2 channels");
}

// For a map with the flow's images, pixels, dtype and device.
inline void check_like_flow(const ArgumentChecker& check, std::string_view name,
                            const at::Tensor& map, int64_t channels, const at::Tensor& flow) {
  check.shape(name, map, {flow.sym_size(0), channels, flow.sym_size(2), flow.sym_size(3)},
              "the flow but for its channels");
  check.same_dtype_and_device(name, map, "flow", flow);
}

inline void check_size(const ArgumentChecker& check, c10::SymIntArrayRef size) {
  check.require(size.size() == 2 && is_at_least(size[0], 0) && is_at_least(size[1], 0) &&
                    is_at_most(size[0], kMaxExtent) && is_at_most(size[1], kMaxExtent),
                "size", size, "be a height and a width of at most ", kMaxExtent);
}

inline FlowParams flow_params(const at::Tensor& source, const at::Tensor& result) {
  return {dtype_of(result), accessor_of(source), sizes_of(source), address<void>(result),
          sizes_of(result)};
}

}  // namespace sceneops::correlation_ops
