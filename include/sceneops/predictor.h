// Loads a saved model, and serves it to any number of threads. Link sceneops::serving.

#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

namespace sceneops {

/// What a Predictor throws. The message is one line, written for the user.
class PredictorError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An input does not fit the model, which was not called.
class InputError : public PredictorError {
 public:
  using PredictorError::PredictorError;
};

/// One form in which a model takes or returns a tensor.
struct TensorForm {
  c10::ScalarType dtype = c10::kFloat;
  /// Each a number, a name that stands for the same size wherever it appears, or "?" for any size.
  std::vector<std::string> shape;
  /// An image's channel order, such as "RGB". Empty if the file does not say.
  std::string channels;
  /// The least and the greatest value that the model expects, if the file says.
  std::optional<std::pair<double, double>> range;
  /// An axis along which rows of NaN may be appended without changing the results.
  std::optional<int64_t> padding_axis;
};

/// An input or an output of a model.
struct ValueInfo {
  /// With subscripts for a tensor inside a list, tuple or dict: "images[0]", "batch['points']".
  std::string name;
  /// As Python annotates it: "Tensor", "List[Tensor]", "float".
  std::string type;
  /// Every form that a tensor may have. Empty if the file does not say.
  std::vector<TensorForm> forms;
};

struct PredictorOptions {
  c10::Device device = c10::kCPU;
  /// A TorchScript method, or one of a package's models. For a package, "forward" stands for its
  /// only model, or else for the one named "model".
  std::string method = "forward";
  /// Whether a GPU's results are returned in pinned host memory, and not on the GPU.
  bool results_on_host = false;
  /// The most CUDA graphs that are kept for each stream. With 0, every call runs plainly.
  size_t max_graphs = 64;
  /// The most GPU memory that all graphs together may keep. By default an eighth of the GPU's.
  std::optional<size_t> max_graph_bytes = std::nullopt;
  /// Receives the warnings of the model and of torch, on the calling thread. By default they are
  /// dropped.
  std::function<void(const std::string&)> on_warning = nullptr;
};

struct PredictorStatistics {
  uint64_t calls = 0;     ///< Calls that reached the model.
  uint64_t replays = 0;   ///< Those that replayed a CUDA graph.
  uint64_t captures = 0;  ///< Graphs that were ever captured.
  size_t graphs = 0;      ///< Graphs that are kept now.
  size_t graph_bytes = 0;
  /// Whether the model is known to change itself, so that its calls take turns.
  bool has_state = false;
  /// Why the model or an input shape last got no graph, such as "the model has state". Or empty.
  std::string plain_because;
};

/// A TorchScript file (.pt) or an AOTInductor package (.pt2), ready to be called.
///
/// Its methods may be called from any number of threads at once. Copies share the model.
class Predictor {
 public:
  explicit Predictor(const std::filesystem::path& path, c10::Device device = c10::kCPU);
  Predictor(const std::filesystem::path& path, const PredictorOptions& options);

  /// Calls the model, waits for it, and returns its result tensors, flattened depth first. A number
  /// becomes a 0-d tensor on the host, and None is skipped.
  ///
  /// `inputs` are the model's arguments: tensors, numbers, and lists, tuples and dicts of them.
  /// Tensors may have any strides, and be on the host or on a GPU. They are never written to, and
  /// are read after the work that is queued on the calling thread's current stream. The results are
  /// contiguous, and belong to the caller.
  std::vector<at::Tensor> run(std::vector<c10::IValue> inputs) const;

  /// The same, with the results nested as the model returns them.
  c10::IValue call(std::vector<c10::IValue> inputs) const;

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  c10::Device device() const;
  PredictorStatistics statistics() const;

 private:
  class Server;
  std::shared_ptr<Server> server_;
};

}  // namespace sceneops

#pragma GCC visibility pop
