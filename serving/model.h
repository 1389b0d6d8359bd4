// One interface over the two formats.

#pragma once

#include <ATen/core/ivalue.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sceneops/predictor.h"
#include "serving/archive.h"
#include "serving/arguments.h"

namespace sceneops::serving {

/// What is known of a model before it runs.
struct ModelFacts {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  /// Whether a call changes the model. Empty if only calling it can tell.
  std::optional<bool> has_state;
  /// Why no CUDA graph can stand for a call, or empty.
  std::string plain_because;
  /// It launches kernels from other threads, which use the default stream.
  bool forks = false;
};

/// One method of a loaded TorchScript file or AOTInductor package.
class Model {
 public:
  virtual ~Model() = default;

  const ModelFacts& facts() const { return facts_; }

  /// Throws InputError unless the model takes `inputs`.
  virtual Arguments bind(std::span<const c10::IValue> inputs) const = 0;

  /// Calls the method with a tuple of arguments, on the current stream, from any thread. On CUDA it
  /// may return before the device has finished. It runs in inference mode, unless it computes
  /// gradients.
  virtual c10::IValue call(c10::IValue arguments) const = 0;

  /// Whether the model is known to change itself.
  bool has_state() const { return has_state_; }

  /// Updates `has_state` after a call. Unless `is_thorough` it reads only version counters, which
  /// compiled code and `.data` do not advance. Otherwise it reads the tensors on the current
  /// stream.
  void look_for_writes(bool is_thorough) const;

  /// Leaves on the host the tensors that are neither parameters nor buffers, as `Module.to` does.
  /// Returns false if there is no such choice. No call may be under way.
  virtual bool keep_attributes_on_host(bool /*keeps*/) { return false; }

 protected:
  /// Gives the tensors that a call might write to, once `facts_` is complete.
  void watch(std::vector<at::Tensor> tensors);

  ModelFacts facts_;

 private:
  size_t hash_tensors() const;

  std::vector<std::pair<at::Tensor, int64_t>> tensors_and_versions_;
  size_t initial_hash_ = 0;
  mutable std::atomic<bool> has_state_ = false;
};

/// Loads either format, told apart by content. Throws an Error to which the caller adds the file's
/// name, such as "is damaged: ...".
std::unique_ptr<Model> load_model(const std::filesystem::path& path,
                                  const PredictorOptions& options);

std::unique_ptr<Model> load_torchscript(const std::filesystem::path& path,
                                        const PredictorOptions& options);

/// Returns null if the archive holds no compiled model.
std::unique_ptr<Model> load_package(const std::filesystem::path& path,
                                    const PredictorOptions& options,
                                    std::span<const ArchiveEntry> entries);

}  // namespace sceneops::serving
