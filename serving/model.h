#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "serving/signature.h"

namespace sceneops::serving {

/// Which of a TorchScript file's tensors go to the device. The others go to the CPU.
enum class Placement { kEveryTensor, kParametersAndBuffers };

struct LoadOptions {
  std::filesystem::path path;
  /// A TorchScript method, or one of a package's models. For a package, "forward" stands for its
  /// only model, or else for the one named "model".
  std::string method = "forward";
  c10::Device device = c10::kCPU;
  Placement placement = Placement::kEveryTensor;
  /// How many threads may call at once without waiting for each other.
  size_t threads = 1;
  /// Receives what torch printed while a package loaded or ran without failing, such as warnings.
  std::function<void(const std::string&)> log = [](const std::string& /*text*/) {};
};

/// One method of a loaded TorchScript file or AOTInductor package.
class Model {
 public:
  explicit Model(LoadOptions options) : options_(std::move(options)) {}
  virtual ~Model() = default;

  const LoadOptions& options() const { return options_; }
  /// A TorchScript method's parameters, without `self`. Null for a package, which takes tensors.
  virtual const c10::FunctionSchema* schema() const { return nullptr; }
  /// The tensors that a package takes. Null unless sceneops exported the package.
  virtual const Signature* signature() const { return nullptr; }

  /// Calls the method on the current stream. On CUDA it may return before the device has finished.
  /// It runs in inference mode, unless it computes gradients.
  virtual c10::IValue call(std::vector<c10::IValue> arguments) const = 0;

  /// A hash that changes when a call writes to the model's tensors. No call may be under way.
  virtual size_t hash_state() const = 0;
  /// Whether the method's code changes an attribute, as `self.count = 0` and `self.seen.append(x)`
  /// do. The hash may not show such a change.
  virtual bool changes_attributes() const { return false; }

 private:
  LoadOptions options_;
};

/// Loads either format, told apart by content. Throws an Error to which the caller adds the file's
/// name, such as "is damaged: ...".
std::shared_ptr<const Model> load_model(const LoadOptions& options);

/// Makes packages from torch alone check the dtypes and sizes of their inputs, so that they do not
/// read past the end of a small one. It sets an environment variable: call it before threads start.
void enable_package_checks();

}  // namespace sceneops::serving
