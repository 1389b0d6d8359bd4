#include "sceneops/predictor.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>
#include <bit>
#include <mutex>
#include <shared_mutex>

#include "serving/error.h"
#include "serving/gpu_caller.h"
#include "serving/model.h"
#include "serving/transfers.h"
#include "serving/values.h"

namespace sceneops {
namespace serving {
namespace {

// Keeps the calling thread's modes from the model, and the model's warnings from standard error.
class ThreadScope final : c10::WarningHandler {
 public:
  explicit ThreadScope(const PredictorOptions& options) : options_(options) {
    at::internal::lazy_init_num_threads();  // How a sum rounds depends on that number.
  }

 private:
  void process(const c10::Warning& warning) override {
    if (options_.on_warning) options_.on_warning(warning.msg());
  }

  const PredictorOptions& options_;
  c10::WarningUtils::WarningHandlerGuard warnings_{this};
  c10::InferenceMode ordinary_tensors_{false};
  c10::NoGradGuard no_grad_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

PredictorOptions with_resolved_device(PredictorOptions options) {
  options.device = with_context("device " + options.device.str(),
                                [&] { return resolve_device(options.device); });
  return options;
}

}  // namespace
}  // namespace serving

// Decides whose turn it is: calls overlap only once the model is known to have no state.
class Predictor::Server {
 public:
  Server(const std::filesystem::path& path, const PredictorOptions& requested)
      : options(serving::with_resolved_device(requested)) {
    const serving::ThreadScope scope(options);
    const c10::DeviceGuard device_guard(options.device);
    model =
        serving::with_context(path.string(), [&] { return serving::load_model(path, options); });
    if (options.device.is_cuda()) gpu_.emplace(*model, options);
  }

  c10::IValue call(std::span<const c10::IValue> inputs) {
    const serving::ThreadScope scope(options);
    try {
      const serving::Arguments arguments = model->bind(inputs);
      return take_turn(arguments);
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      serving::fail(options.method, " failed: ", serving::describe(error));
    }
  }

  PredictorStatistics statistics() const {
    PredictorStatistics statistics = gpu_ ? gpu_->statistics() : PredictorStatistics();
    statistics.calls = calls_;
    statistics.has_state = model->has_state();
    if (gpu_ && model->has_state()) statistics.plain_because = "the model has state";
    return statistics;
  }

  const PredictorOptions options;
  std::unique_ptr<serving::Model> model;

 private:
  c10::IValue take_turn(const serving::Arguments& arguments) {
    if (has_run_ && !model->has_state()) {
      const std::shared_lock lock(turn_);
      if (!model->has_state()) return run(arguments);
    }
    std::unique_lock lock(turn_);
    if (has_run_ && !model->has_state()) {
      lock.unlock();
      return take_turn(arguments);
    }
    if (has_run_) return run(arguments);
    c10::IValue results = run_with_placement(arguments);
    has_run_ = true;
    return results;
  }

  // Most models need every tensor on the GPU. Some, such as torchvision's SSD, count on plain
  // tensor attributes staying on the host. The file does not say which.
  c10::IValue run_with_placement(const serving::Arguments& arguments) {
    try {
      return run(arguments);
    } catch (const std::exception& error) {
      const bool mixes_devices = serving::describe(error).find("same device") != std::string::npos;
      if (!mixes_devices || !gpu_ || !model->keep_attributes_on_host(true)) throw;
      try {
        return run(arguments);
      } catch (const std::exception&) {
        model->keep_attributes_on_host(false);
      }
      throw;
    }
  }

  c10::IValue run(const serving::Arguments& arguments) {
    const uint64_t call = ++calls_;
    const bool is_stateless = !model->has_state() && (has_run_ || model->facts().has_state);
    c10::IValue results =
        gpu_
            ? gpu_->call(arguments, is_stateless)
            : serving::copy_results(model->call(serving::copy_arguments(arguments, c10::kCPU)), {});
    // The first calls may be a warm-up whose zeros leave the state as it was.
    model->look_for_writes(/*is_thorough=*/!has_run_ || std::has_single_bit(call));
    return results;
  }

  std::optional<serving::GpuCaller> gpu_;
  std::shared_mutex turn_;
  std::atomic<bool> has_run_ = false;
  std::atomic<uint64_t> calls_ = 0;
};

Predictor::Predictor(const std::filesystem::path& path, c10::Device device)
    : Predictor(path, PredictorOptions{.device = device}) {}

Predictor::Predictor(const std::filesystem::path& path, const PredictorOptions& options)
    : server_(std::make_shared<Server>(path, options)) {}

c10::IValue Predictor::call(std::vector<c10::IValue> inputs) const {
  return server_->call(inputs);
}

std::vector<at::Tensor> Predictor::run(std::vector<c10::IValue> inputs) const {
  std::vector<at::Tensor> tensors;
  const auto append = [&](const std::string& name, const c10::IValue& leaf) {
    if (!tensors.emplace_back(serving::leaf_tensor(leaf)).defined()) {
      serving::fail(name, " is ", serving::describe_value(leaf), ", which no tensor can hold");
    }
  };
  serving::for_each_leaf(server_->call(inputs), "result", append);
  return tensors;
}

const std::vector<ValueInfo>& Predictor::inputs() const {
  return server_->model->facts().inputs;
}

const std::vector<ValueInfo>& Predictor::outputs() const {
  return server_->model->facts().outputs;
}

c10::Device Predictor::device() const {
  return server_->options.device;
}

PredictorStatistics Predictor::statistics() const {
  return server_->statistics();
}

}  // namespace sceneops
