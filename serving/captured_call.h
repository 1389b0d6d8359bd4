#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

#include "serving/cuda_graph.h"
#include "serving/model.h"

namespace sceneops::serving {

/// Text that is equal for two calls if one graph serves both: their shapes, dtypes and numbers, and
/// the settings that choose kernels. Empty if no graph can take these arguments.
std::string graph_key(const Arguments& arguments);

/// A model's call as a CUDA graph, for the arguments that have one key.
class CapturedCall {
 public:
  /// Throws if the call cannot be captured.
  CapturedCall(const Model& model, const Arguments& arguments, c10::Device device, GraphPool& pool);

  /// Queues the call on the current stream. The results lie in the pool, until its next replay.
  const c10::IValue& replay(const Arguments& arguments) const;

  /// Where a replay leaves the outcomes of the checks that operators deferred.
  const std::vector<at::Tensor>& checks() const { return checks_; }

 private:
  GraphLaunch launch_;
  std::vector<at::Tensor> inputs_;
  c10::IValue results_;
  std::vector<at::Tensor> checks_;
};

/// Whether two results have the same tensors, bit for bit.
bool have_same_bits(const c10::IValue& left, const c10::IValue& right);

}  // namespace sceneops::serving
